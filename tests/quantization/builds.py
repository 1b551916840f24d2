"""Quantized builds of small models, and how far their results are from the exact ones."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from hlo2trt.arrays import write_npz
from hlo2trt.quantization import SCALES_FILE
from hlo2trt_conversions.driver import checking, compiler
from hlo2trt_conversions.driver.conversion import Conversion
from tests.conversions.simulator.modes import undocumented
from tests.harness import as_text, normal, on_a_large_stack, read

MODES = ["int8-weights", "int4-weights", "int8", "fp8", "nvfp4"]
MOST_ERROR = {"int8-weights": 0.01, "int4-weights": 0.1, "int8": 0.02, "fp8": 0.05, "nvfp4": 0.16}
"""Of one product of normal numbers: about 1.2 times what the type's steps give."""


@dataclass
class Quantized:
    source: compiler.Source
    compiled: compiler.Compiled
    scales: bytes | None

    def __call__(self, *inputs):
        return checking.simulated(self.source, self.compiled.planned)(*inputs)[0]

    @property
    def layers(self):
        return self.compiled.plan.quantization.layers

    @property
    def types(self):
        return [layer.weights for layer in self.layers]

    @property
    def warnings(self):
        return " ".join(self.compiled.plan.warnings)

    @property
    def moved(self):
        return self.compiled.kernels.totals.bytes


def quantized(
    function, *arrays, files=None, samples=(), scales=None, shapes=None, hooks=None, **options
):
    """Calibrates with the arrays, unless `files` has the contents of each file."""
    source = read(as_text(function, *arrays, shapes=shapes), **options)
    if files is None:
        files = [named(*arrays)] * (source.asked.needs_calibration and not scales)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        given = {
            "calibration": [(f"{k}.npz", _saved(folder / f"c{k}", x)) for k, x in enumerate(files)],
            "samples": [_saved(folder / f"s{k}", x) for k, x in enumerate(samples)],
            "scales": scales and _saved(folder / "saved", scales),
        }
        compiled = on_a_large_stack(compiler.compile, source, folder, **given, **hooks or {})
        written = folder / SCALES_FILE
        built = Quantized(source, compiled, written.read_bytes() if written.exists() else None)
    for part in compiled.planned.parts:
        if isinstance(part, Conversion):
            assert not undocumented(part.net.trt, part.net.definition)
    return built


def _saved(path, content):
    path.write_bytes(content) if isinstance(content, bytes) else write_npz(path, content)
    return path


def named(*arrays):
    return {f"in{k}": x for k, x in enumerate(arrays)}


def matrix(*shape, seed=0, dtype=np.float32):
    return (normal(*shape, seed=seed) / np.sqrt(shape[-2])).astype(dtype)


def error_of(built, function, *arrays):
    want = np.asarray(jax.jit(function)(*arrays), np.float64)
    got = built(*arrays)
    assert got.shape == want.shape
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)
