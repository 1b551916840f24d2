"""The child: does one task with the compiler and exits. All parsing of uploads happens here."""

import logging
import os
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from hlo2trt.errors import BuildLimitError, Error
from hlo2trt.report import Argument, Check
from hlo2trt_conversions.driver import compiler
from hlo2trt_conversions.driver.processes import STACK_BYTES, die_with_parent
from hlo2trt_service.builder.messages import (
    Advanced,
    Fingerprint,
    Message,
    Outcome,
    StageStarted,
    Task,
    as_error,
)
from hlo2trt_service.builder.quotes import with_source_lines

FRAMES_FOR_A_LEVEL = 32
"""Python recurses for each level of nesting, of which the limit may allow many."""

Send = Callable[[Message], None]

_ARGUMENTS = TypeAdapter(list[Argument])


def main(parent: int, messages: int, output: int) -> NoReturn:
    try:
        die_with_parent()
        if os.getppid() != parent:  # It died too early to send that signal.
            signal.raise_signal(signal.SIGKILL)
        Path("/proc/self/oom_score_adj").write_text("1000")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(output, sys.stdout.fileno())
        os.dup2(output, sys.stderr.fileno())
        logging.basicConfig(format="%(message)s", force=True)
        logging.getLogger("hlo2trt.build").setLevel(logging.INFO)

        channel = socket.socket(fileno=messages)
        task = Task.model_validate_json(channel.makefile("rb").readline())
        sys.setrecursionlimit(FRAMES_FOR_A_LEVEL * task.limits.nesting + sys.getrecursionlimit())
        turn = threading.Lock()

        def send(message: Message) -> None:
            with turn:
                channel.sendall(message.model_dump_json().encode() + b"\n")

        threading.stack_size(STACK_BYTES)
        thread = threading.Thread(target=lambda: send(_outcome(task, send)))
        thread.start()
        thread.join()
    finally:
        os._exit(0)


def _outcome(task: Task, send: Send) -> Outcome:
    outcome = Outcome()
    try:
        outcome.checks = _do(task, send)
    except Error as error:
        outcome.error = with_source_lines(error.problem, task)
        outcome.checks = error.checks if isinstance(error, compiler.SamplesDifferError) else []
    except MemoryError:
        outcome.error = BuildLimitError("The build needs more memory than the worker has.").problem
    except Exception as error:
        outcome.error, outcome.traceback = as_error(error).problem, traceback.format_exc()
    outcome.peak_memory_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return outcome


def _do(task: Task, send: Send) -> list[Check]:
    def on_stage(name: str) -> None:
        send(StageStarted(name=name, at=time.time()))

    on_stage("read")
    task.folder.mkdir()
    source = compiler.read(
        task.module,
        task.options,
        scratch=task.scratch,
        name=task.name,
        weights=task.weights,
        limits=task.limits,
        more_modules=task.more_modules,
    )
    if task.kind == "signature":
        arguments = compiler.signature(source)
        (task.folder / "signature.json").write_bytes(_ARGUMENTS.dump_json(arguments))
        return []
    compiler.register_plugins(task.options, task.plugin_libraries)
    if task.kind == "plan":
        on_stage("plan")
        (task.folder / "plan.json").write_bytes(compiler.dry_run(source).model_dump_json().encode())
        return []
    if earlier := task.earlier:
        told = earlier.transcript, earlier.checks
        return compiler.relocate(
            source, task.folder, *told, samples=task.samples, on_stage=on_stage
        )
    with ThreadPoolExecutor(1) as aside:
        if task.fingerprint:
            # Hashing the weights overlaps the build, which is killed if the cache holds its result.
            aside.submit(lambda: send(Fingerprint(digest=compiler.fingerprint(source))))
        return compiler.compile(
            source,
            task.folder,
            samples=task.samples,
            calibration=task.calibration,
            scales=task.scales,
            single_engine=task.single_engine,
            on_stage=on_stage,
            on_progress=lambda done, total: send(Advanced(done=done, total=total)),
            timing_cache=task.timing_cache,
            transcript=task.transcript,
        ).checks
