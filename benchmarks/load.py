"""Many clients building at once while something goes wrong, and an audit of what they got."""

import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import hlo2trt
from tests.service import modules

CLIENTS = 16


@dataclass
class Load:
    """Mixed builds: new, repeated, weighted, split and invalid."""

    urls: Sequence[str]
    count: int
    invalid_percent: int = 10
    turns: threading.Semaphore | None = None
    """If given, each build waits for one."""
    verdicts: Counter[str] = field(default_factory=Counter)
    builds: list[hlo2trt.Build] = field(default_factory=list)

    def run(self, disturb: Callable[[threading.Event], None]) -> float:
        """Calls `disturb` meanwhile, with an event that is set at the end. Returns the seconds."""
        done, began = threading.Event(), time.perf_counter()
        with ThreadPoolExecutor(1) as aside, ThreadPoolExecutor(CLIENTS) as clients:
            disturbance = aside.submit(disturb, done)
            try:
                for verdict in clients.map(self._audited, range(self.count)):
                    self.verdicts[verdict] += 1
            finally:
                done.set()
            seconds = time.perf_counter() - began
            disturbance.result()
        return seconds

    def report(self) -> bool:
        with hlo2trt.Client(self.urls[0]) as client:
            stored = Counter(build.labels["load"] for build in client.builds() if build.labels)
        twice = sum(count > 1 for count in stored.values())
        retried = sum(build.attempts > 1 for build in self.builds)
        cached = sum(build.cached for build in self.builds)
        print(f"  verdicts: {dict(self.verdicts)}")
        print(f"  stored: {len(stored)}, submitted twice: {twice}")
        print(f"  retried: {retried}, from the cache: {cached}")
        return self.verdicts["right"] == len(stored) == self.count and not twice

    def _audited(self, number: int) -> str:
        module, inputs, expected = _case(number, self.invalid_percent)
        if self.turns:
            self.turns.acquire()
        url = self.urls[number % len(self.urls)]
        with hlo2trt.Client(url, retry_seconds=120) as client, tempfile.TemporaryDirectory() as tmp:
            try:
                build = client.submit(
                    module, samples=[{"in0": inputs}], labels={"load": str(number)}
                )
                self.builds.append(build := client.wait(build, timeout=600))
                if expected is None or build.error:
                    code = build.error.code if build.error else "no error"
                    return "right" if (code, expected is None) == ("invalid_module", True) else code
                client.download_bundle(build, Path(tmp, "bundle.zip"))
                hlo2trt.Bundle(Path(tmp, "bundle.zip")).verify()
                outputs = client.get_outputs(build)["out0"]
            except (hlo2trt.Error, TimeoutError) as error:
                return type(error).__name__
        same = outputs.shape == expected.shape and np.allclose(outputs, expected, 1e-4, 1e-4)
        return "right" if same else "wrong"


def _case(number: int, invalid_percent: int) -> tuple[str, np.ndarray, np.ndarray | None]:
    draw, x = random.Random(number), modules.X
    shares = {"new": 50, "repeat": 20, "weighted": 15, "split": 5, "invalid": invalid_percent}
    (kind,) = draw.choices([*shares], [*shares.values()])
    if kind == "invalid":
        return f"not a module\n{number}", x, None
    if kind == "split":
        signal = np.arange(8, dtype=np.float32) + number
        return modules.FOURIER, signal, np.fft.rfft(signal)
    if kind == "weighted":
        weights = np.random.default_rng(number).standard_normal((256, 512), np.float32)
        return modules.weighted(weights), np.ones((1, 256), np.float32), weights.sum(0)[None]
    bias = (number if kind == "new" else draw.randrange(8)) / 1024
    return modules.tiny(bias), x, np.tanh(x + bias)
