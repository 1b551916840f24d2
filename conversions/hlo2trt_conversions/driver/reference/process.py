"""The handle on the reference's process, which is apart since XLA can abort or hang."""

import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import count
from multiprocessing.connection import Pipe
from typing import Self

from hlo2trt_conversions.driver.reference.requests import (
    NoReferenceError,
    Request,
    TooCostlyError,
    Upload,
    Way,
)
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.limits import Limits, private_bytes

Remote = Callable[[Way, Sequence[Array]], list[Array]]

_TICK_SECONDS = 0.05
# By default XLA leaves out roundings that the module spells out. With a fused multiply-add, a
# large x * scale less its own maximum is not 0, and a softmax of it gives NaN.
_FLAGS = ["--xla_allow_excess_precision=false"]
_FLAGS += ["--xla_cpu_max_isa=AVX"] * (platform.machine() == "x86_64")
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": " ".join(_FLAGS)}


class _Process:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.child = subprocess.Popen(
                [
                    sys.executable,
                    "-Pm",
                    "hlo2trt_conversions.driver.reference",
                    str(theirs.fileno()),
                ],
                pass_fds=[theirs.fileno()],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
            )
        self.loaded: set[int] = set()

    def kill(self) -> int:
        self.child.kill()
        self.connection.close()
        return self.child.wait()


_idle: list[_Process] = []
"""Starting one takes a second, so the next check in this process takes it over."""


class Session:
    """Starts a process when it needs one, and another if that has been lost."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._numbers = limits, count()
        self._process: _Process | None = None
        self._gave_up: TooCostlyError | None = None
        """One limit is waited for at most, so that the build's own is not reached."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if (process := self._process) and process.child.poll() is None:
            process.connection.send(None)
            process.loaded.clear()
            _idle.append(process)

    def start(self) -> _Process:
        if not self._process:
            self._process = _idle.pop() if _idle else _Process()
        return self._process

    def remote(self, upload: Callable[[], Upload]) -> Remote:
        """Its runs raise `NoReferenceError`."""
        number = next(self._numbers)

        def run(way: Way, inputs: Sequence[Array]) -> list[Array]:
            if self._gave_up:
                raise self._gave_up
            process = self.start()
            request = Request(number, None if number in process.loaded else upload(), way, inputs)
            self._process = None  # until it has answered
            try:
                answer = self._ask(process, request)
            except (EOFError, OSError):
                raise NoReferenceError(_ending(process.kill())) from None
            except BaseException as error:
                self._gave_up = error if isinstance(error, TooCostlyError) else None
                process.kill()
                raise
            self._process = process
            if isinstance(answer, NoReferenceError):
                raise answer
            process.loaded.add(number)
            return answer

        return run

    def _ask(self, process: _Process, request: Request) -> list[Array] | NoReferenceError:
        seconds = self._limits.sample_seconds
        process.connection.send(request)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            used = private_bytes(os.getpid()) + private_bytes(process.child.pid)
            if used > self._limits.memory_bytes:
                raise TooCostlyError("it needs more memory than a build may use")
            if process.connection.poll(_TICK_SECONDS):
                answer: list[Array] | NoReferenceError = process.connection.recv()
                return answer
        raise TooCostlyError(f"it took longer than {seconds:g} s (HLO2TRT_MAX_SAMPLE_SECONDS)")


def _ending(code: int) -> str:
    return f"it crashed with {signal.Signals(-code).name}" if code < 0 else "it exited"
