"""Tries each part that this process depends on, on a thread of its own, and keeps the verdict."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from concurrent.futures import Future

from hlo2trt.errors import Error, StorageFullError
from hlo2trt_service import logs
from hlo2trt_service.failures import explain
from hlo2trt_service.jobs.routine import Routine

WELL_SECONDS, UNWELL_SECONDS = 5, 1
"""Between tries that nobody has asked for."""

logger = logging.getLogger(__name__)


class Probe:
    def __init__(self, part: str, try_it: Callable[[], object], patience_seconds: float) -> None:
        self._part, self._try_it, self._patience_seconds = part, try_it, patience_seconds
        self._found: str | None = None
        self._began: float | None = None
        self._next: Future[None] = Future()
        self._due = 0.0
        self._routine = Routine(f"{part} probe", self._try_if_due, UNWELL_SECONDS)

    @property
    def problem(self) -> str | None:
        return f"The {self._part} does not answer." if self._hangs else self._found

    def ask(self) -> Future[None] | None:
        """Done after a try that begins from now on; None if that is not worth waiting for."""
        answer, self._due = self._next, 0
        self._routine.wake()
        return None if self._hangs else answer

    def stop(self) -> None:
        self._routine.stop()

    @property
    def _hangs(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > self._patience_seconds

    def _try_if_due(self) -> None:
        if not self._found and time.monotonic() < self._due:
            return
        self._began = time.monotonic()
        self._due = self._began + WELL_SECONDS
        answer, self._next = self._next, Future()
        found = self._try()
        if found != self._found:
            level = logging.WARNING if found else logging.INFO
            logger.log(level, found or "working again", extra=logs.fields(part=self._part))
        self._found, self._began = found, None
        answer.set_result(None)

    def _try(self) -> str | None:
        try:
            self._try_it()
        except Error as error:
            return error.detail
        except Exception as error:
            is_full = isinstance(explain(error), StorageFullError)
            return f"The {self._part} {'has no space left' if is_full else 'cannot be used'}."
        return None


class Probes:
    def __init__(self, tries: Mapping[str, Callable[[], object]], timeout_seconds: float) -> None:
        self.patience_seconds = timeout_seconds * 0.6
        self._each = {part: Probe(part, x, self.patience_seconds) for part, x in tries.items()}
        self.look_again()

    @property
    def problems(self) -> dict[str, str | None]:
        return {part: probe.problem for part, probe in self._each.items()}

    @property
    def problem(self) -> str | None:
        return next(filter(None, self.problems.values()), None)

    def ask(self) -> list[Future[None]]:
        """When these are done, or `patience_seconds` and a moment later, the verdicts are fresh."""
        return [answer for probe in self._each.values() if (answer := probe.ask())]

    def look_again(self) -> str | None:
        futures.wait(self.ask(), self.patience_seconds + 0.1)
        return self.problem

    def stop(self) -> None:
        for probe in self._each.values():
            probe.stop()
