"""The handle on a warm parent: starts children, relays what they say, and enforces their limits."""

import contextlib
import logging
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from hlo2trt.errors import BuilderCrashedError, BuildLimitError, UnavailableError
from hlo2trt_plan.limits import private_bytes
from hlo2trt_service.builder.messages import MESSAGE, NUMBER, PING, Message, Offer, Outcome, Task
from hlo2trt_service.settings import Settings

TICK_SECONDS = 0.05
LONGEST_TICK_SECONDS = 1
MAX_LINE_BYTES = 2**16
START_TIMEOUTS = 60
"""Loading the compiler from a cold disk takes that many times longer than an answer."""

# Children read untrusted files, so they get only what Python and the GPU libraries need.
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")
_INHERITED_PREFIXES = ("LC_", "CUDA_", "NVIDIA_VISIBLE_", "NVIDIA_DRIVER_", "OMP_", "OPENBLAS_")
# TensorRT copies the weights several times, and faulting in new pages costs more than the copies.
# So the heap is in huge pages, which glibc gives only its first arena, and keeps what is freed.
_MALLOC = {
    "hugetlb": 1,
    "arena_max": 1,
    "top_pad": 16 * 2**20,
    "mmap_threshold": 32 * 2**20,
    "trim_threshold": 256 * 2**20,
}
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "1",
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()),
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Output:
    """Lines that the child logged or printed; none when it has only been quiet for a tick."""

    lines: list[str]


class KilledError(Exception):
    """The child was killed from outside, so the module is not known to be at fault."""


class NotStartedError(KilledError):
    """The warm parent made no child."""


class Builder:
    """Its waits are counted in ticks, so that time in which this process was paused is not."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._patience_ticks = round(settings.io_timeout_seconds / TICK_SECONDS)
        self._is_late = False
        self._start()

    @property
    def problem(self) -> str | None:
        if self._parent.poll() is not None:
            return "The builder is down."
        return "The builder does not answer." if self._is_late else None

    def tend(self) -> None:
        """Replaces the warm parent if it has died or does not answer. Its children die with it."""
        if self._parent.poll() is not None or not self._answers():
            logger.warning("replacing the builder")
            self.close()
            self._start()
        self._is_late = False

    def close(self) -> None:
        self._control.close()
        self._parent.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._parent.wait(self._settings.io_timeout_seconds)

    def run(self, task: Task) -> Generator[Message | Output]:
        """Yields at least once a tick, and an `Outcome` last. Closing it kills the child."""
        with contextlib.ExitStack() as stack:
            ours, theirs = zip(*(socket.socketpair() for _ in range(3)))
            messages, output, lifeline = map(stack.enter_context, ours)
            with theirs[0], theirs[1], theirs[2], contextlib.suppress(OSError):
                socket.send_fds(self._control, [b"."], [end.fileno() for end in theirs])
            if (pid := (yield from self._told(lifeline))) is None:
                raise NotStartedError
            stack.callback(_kill, pid, messages)
            try:
                messages.settimeout(self._settings.io_timeout_seconds)
                messages.sendall(task.model_dump_json().encode() + b"\n")
            except OSError:
                raise KilledError from None

            outcome = None
            for (said, printed), seconds in zip(_read_lines(messages, output), _seconds_awake()):
                yield Output([line.decode(errors="replace") for line in printed])
                for message in map(MESSAGE.validate_json, said):
                    if isinstance(message, Outcome):
                        outcome = message
                    else:
                        yield message
                if outcome := outcome or self._past_limits(pid, seconds):
                    break
            if not outcome:
                outcome = _crash((yield from self._told(lifeline)))
        yield outcome

    def _told(self, lifeline: socket.socket) -> Generator[Output, None, int | None]:
        """The parent's next number; None if it has gone or takes too long."""
        lifeline.settimeout(TICK_SECONDS)
        for _ in range(self._patience_ticks):
            try:
                told = lifeline.recv(NUMBER.size)
            except TimeoutError:
                yield Output([])
            except ConnectionError:
                break
            else:
                return int(NUMBER.unpack(told)[0]) if told else None
        return None

    def _answers(self) -> bool:
        with contextlib.suppress(OSError):
            self._control.send(PING)
            for tick in range(self._patience_ticks):
                self._is_late = tick > self._patience_ticks / 2
                with contextlib.suppress(TimeoutError):
                    return self._control.recv(1) == PING
        return False

    def _past_limits(self, pid: int, spent_seconds: float) -> Outcome | None:
        seconds, memory = self._settings.max_build_seconds, self._settings.max_build_memory_bytes
        if spent_seconds > seconds:
            detail = f"took longer than {seconds:g} s (HLO2TRT_MAX_BUILD_SECONDS)"
        elif private_bytes(pid) > memory:
            detail = f"used more than {memory.human_readable()} (HLO2TRT_MAX_BUILD_MEMORY_BYTES)"
        else:
            return None
        return Outcome(error=BuildLimitError(f"The build {detail} and was stopped.").problem)

    def _start(self) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _INHERITED or name.startswith(_INHERITED_PREFIXES)
        }
        control, theirs = socket.socketpair()
        given = theirs.fileno(), *self._settings.plugin_libraries
        with theirs:
            parent = subprocess.Popen(
                [sys.executable, "-uPm", "hlo2trt_service.builder.parent", *map(str, given)],
                pass_fds=[theirs.fileno()],
                env=environment | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=2,
                start_new_session=True,
            )
        control.settimeout(seconds := START_TIMEOUTS * self._settings.io_timeout_seconds)
        try:
            with control.makefile("rb") as lines:
                if not (line := lines.readline()):
                    raise UnavailableError(
                        f"The builder did not start (exit code {parent.wait()})."
                    )
        except TimeoutError:
            parent.kill()
            raise UnavailableError(f"The builder did not start within {seconds:g} s.") from None
        control.settimeout(TICK_SECONDS)
        self.offer = Offer.model_validate_json(line)
        self._control, self._parent = control, parent


