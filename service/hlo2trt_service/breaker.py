"""Keeps threads from piling up behind a part that has stopped answering."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hlo2trt.errors import UnavailableError


class Breaker:
    """Once a call has timed out, one caller at a time tries again, and the others are refused."""

    def __init__(self, part: str, timeout_seconds: float) -> None:
        self.is_open = False
        self._part, self._slow_seconds = part, timeout_seconds / 2
        self._trial = threading.Lock()

    def refusal(self) -> UnavailableError:
        return UnavailableError(f"The {self._part} does not answer.")

    @contextmanager
    def guard(self) -> Iterator[None]:
        is_trial, began = self.is_open, time.monotonic()
        if is_trial and not self._trial.acquire(blocking=False):
            raise self.refusal()
        try:
            yield
            self.is_open = False
        except UnavailableError as error:
            # A quick failure holds nobody up.
            self.is_open = time.monotonic() - began > self._slow_seconds
            if self.is_open:
                raise self.refusal() from error.__cause__
            raise
        finally:
            if is_trial:
                self._trial.release()
