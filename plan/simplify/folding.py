"""Evaluates ops on constants. No result is much larger than its operands, and moves are views."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plan.analysis.expressions import static
from plan.graph import names as n
from plan.graph.bodies import combiner
from plan.graph.ssa import Op, Value
from plan.graph.types import (
    BOOL,
    F16,
    F32,
    F64,
    Array,
    DType,
    bit_width,
    full_range,
    is_float,
    is_integer,
    is_whole,
)
from plan.simplify import emit
from plan.simplify.builder import active

_EXACT: dict[str, Callable[..., Any]] = {
    n.ADD: np.add,
    n.SUBTRACT: np.subtract,
    n.MULTIPLY: np.multiply,
    n.MAXIMUM: np.maximum,
    n.MINIMUM: np.minimum,
    n.NEGATE: np.negative,
    n.ABS: np.abs,
    n.AND: np.bitwise_and,
    n.OR: np.bitwise_or,
    n.XOR: np.bitwise_xor,
    n.NOT: np.invert,
    n.FLOOR: np.floor,
    n.CEIL: np.ceil,
    n.ROUND: np.rint,
    n.IS_NAN: np.isnan,
    n.FLOOR_DIVIDE: np.floor_divide,
    "stablehlo.is_finite": np.isfinite,
}
OF_FLOATS: dict[str, Callable[..., Any]] = {
    n.DIVIDE: np.divide,
    n.REMAINDER: np.fmod,
    n.POWER: np.power,
    n.SQRT: np.sqrt,
    n.RSQRT: lambda x: 1 / np.sqrt(x),
    n.EXP: np.exp,
    n.LOG: np.log,
    n.TANH: np.tanh,
    n.LOGISTIC: lambda x: 1 / (1 + np.exp(-x)),
    n.ERF: np.vectorize(math.erf, otypes=[float]),
    n.ERFC: np.vectorize(math.erfc, otypes=[float]),
    "stablehlo.sine": np.sin,
    "stablehlo.cosine": np.cos,
    **_EXACT,
}
COMPARISONS = {
    "LT": np.less,
    "LE": np.less_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "GT": np.greater,
}


def known(value: Value) -> Array | None:
    """The contents of a constant, or of a broadcast one."""
    if (spread := value.made_by(n.BROADCAST)) and (array := spread.operands[0].array) is not None:
        shape = static(value.shape)
        return None if shape is None else np.broadcast_to(array, shape)
    return value.array


def fold(op: Op) -> Value | None:
    if op.name == n.BROADCAST or len(op.results) != 1:
        return None
    arrays, shape = [known(operand) for operand in op.operands], static(op.result.shape)
    present = [array for array in arrays if array is not None]
    if shape is None or len(present) < len(arrays):
        return None
    size, dtype = math.prod(shape), op.result.dtype
    stored = [x.array.nbytes for x in op.operands if x.array is not None]
    if size > emit.SMALL and op.name not in n.MOVES:
        allowed = sum(stored) if op.name == n.CONCATENATE else max(stored, default=0)
        if size * dtype.itemsize > min(allowed, active.get().limits.folded_bytes):
            return None
    if op.name in n.MOVES and not stored:
        return None
    with np.errstate(all="ignore"):
        found = (evaluate if op.name in n.ELEMENTWISE else _arrange)(op, present)
    if found is None:
        return None
    names = [x.op.attrs["name"] for x in op.operands if x.op and x.array is not None]
    return emit.constant(found, next(filter(None, names), None))


def evaluate(op: Op, arrays: Sequence[Array]) -> Array | None:
    """An elementwise op's result, or None for one that is left to TensorRT."""
    dtype, source = op.result.dtype, arrays[-1].dtype
    if "c" in (dtype.kind, source.kind):
        return None
    if op.name == n.SELECT:
        return np.where(arrays[0], arrays[1], arrays[2])
    if op.name == n.CONVERT:
        return _convert(arrays[0], dtype)
    if op.name == n.BITCAST:
        return arrays[0].view(dtype) if bit_width(dtype) >= 8 else None
    if is_float(source):
        arrays = [array.astype(F64 if source == F64 else F32, copy=False) for array in arrays]
    elif bit_width(source) < 8:
        return None
    if op.name == n.COMPARE:
        exact = not op.attrs["total_order"]
        return np.asarray(COMPARISONS[op.attrs["direction"]](*arrays)) if exact else None
    function = (OF_FLOATS if is_float(source) else _EXACT).get(op.name)
    if function is None or (source == BOOL and op.name in (n.SUBTRACT, n.NEGATE)):
        return _divide(op, *arrays) if op.name in (n.DIVIDE, n.REMAINDER) else None
    return np.asarray(function(*arrays)).astype(dtype, copy=False)


def _divide(op: Op, a: Array, b: Array) -> Array:
    """As XLA: x / 0 has all bits set, and x % 0 is x."""
    divisor = np.where(b == 0, 1, b)
    remainder = np.fmod(a, np.where(divisor == -1, 1, divisor))
    if op.name == n.REMAINDER:
        return np.where(b == 0, a, remainder)
    return np.where(b == 0, np.array(-1).astype(a.dtype), (a - remainder) // divisor)


def _convert(array: Array, dtype: DType) -> Array | None:
    source = array.dtype
    if (
        is_float(dtype)
        and source != BOOL
        and bit_width(source) <= 8
        and array.ndim > 1 < array.size
    ):
        return None  # quantized weights stay quantized
    if dtype == BOOL:
        return np.asarray(array.astype(F64) != 0)
    if is_float(source) and is_integer(dtype):
        span, wide = full_range(dtype), array.astype(F64)
        if dtype.itemsize == 8 and not (np.abs(wide) < 2**63).all():
            return None
        array = np.clip(np.nan_to_num(np.trunc(wide)), span.lo, span.hi).astype(np.int64)
    elif source.isbuiltin != 1:
        array = array.astype(np.int64 if is_whole(source) else F32)
    return array.astype(dtype)


def _arrange(op: Op, arrays: Sequence[Array]) -> Array | None:
    shape, attrs = static(op.result.shape) or (), op.attrs
    match op.name:
        case n.IOTA:
            return np.arange(shape[0], dtype=op.result.dtype)
        case n.RESHAPE:
            return _reshaped(op, arrays[0], shape)
        case n.TRANSPOSE:
            return arrays[0].transpose(attrs["permutation"])
        case n.REVERSE:
            return np.flip(arrays[0], attrs["axes"])
        case n.SLICE if static(attrs["starts"] + attrs["strides"]) is not None:
            spans = zip(attrs["starts"], attrs["strides"], shape)
            return arrays[0][tuple(slice(at, at + step * count, step) for at, step, count in spans)]
        case n.CONCATENATE:
            return np.concatenate(arrays, attrs["axis"])
        case n.GATHER:
            return np.take(arrays[0], arrays[1], attrs["axis"], mode="clip")
        case n.REDUCE if (
            op.result.dtype.kind in "biuf"
            and op.result.dtype != F16
            and (name := combiner(op.regions[0]))
        ):
            function: Any = _EXACT[name]
            options = {"keepdims": True, "initial": arrays[1][()], "dtype": op.result.dtype}
            return np.asarray(function.reduce(arrays[0], attrs["axes"], **options))
    return None


def _reshaped(op: Op, array: Array, shape: tuple[int, ...]) -> Array | None:
    try:
        return np.reshape(array, shape, copy=False)
    except ValueError:
        shared = array.size > emit.SMALL and emit.is_shared(op.operands[0])
        return None if shared else array.reshape(shape)