def _seconds_awake() -> Iterator[float]:
    """Since the first was taken. A long gap between two is a pause, which is not the build's."""
    total, last = 0.0, time.monotonic()
    while True:
        yield total
        now = time.monotonic()
        total, last = total + min(now - last, LONGEST_TICK_SECONDS), now


def _kill(pid: int, messages: socket.socket) -> None:
    """The parent would too, unless it is frozen. A child that has hung up may be another's pid."""
    messages.setblocking(False)
    while said := _receive(messages):
        pass
    if said is None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _read_lines(
    messages: socket.socket, output: socket.socket
) -> Generator[tuple[list[bytes], list[bytes]]]:
    """Whole lines from both sockets, each tick or sooner, until `messages` closes."""
    said = printed = b""
    with selectors.PollSelector() as selector:
        for source in (messages, output):
            source.setblocking(False)
            selector.register(source, selectors.EVENT_READ)
        while True:
            selector.select(TICK_SECONDS)
            # Messages first: all that was printed before the outcome is then in `output`.
            chunk = _receive(messages)
            *whole, said = (said + (chunk or b"")).split(b"\n")
            *lines, printed = (printed + (_receive(output) or b"")).split(b"\n")
            if printed and (chunk == b"" or len(printed) > MAX_LINE_BYTES):
                lines, printed = [*lines, printed], b""
            yield whole, lines
            if chunk == b"":
                return


def _receive(source: socket.socket) -> bytes | None:
    """None if nothing has come yet, and nothing if the other end has gone."""
    try:
        return source.recv(2**18)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""


def _crash(exit_code: int | None) -> Outcome:
    if exit_code is None or exit_code == -signal.SIGKILL:
        raise KilledError
    if exit_code < 0:
        how = f"was ended by {signal.Signals(-exit_code).name}"
    else:
        how = f"exited with code {exit_code}"
    detail = (
        f"The builder {how} while working on this module. The build's log shows how far it got."
    )
    return Outcome(error=BuilderCrashedError(detail).problem)
