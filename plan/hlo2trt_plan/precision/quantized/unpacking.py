"""Computes what a graph makes of constants alone, where folding declines because it would grow."""

import math

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, I8, Array, bit_width, is_integer
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import static

_MOST_OPS = 64
_COMPUTED = o.Constant, o.Iota, o.Elementwise, o.Move, o.Concatenate, o.Gather, o.Dequantize
_WRAPPING = o.Add, o.Subtract, o.Multiply, o.And, o.Or, o.Xor
"""Their low bits depend on their operands' low bits alone."""


def ops_behind(x: Value, *leaves: type[o.Kind]) -> list[Op] | None:
    """In order, if a few ops make `x` from constants and such `leaves`."""
    found, pending = dict[Op, None](), [x]
    while pending:
        op = pending.pop().made_by(*_COMPUTED, *leaves)
        if not op or len(found) > _MOST_OPS:
            return None
        if op not in found:
            found[op] = None
            pending += op.operands
    return sorted(found, key=lambda op: op.result.serial)


def evaluated(x: Value) -> Array | None:
    arrays = dict[Value, Array]()
    for op in ops_behind(x) or ():
        shape, most = static(op.result.shape), active.get().limits.folded_bytes
        if shape is None or (op.operands and math.prod(shape) * op.result.dtype.itemsize > most):
            return None
        with np.errstate(all="ignore"):
            array = _result(op, *(arrays[y] for y in op.operands))
        if array is None:
            return None
        arrays[op.result] = array
    return arrays.get(x)


def _result(op: Op, *operands: Array) -> Array | None:
    dtype = op.result.dtype
    if op.is_a(o.Constant):
        return op.result.array
    if op.is_a(o.Shift):
        return _shifted(op, *operands)
    if op.is_a(o.Dequantize):
        codes, scale = operands
        for axis, (size, count) in enumerate(zip(codes.shape, scale.shape)):
            scale = scale if count in (1, size) else scale.repeat(size // count, axis)
        return np.asarray(codes.astype(F32) * scale.astype(F32)).astype(dtype, copy=False)
    if isinstance(op.kind, _WRAPPING) and is_integer(dtype) and bit_width(dtype) < 8:
        wide = op.kind.on_integers(*(x.astype(I8) for x in operands))
        return np.asarray(wide).astype(dtype)
    return op.kind.evaluate(op, *operands)


def _shifted(op: Op, x: Array, counts: Array) -> Array | None:
    dtype, bits = x.dtype, bit_width(x.dtype)
    if bits < 8 or not 0 <= counts.min() <= counts.max() < bits:
        return None
    view = np.dtype(f"{'int' if op.is_a(o.ShiftRightSigned) else 'uint'}{bits}")
    shift = np.left_shift if op.is_a(o.ShiftLeft) else np.right_shift
    return np.asarray(shift(x.view(view), counts.astype(view))).view(dtype)
