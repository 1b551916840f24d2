"""Quantize and dequantize, from the arithmetic that spells them, in a composite or not."""

import math

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import Pattern, either, made, through, value
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F8, F32, HALVES, I4, I8, Array
from hlo2trt_plan.raising.preconditions import note_nan, numbers
from hlo2trt_plan.raising.spellings import clamped
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import followed, layout_of, leaves, spread_over
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import product

rules = Rules()
STORAGE_RANGES = {I8: (-128, 127), I4: (-8, 7), F8: (-448, 448)}


def _one_for_each_block(scale: Value) -> Value | None:
    """The constant that a scale repeats, if all its numbers are positive."""
    blocks = scale if scale.array is not None else _before_repeats(scale)
    if not blocks or scale.dtype not in (F32, *HALVES):
        return None
    array = np.asarray(blocks.array)
    if not ((array > 0) & (array < np.inf)).all():
        return None
    is_dense = blocks is scale and sum(size != 1 for size in array.shape) > 1
    return emit.constant(without_runs(array), scale.weight) if is_dense else blocks


def _before_repeats(scale: Value) -> Value | None:
    """NumPy's `repeat` is a broadcast, then a reshape that puts the repeats innermost."""
    merged = scale.made_by(o.Reshape)
    if not merged or not (spread := merged.operands[0].made_by(o.Broadcast)):
        return None
    layout = layout_of(spread.result.shape)
    if (target := followed(layout, [merged])) is None:
        return None
    counts = dict(zip(leaves(*layout), spread_over(spread.result, layout).shape))
    axes = [[counts[factor] for factor in leaves(axis)] for axis in target]
    if any(1 in axis[: len(axis) - axis.count(1)] for axis in axes):
        return None
    blocks = emit.reshape(spread.operands[0], [*map(product, axes)])
    return None if blocks.array is None else blocks


def without_runs(array: Array) -> Array:
    """One element for each of the largest equal blocks that hold one number."""
    for axis, size in enumerate(array.shape):
        rows = np.moveaxis(array, axis, 0).reshape(size, -1)
        changes = np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1
        array = np.take(array, range(0, size, math.gcd(size, *changes.tolist())), axis)
    return array


def _rounded(pattern: Pattern) -> Pattern:
    return made(o.Round, pattern)


_x, _scale = value("x"), through(_one_for_each_block, value("scale"))
_steps = (_x / _scale).named("steps")
_integers = either(
    clamped(_rounded(_steps), "limits"),
    _rounded(clamped(either(_steps, _rounded(_steps)), "limits")),
)


def _fills_integers(op: Op, x: Value, limits: tuple[float, float]) -> bool:
    dtype = op.result.dtype
    return dtype != F8 and limits == STORAGE_RANGES.get(dtype) and x.shape == op.result.shape


def _fills_fp8(x: Value, op: Op) -> bool:
    return x.dtype in (F32, *HALVES) and x.shape == op.result.shape


@rules.rewrites(made(o.Convert, _integers), when=_fills_integers)
@rules.rewrites(
    made(o.Convert(F8), clamped(either(_steps, _x.named("steps")), STORAGE_RANGES[F8])),
    when=_fills_fp8,
)
def quantize(op: Op, x: Value, steps: Value, scale: Value | None = None) -> Value:
    """The layer divides in f32. If the module's quotient rounds, the layer is given that."""
    note_nan("quantize")
    if not scale or (x.dtype != F32 and (np.frexp(numbers(scale))[0] != 0.5).any()):
        x, scale = steps, emit.full((1,) * x.rank, 1, x.dtype)
    return emit.op(o.Quantize(op.result.dtype), x, scale)


def _is_stored(op: Op, x: Value) -> bool:
    return x.dtype in STORAGE_RANGES and x.shape == op.result.shape


@rules.rewrites(made(o.Convert, _x) * _scale, when=_is_stored)
def dequantize(x: Value, scale: Value) -> Value:
    return emit.op(o.Dequantize(scale.dtype), x, scale)
