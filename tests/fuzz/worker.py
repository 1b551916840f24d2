"""Runs trials in a process of their own, and starts another when that crashes or hangs."""

import logging
import multiprocessing
import os
import signal
from functools import cache
from importlib.metadata import version

from tests.fuzz.verdicts import Verdict

_TRIALS_PER_PROCESS = 500
"""JAX keeps much of what it has traced."""
_XLA_FLAGS = [
    "--xla_allow_excess_precision=false",  # so that its rounding errors are the module's
    # Compiling is most of a trial. The older emitters take a quarter of the time.
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    *["--xla_cpu_use_fusion_emitters=false"] * version("jaxlib").startswith("0.10."),
]


@cache
def _prepare():
    os.environ.update(
        XLA_FLAGS=" ".join(_XLA_FLAGS), JAX_PLATFORMS="cpu", JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0"
    )
    from hlo2trt_conversions.driver.compiler import warm_up

    logging.getLogger("hlo2trt.build").setLevel(logging.ERROR)
    warm_up()


def _of_a_random_program(seed, thorough, expect):
    _prepare()  # before JAX is imported, which reads the environment
    from tests.fuzz.trials import Trial
    from tests.harness import on_a_large_stack

    return on_a_large_stack(Trial(seed, expect).verdict, thorough)


class Worker:
    def __init__(self, trial=_of_a_random_program, seconds=120):
        """No step of a trial may take longer than `seconds`."""
        self._trial, self.seconds = trial, seconds
        self._process, self._trials = None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def verdict(self, seed, thorough):
        if not self._process:
            self._start()
        self._connection.send((seed, thorough))
        self._trials += 1
        verdict = Verdict("failed", "starting")
        while self._connection.poll(self.seconds):
            try:
                is_final, verdict = self._connection.recv()
            except (EOFError, ConnectionError):
                self._process.join()
                code = self._stop()
                return verdict.because(signal.strsignal(-code) if code < 0 else "it exited")
            if is_final:
                if self._trials == _TRIALS_PER_PROCESS:
                    self._stop()
                return verdict
        self._stop()
        return verdict.because(f"it took over {self.seconds} s")

    def _start(self):
        context = multiprocessing.get_context("spawn")  # XLA's threads do not survive a fork
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=[theirs, self._trial], daemon=True)
        self._trials = 0
        with theirs:
            self._process.start()

    def _stop(self):
        process, self._process = self._process, None
        if process:
            process.kill()
            process.join()
            self._connection.close()
        return process and process.exitcode


def _serve(connection, trial):
    while True:
        verdict = trial(*connection.recv(), lambda verdict: connection.send((False, verdict)))
        connection.send((True, verdict))
