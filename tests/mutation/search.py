"""Looks for a test that fails when a guard is broken. It replaces pytest's loop over the tests."""

from collections import defaultdict

from tests.mutation.worker import Worker

_CATCHERS = "mutation/catchers"


class Search:
    def __init__(self, switches, explained, scratch, seconds, survivors_only):
        self._switches, self._explained, self._scratch = switches, explained, scratch
        self._seconds, self._survivors_only = seconds, survivors_only
        self.survivors = []

    def pytest_sessionstart(self, session):
        from hlo2trt_conversions.driver import compiler  # only now are the switches in place
        from tests.mutation.shortcuts import Shortcuts

        self._shortcuts = Shortcuts(session.config.cache.mkdir("xla"), self._scratch)
        self._shortcuts.install()
        compiler.warm_up()

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            return None  # pytest reports what it could not collect
        self._worker = Worker(session.items, self._switches, self._shortcuts)
        try:
            self._record([item.nodeid for item in session.items])
            self._break_each(session.config.cache)
        finally:
            self._worker.stop()
        return True

    def _record(self, tests):
        self._outcomes = {test: self._worker.run(test) for test in tests}
        for test in tests:
            if not self._outcomes[test].passed:
                print(f"Left out, as it fails: {test}", flush=True)

    def _break_each(self, cache):
        catchers, useful = cache.get(_CATCHERS, {}), defaultdict(set)
        for number, guard in enumerate(self._switches.guards):
            last = catchers.get(guard.key)
            if guard.key in self._explained or (last and self._survivors_only):
                continue
            tests = self._in_order(number, last, useful[guard.file])
            catchers[guard.key] = next((x for x in tests if self._catches(x, number)), None)
            cache.set(_CATCHERS, catchers)
            if catcher := catchers[guard.key]:
                useful[guard.file].add(_function(catcher))
            else:
                self.survivors.append(guard)
                print(f"{guard.file}:{guard.line}: always {guard.broken}: {guard.name}", flush=True)

    def _in_order(self, number, last, useful):
        """Those that the guard matters to. The likeliest come first, then the cheapest."""
        seconds = {
            test: outcome.seconds
            for test, outcome in self._outcomes.items()
            if outcome.passed and number in outcome.deciding
        }
        left = self._seconds
        for test in sorted(
            seconds, key=lambda x: (x != last, _function(x) not in useful, seconds[x])
        ):
            if left < 0:
                return
            left -= seconds[test]
            yield test

    def _catches(self, test, number):
        """A failure counts only if the same process passes the test with the guard mended."""
        worker, deadline = self._worker, 3 + 10 * self._outcomes[test].seconds
        if worker.run(test, number, deadline).passed:
            return False
        if worker.run(test).passed:
            return True
        worker.stop()  # an earlier guard may have left it in a bad state
        return not worker.run(test, number, deadline).passed and worker.run(test).passed


def _function(test):
    return test.partition("[")[0]
