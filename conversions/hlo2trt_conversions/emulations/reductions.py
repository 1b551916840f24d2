"""Reductions and scans with any body."""

from collections.abc import Sequence

import numpy as np

from hlo2trt_conversions.emulations.conversions import uses_top_bit
from hlo2trt_conversions.network.tensors import carrier
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import BOOL, I32, is_float, is_whole
from hlo2trt_plan.raising.definitions import widened
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import bounds, ceil_divide

rules = Rules()
_ARITHMETIC, _EXTREMES = (o.Add, o.Multiply), (o.Maximum, o.Minimum)


def _summable(x: Value) -> Value:
    return emit.convert(widened(x), carrier(x.dtype)) if is_whole(x.dtype) else widened(x)


@rules.on(o.Reduce)
def reduce(op: Op[o.Reduce], *operands: Value) -> Value | Sequence[Value] | None:
    """The layer does sums, products and extremes of i32, i64 and floats, without a care for NaN."""
    x, axes, name = operands[0], op.kind.axes, combiner(op.regions[0])
    if x.dtype == BOOL and name in (o.And, o.Or, o.Xor):
        count = emit.reduce(o.Add, emit.convert(~x if name is o.And else x, I32), axes)
        return (
            count.equals(0)
            if name is o.And
            else (emit.modulo(count, 2) if name is o.Xor else count) > 0
        )
    if name and name in _ARITHMETIC:
        wide = _summable(x)
        return None if wide is x else emit.convert(emit.reduce(name, wide, axes), x.dtype)
    if not name or name not in _EXTREMES or uses_top_bit(x):
        return _as_a_tree(op, operands)
    if is_float(x.dtype) and not op.kind.any_nan:
        found = emit.reduce(name, x, axes, any_nan=True)
        return emit.select(emit.reduce(o.Or, emit.is_nan(x), axes), np.nan, found)
    if carrier(x.dtype) == x.dtype:
        return None
    limit = min(name.identity(x.dtype), 2**63 - 1)
    found = emit.elementwise(name(), emit.reduce(name, _summable(x), axes), limit)
    if limit != name.identity(x.dtype):  # only the minimum of no ui64 at all
        return emit.select(
            emit.full((), emit.count_along(x, axes), I32) > 0,
            emit.convert(found, x.dtype),
            operands[1],
        )
    return emit.convert(found, x.dtype)


def _as_a_tree(op: Op[o.Reduce], operands: Sequence[Value]) -> Sequence[Value]:
    """Combines neighbours until one is left, so the elements keep their order."""
    count, axes = len(op.results), op.kind.axes
    kept = [axis for axis in range(op.result.rank) if axis not in axes]
    rows, length = emit.count_along(operands[0], kept), emit.count_along(operands[0], axes)
    level = [
        emit.reshape(emit.transpose(x, [*kept, *axes]), (rows, length)) for x in operands[:count]
    ]
    level = [emit.pad_axis(x, initial, 1, 1, 0) for x, initial in zip(level, operands[count:])]
    length += 1
    for _ in range((bounds(length).hi - 1).bit_length()):
        half = ceil_divide(length, 2)
        partners = emit.iota(half) * 2 + 1
        left = [emit.narrow(x, 1, 0, half, 2) for x in level]
        right = [emit.take(x, emit.minimum(partners, length - 1), 1) for x in level]
        combined = regions.apply(op.regions[0], left + right)
        level = [emit.select(partners < length, *pair) for pair in zip(combined, left)]
        length = half
    return [emit.reshape(x, op.result.shape) for x in level]


@rules.on(o.CumulativeSum)
def cumulative_sum(op: Op, x: Value) -> Value | None:
    wide = _summable(x)
    return None if wide is x else emit.convert(emit.op(op.kind, wide), x.dtype)


def scan(
    body: Region, values: Sequence[Value], axis: int, places: Value | None = None
) -> Sequence[Value]:
    """Each element combined with all before it, doubling the distance each step.

    `places` says how far each element is from the start of its run; by default there is one run.
    """
    length, rank = values[0].shape[axis], values[0].rank
    positions = emit.iota(length)
    shape = replaced((1,) * rank, axis, length)
    places = emit.reshape(places or positions, shape)

    def step(_: Value, distance: Value, *now: Value) -> list[Value]:
        sources = emit.clamped(positions - distance, length - 1)
        combined = regions.apply(body, [*(emit.take(x, sources, axis) for x in now), *now])
        return [
            distance * 2,
            *(emit.select(places < distance, *pair) for pair in zip(now, combined)),
        ]

    steps = max(bounds(length).hi - 1, 0).bit_length()
    return emit.repeat(steps, step, [emit.full((), 1, positions.dtype), *values])[1:]
