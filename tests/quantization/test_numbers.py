"""The rounding of weights and the choice of ranges, apart from any graph."""

import numpy as np
import pytest

from hlo2trt_plan.graph.types import BF16, F8, F16, I8
from hlo2trt_plan.quantization import weights
from hlo2trt_plan.quantization.histogram import Histogram
from tests.harness import normal

ROUNDINGS = {
    "int8": lambda x: weights.by_row(x, I8, F16),
    "fp8": lambda x: weights.by_row(x, F8, BF16),
    "int4": lambda x: weights.in_blocks(x, 32, F16),
    "nvfp4": weights.in_fp4,
}


def restored(rounded):
    scales = rounded.scales.astype("f4") * rounded.outer
    return rounded.codes.astype("f4") * scales.repeat(rounded.codes.shape[1] // scales.shape[1], 1)


@pytest.mark.parametrize("size", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    ("name", "most"), [("int8", 0.009), ("fp8", 0.03), ("int4", 0.09), ("nvfp4", 0.09)]
)
def test_the_error_is_that_of_the_type_at_any_size(name, most, size):
    matrix = normal(64, 256) * np.float32(size)
    matrix[3] = 0
    rounded = ROUNDINGS[name](matrix)
    error = np.linalg.norm(restored(rounded) - matrix) / np.linalg.norm(matrix)
    assert error == pytest.approx(rounded.error, 1e-3) and error < most
    assert (rounded.scales.astype("f4") > 0).all()


@pytest.mark.parametrize("name", ROUNDINGS)
def test_zeros_get_a_scale_that_tensorrt_takes(name):
    rounded = ROUNDINGS[name](np.zeros((4, 64), "f4"))
    assert not restored(rounded).any() and (rounded.scales.astype("f4") > 0).all()


def test_the_search_beats_scales_from_the_peak():
    blocks = normal(512, 32)
    steps = np.abs(blocks).max(1, keepdims=True) / 7
    plain = np.linalg.norm(np.rint(blocks / steps) * steps - blocks) / np.linalg.norm(blocks)
    assert weights.in_blocks(blocks, 32, F16).error < 0.93 * plain


def test_fp8_rows_share_a_scale_unless_they_are_far_apart():
    matrix = normal(4, 64)
    assert weights.by_row(matrix, F8, F16).scales.size == 1
    matrix[0] /= 1000
    assert weights.by_row(matrix, F8, F16).scales.size == 4


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_a_histogram_keeps_each_channels_energy_and_peak(size):
    rows, seen = normal(4000, 3) * np.float32([0, 1, 50]) * np.float32(size), Histogram(3)
    for part in (rows[:1] * 0, *np.split(rows, 8)):
        seen.add(part)
    channels, sizes, counts = seen.cells()
    energies = np.bincount(channels, counts * sizes**2)
    np.testing.assert_allclose(energies, np.square(rows, dtype="f8").sum(0), rtol=0.01)
    assert sizes.max() == np.abs(rows).max() and counts.sum() == 4001 * 3


def test_fp8_takes_a_siblings_scale_unless_that_is_far_too_large():
    matrix = normal(4, 64)
    assert weights.by_row(matrix, F8, F16, 14).scales.item() == 14 / 448
    assert weights.by_row(matrix, F8, F16, 1e4).scales == weights.by_row(matrix, F8, F16).scales
