"""Guards that change no result, and spare an engine's bytes or the planner's reading of weights."""

import numpy as np
import pytest

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F8, F32, TensorType
from hlo2trt_plan.raising import definitions
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.driver import building
from tests.harness import normal


@pytest.fixture(autouse=True)
def builder():
    with building() as builder:
        yield builder


def given(*shape, dtype=F32):
    return Value(TensorType(shape, np.dtype(dtype)))


@pytest.mark.parametrize(("side", "is_read"), [(8, True), (100, False)])
def test_only_small_constants_are_read_to_find_splats_and_twins(side, is_read):
    assert bool(emit.constant(np.ones((side, side), F32)).made_by(o.Broadcast)) == is_read
    first, twin = (emit.constant(normal(side, side)) for _ in range(2))
    assert (first is twin) == is_read


@pytest.mark.parametrize(
    ("side", "readers", "is_folded"), [(100, 2, False), (100, 1, True), (8, 2, True)]
)
def test_a_reshape_never_copies_a_large_weight_that_others_read(builder, side, readers, is_folded):
    weight = emit.constant(normal(side, side).T)
    builder.readers[weight] = readers
    assert (emit.reshape(weight, [side * side]).array is not None) == is_folded


def test_a_slice_of_a_shared_weight_is_a_view(builder):
    array = normal(100, 100)
    weight = emit.constant(array)
    builder.readers[weight] = 2
    assert np.shares_memory(emit.op(o.Slice((50, 100), (0, 0), (1, 1)), weight).array, array)


@pytest.mark.parametrize(("scales", "is_kept"), [((1, 1), True), ((4, 1), True), ((2, 6), False)])
def test_only_the_scales_of_blocks_are_spelt_out(scales, is_kept):
    scale = given(*scales)
    assert (definitions._scale_everywhere(scale, (4, 6)) is scale) == is_kept


@pytest.mark.parametrize(("dtype", "is_clamped"), [(F8, True), (np.dtype(np.int8), False)])
def test_only_a_conversion_that_does_not_saturate_is_clamped(builder, dtype, is_clamped):
    operands = given(4, 6), given(1, 1)
    definitions.quantize(Op(o.Quantize(dtype), operands), *operands)
    assert any(op.is_a(o.Minimum) for op in builder.ops) == is_clamped


@pytest.mark.parametrize(
    ("dtype", "wide"), [("float16", "float32"), ("float64", "float64"), ("int8", "int8")]
)
def test_only_narrow_floats_are_widened(dtype, wide):
    assert definitions.widened(given(4, dtype=dtype)).dtype == wide
