"""Background work that repeats, and outlives its own failures."""

import logging
import threading
from collections.abc import Callable

from hlo2trt_service.failures import CANNOT_WRITE

logger = logging.getLogger(__name__)


class Routine:
    """Calls `step` now, then again after each pause or whenever it is woken."""

    def __init__(self, name: str, step: Callable[[], object], pause_seconds: float) -> None:
        self._step, self._pause_seconds = step, pause_seconds
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        self._thread.join(timeout=1)

    def _repeat(self) -> None:
        failing = False
        while not self._stopped:
            try:
                self._step()
                failing = False
            except Exception as error:
                if not failing and isinstance(error, CANNOT_WRITE):
                    logger.warning("%s waits: %s", self._thread.name, error)
                elif not failing:
                    logger.exception("%s failed, and will keep trying", self._thread.name)
                failing = True
            self._woken.wait(self._pause_seconds)
            self._woken.clear()
