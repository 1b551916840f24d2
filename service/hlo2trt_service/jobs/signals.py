"""Wakes whoever waits in this process. Changes made by other processes are found by polling."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Topic = Literal["queued", "changed", "stopped", "closing"]
"""`changed` and `stopped` are about one build."""


class Signals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: defaultdict[tuple[Topic, str], list[Callable[[], object]]]
        self._listeners = defaultdict(list)

    @contextmanager
    def listen(self, call: Callable[[], object], topic: Topic, build: str = "") -> Iterator[None]:
        key = topic, build
        with self._lock:
            self._listeners[key].append(call)
        try:
            yield
        finally:
            with self._lock:
                self._listeners[key].remove(call)
                if not self._listeners[key]:
                    del self._listeners[key]

    def send(self, topic: Topic, build: str = "") -> None:
        with self._lock:
            listeners = list(self._listeners.get((topic, build), ()))
        for call in listeners:
            call()
