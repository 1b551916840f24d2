"""Enlarging by whole factors: nearest from gathers, linear from products with its weights."""

from typing import Literal

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import constant, made, value
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, HALVES, Array
from hlo2trt_plan.raising.preconditions import note_nan
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
_ROUNDING = 2.0**-20
_x, _weights = value("x"), constant("weights")


def linear_weights(old: int, new: int) -> Array:
    """[old, new], with half-pixel centres and repeated edges."""
    places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.asarray(np.maximum(0, 1 - abs(places - np.arange(old)[:, None])))


def _resized(op: Op, x: Value, axis: int, mode: Literal["nearest", "linear"]) -> Value:
    shape, earlier = replaced(x.shape, axis, op.result.shape[axis]), x.made_by(o.Resize)
    if earlier and earlier.kind.mode == mode and earlier.operands[0].shape[axis] == x.shape[axis]:
        x = earlier.operands[0]
    return emit.op(o.Resize(shape, mode), x)


def _repeats_each(x: Value, indices: Value, taken: o.Gather) -> bool:
    old, wanted = x.shape[taken.axis], np.asarray(indices.array)
    if not isinstance(old, int) or x.dtype not in (F32, *HALVES) or wanted.size < 2 * old:
        return False
    return np.array_equal(wanted, np.repeat(np.arange(old), wanted.size // old))


@rules.rewrites(made(o.Gather, _x, constant("indices"), named="taken"), when=_repeats_each)
def nearest(op: Op, x: Value, taken: o.Gather) -> Value:
    return _resized(op, x, taken.axis, "nearest")


def _interpolates(op: Op, x: Value, weights: Value) -> bool:
    """Each weight must be the layer's, but for its last bits. So a zero must be zero."""
    matrix = np.asarray(weights.array)
    old, new = (matrix := matrix if x is op.operands[0] else matrix.mT).shape[-2:]
    if x.dtype != F32 or matrix.size != old * new or new <= old or new % old or matrix.flat[0] != 1:
        return False
    return np.allclose(matrix, linear_weights(old, new), rtol=_ROUNDING, atol=0)


@rules.rewrites(made(o.MatMul, _x, _weights), when=_interpolates)
@rules.rewrites(made(o.MatMul, _weights, _x), when=_interpolates)
def linear(op: Op, x: Value) -> Value:
    note_nan("resize")
    return _resized(op, x, x.rank - (1 if x is op.operands[0] else 2), "linear")
