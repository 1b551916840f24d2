import os
import signal
import time

from tests.fuzz.verdicts import Verdict
from tests.fuzz.worker import Worker


def troubled(trouble, thorough, expect):
    expect(Verdict("xla", "running XLA"))
    if trouble == "crash in XLA":
        os.kill(os.getpid(), signal.SIGKILL)
    expect(Verdict("failed", "compiling"))
    if trouble == "exit":
        os._exit(1)
    if trouble == "hang":
        time.sleep(600)
    return Verdict("right", "")


def test_a_crash_or_a_hang_is_blamed_on_its_step_and_the_next_trial_runs():
    with Worker(troubled) as worker:
        assert worker.verdict("crash in XLA", False) == ("xla", "running XLA: Killed")
        assert worker.verdict("exit", False) == ("failed", "compiling: it exited")
        assert worker.verdict(None, False).kind == "right"
        patient, worker.seconds = worker.seconds, 0.5
        assert worker.verdict("hang", False) == ("failed", "compiling: it took over 0.5 s")
        worker.seconds = patient
        assert worker.verdict(None, False).kind == "right"
