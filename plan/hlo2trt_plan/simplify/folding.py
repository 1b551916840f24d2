"""Evaluates ops on constants. No result is much larger than its operands, and moves are views."""

import math
from collections.abc import Sequence

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BOOL, Array, bit_width, is_float, is_integer
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import bounds, static

_MOST_REPEATED = 2**30
"""A broadcast takes no memory, but reading a vast one would take hours."""
_MOST_COPIED_BYTES = 2**24
"""Of a part that is joined to itself, which doubles a constant with each op."""


def known(value: Value) -> Array | None:
    """The contents of a constant, or of a broadcast one."""
    if (spread := value.made_by(o.Broadcast)) and (array := spread.operands[0].array) is not None:
        shape = static(value.shape)
        return None if shape is None else np.broadcast_to(array, shape)
    return value.array


def fold(op: Op) -> Value | None:
    arrays = []
    for operand in op.operands:
        if (array := known(operand)) is None:
            return None
        arrays.append(array)
    shape = static(op.result.shape)
    if len(op.results) != 1 or shape is None or _would_grow(op, arrays, math.prod(shape)):
        return None
    if max(map(_repeated_elements, op.operands), default=0) > _MOST_REPEATED:
        return None
    with np.errstate(all="ignore"):
        found = op.kind.evaluate(op, *arrays)
    names = (x.weight for x in op.operands)
    return None if found is None else emit.constant(found, next(filter(None, names), None))


def _would_grow(op: Op, arrays: Sequence[Array], size: int) -> bool:
    """Whether the engine would store more with the result than with the operands."""
    stored, dtype = [x.array.nbytes for x in op.operands if x.array is not None], op.result.dtype
    if op.is_a(o.Move):
        return not stored or (op.is_a(o.Reshape) and _copies_a_shared_weight(op, arrays[0]))
    if op.is_a(o.Convert) and is_float(dtype) and _is_quantized_weight(arrays[0]):
        return True
    allowed = max(stored, default=0)
    if op.is_a(o.Concatenate):
        distinct = sum(x.array.nbytes for x in {*op.operands} if x.array is not None)
        allowed = min(sum(stored), distinct + _MOST_COPIED_BYTES)
    return size > emit.SMALL and size * dtype.itemsize > min(
        allowed, active.get().limits.folded_bytes
    )


def _repeated_elements(x: Value) -> int:
    return bounds(x.type.size).lo if x.made_by(o.Broadcast) else 0


def _is_quantized_weight(array: Array) -> bool:
    if array.dtype == BOOL or not array.ndim > 1 < array.size:
        return False
    if bit_width(array.dtype) <= 8:
        return True
    is_large = is_integer(array.dtype) and array.size > emit.SMALL
    return is_large and -128 <= int(array.min()) <= int(array.max()) <= 255


def _copies_a_shared_weight(reshape: Op, array: Array) -> bool:
    if array.size <= emit.SMALL or not emit.is_shared(reshape.operands[0]):
        return False
    try:
        np.reshape(array, static(reshape.result.shape) or (), copy=False)
    except ValueError:
        return True
    return False
