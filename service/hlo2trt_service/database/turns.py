"""Gives out a few places in the order of asking, which neither a lock nor a pool does."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from hlo2trt.errors import UnavailableError


class Turns:
    """A wait is given up when nobody has got through for `seconds`: busy is not away."""

    def __init__(self, places: int, seconds: float) -> None:
        self._free, self._seconds = places, seconds
        self._lock = threading.Lock()
        self._line: deque[threading.Event] = deque()
        self._moved_at = 0.0

    def _take(self, urgent: bool) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            (self._line.appendleft if urgent else self._line.append)(called := threading.Event())
        began = time.monotonic()
        while (left := max(began, self._moved_at) + self._seconds - time.monotonic()) > 0:
            if called.wait(left):
                return
        with self._lock:
            if not called.is_set():
                self._line.remove(called)
                raise UnavailableError("The database does not answer.")

    @contextmanager
    def turn(self, urgent: bool) -> Iterator[None]:
        self._take(urgent)
        try:
            yield
            self._moved_at = time.monotonic()
        finally:
            with self._lock:
                if self._line:
                    self._line.popleft().set()
                else:
                    self._free += 1
