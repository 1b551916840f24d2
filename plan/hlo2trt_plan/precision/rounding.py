"""Takes values to half precision, and tells which lose nothing by it."""

from collections.abc import Hashable

import numpy as np

from hlo2trt.recipes import fits
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F8, HALVES, I4, I8, Array, DType
from hlo2trt_plan.simplify import emit

_DEEPEST_FOLD = 8


def source_of(x: Value) -> tuple[Value, list[Op]]:
    """What `x` is before any moves and widening from half precision, and the moves in order."""
    moves: list[Op] = []
    while x.op and (x.op.is_a(o.Move) or _widens(x.op)):
        moves[:0] = [x.op] * (x.op.is_a(o.Move))
        x = x.op.operands[0]
    return x, moves


def _widens(op: Op) -> bool:
    return op.is_a(o.Convert) and op.operands[0].dtype in HALVES and op.result.dtype.itemsize > 2


def exact_half(*values: Value) -> DType | None:
    """The half type that one of the values has, if it holds all the others exactly."""
    sources = [source_of(x)[0] for x in values]
    half = next((x.dtype for x in sources if x.dtype in HALVES), None)
    return half if half and all(is_exact(x, half) for x in sources) else None


def is_exact(x: Value, half: DType) -> bool:
    x = source_of(x)[0]
    if (cast := x.made_by(o.Convert)) and cast.operands[0].dtype in (I4, I8, F8):
        return True
    if x.dtype == half or x.array is None or x.array.size > emit.SMALL:
        return x.dtype == half
    with np.errstate(over="ignore"):
        return np.array_equal(x.array.astype(half).astype(x.dtype), x.array)


def stored_array(x: Value) -> Array | None:
    """A constant's, or that of the weight that the value is a move of."""
    weight = source_of(x)[0].made_by(o.Weight)
    return weight.kind.array if weight else x.array


def storage(array: Array) -> Hashable:
    """The same for an array and its transposes."""
    axes = sorted((stride, size) for stride, size in zip(array.strides, array.shape) if size != 1)
    return array.ctypes.data, array.dtype, *axes


class Rounding:
    """Rounds each weight once, so that tied weights stay tied."""

    def __init__(self) -> None:
        self._done: dict[Hashable, tuple[Array, Array, bool]] = {}

    def to(self, half: DType, x: Value) -> Value:
        x, moves = source_of(x)
        if x.array is not None and x.dtype != half:
            x = emit.constant(self._rounded(x.array, half)[0], x.weight)
        x = emit.convert(x, half)
        for move in moves:
            x = emit.op(move.kind, x)
        return x

    def fits(self, half: DType, x: Value) -> bool:
        """False for a constant that would overflow, or vanish below the normal numbers."""
        if (array := _of_weights(x)) is not None:
            return fits(array, half)  # A swap tests its own values the same way.
        x = source_of(x)[0]
        return x.array is None or x.dtype == half or self._rounded(x.array, half)[1]

    def _rounded(self, array: Array, half: DType) -> tuple[Array, bool]:
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        stored, key = array.transpose(order), (storage(array), half)
        if key not in self._done:
            with np.errstate(over="ignore"):
                rounded = stored.astype(half)
            self._done[key] = array, rounded, fits(stored, half)  # `array` holds its address
        _, rounded, is_in_range = self._done[key]
        return rounded.reshape(stored.shape).transpose(emit.inverse(order)), is_in_range


def _of_weights(x: Value, depth: int = _DEEPEST_FOLD) -> Array | None:
    """Its contents, if it would be a constant but for weights that can be swapped."""
    if weight := x.made_by(o.Weight):
        return weight.kind.array
    op = x.made_by(o.Move, o.Elementwise, o.Concatenate)
    if not op or not depth or all(y.array is not None for y in op.operands):
        return None
    arrays = []
    for y in op.operands:
        if (array := _of_weights(y, depth - 1) if y.array is None else y.array) is None:
            return None
        arrays.append(array)
    with np.errstate(all="ignore"):
        return arrays[0] if op.is_a(o.Broadcast) else op.kind.evaluate(op, *arrays)
