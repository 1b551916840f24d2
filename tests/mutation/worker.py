"""Runs one test at a time in a forked process, which a broken guard may crash or hang."""

import multiprocessing
import resource
import signal
import time
from typing import NamedTuple

from _pytest.runner import runtestprotocol

_MOST_BYTES = 8 * 2**30


class Outcome(NamedTuple):
    passed: bool
    seconds: float = 0
    deciding: frozenset = frozenset()


class Worker:
    """The parent must not have started XLA, whose threads a fork would lose."""

    def __init__(self, items, switches, shortcuts):
        self._items = {item.nodeid: item for item in items}
        self._switches, self._shortcuts, self._process = switches, shortcuts, None

    def run(self, test, broken=None, deadline=300):
        """The deadline is in CPU seconds, so a busy machine catches nothing by itself."""
        if not self._process:
            context = multiprocessing.get_context("fork")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=self._serve, args=[theirs], daemon=True)
            self._process.start()
            theirs.close()
        self._pipe.send((test, broken, deadline))
        try:
            return self._pipe.recv()
        except EOFError:
            self.stop()
            return Outcome(passed=False)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._process = None

    def _serve(self, pipe):
        self._pipe.close()
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
        while True:
            test, self._switches.broken, deadline = pipe.recv()
            self._switches.deciding.clear()
            self._shortcuts.start(test)
            signal.setitimer(signal.ITIMER_PROF, deadline)
            start = time.process_time()
            reports = runtestprotocol(self._items[test], log=False)
            seconds = time.process_time() - start - self._shortcuts.spent
            passed = not any(report.failed for report in reports)
            pipe.send(Outcome(passed, seconds, frozenset(self._switches.deciding)))
