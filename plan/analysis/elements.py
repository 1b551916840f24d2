"""Follows small integer tensors element by element, as expressions.

This is how shape arithmetic, whichever ops spell it, becomes sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plan.analysis.expressions import (
    Call,
    Dim,
    Expr,
    at_least,
    bounds,
    ceil_divide,
    choose,
    equal,
    maximum,
    minimum,
    of_terms,
    static,
)
from plan.analysis.extremes import extremes
from plan.graph import names as n
from plan.graph.bodies import combiner
from plan.graph.ssa import Op, Value
from plan.graph.types import BOOL, F32, F64, Array, DType, full_range, is_whole

MOST_ELEMENTS = 32
_LONGEST_FORMULA = 1000
_EXACT_UP_TO = {F32: 2**24, F64: 2**53}


@dataclass(frozen=True)
class Ratio:
    """A float quotient of sizes, of use only once it is rounded. The divisor is positive."""

    dividend: Dim
    divisor: Dim


def is_small(value: Value) -> bool:
    size = 1
    for length in value.shape:
        size *= length if isinstance(length, int) else 0
    return 0 < size <= MOST_ELEMENTS and (is_whole(value.dtype) or value.dtype in _EXACT_UP_TO)


def as_elements(items: Sequence[Any], shape: Sequence[Dim]) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(static(shape) or ())


def of_constant(array: Array) -> Array | None:
    numbers = array.ravel().tolist()
    if not is_whole(array.dtype) and not all(_is_size(number) for number in numbers):
        return None
    return as_elements([int(number) for number in numbers], array.shape)


def _is_size(number: float) -> bool:
    return number.is_integer() and abs(number) <= _EXACT_UP_TO[F32]


def follows(op: Op) -> bool:
    return (op.name in _SCALAR or op.name in _LAYOUT) and len(op.results) == 1


def evaluate(op: Op, operands: Sequence[Array], *, may_wrap: bool = False) -> Array | None:
    """The elements of the op's result, or None if they cannot be said exactly.

    With `may_wrap`, sums and products are right only modulo the type's size.
    """
    dtype = op.result.dtype
    if op.name in _LAYOUT:
        found = _LAYOUT[op.name](op, *operands)
        if found is None:
            return None
        items = np.asarray(found, object).ravel().tolist()
    else:
        columns = [side.ravel().tolist() for side in np.broadcast_arrays(*operands)]
        if op.name not in _ROUNDING and any(isinstance(x, Ratio) for c in columns for x in c):
            return None
        if not (op.name in _RING and is_whole(dtype)):
            sources = zip(columns, op.operands)
            if not all(fits(x, value.dtype) for column, value in sources for x in column):
                return None
        items = [_tidy(_SCALAR[op.name](op, *row)) for row in zip(*columns)]
    if any(item is None for item in items):
        return None
    if (may_wrap and is_whole(dtype)) or all(fits(item, dtype) for item in items):
        return as_elements(items, op.result.shape)
    return None


def fits(item: Dim | Ratio, dtype: DType) -> bool:
    if isinstance(item, Ratio):
        return fits(item.dividend, dtype) and fits(item.divisor, dtype)
    if isinstance(item, Expr) and len(item.text) > _LONGEST_FORMULA:
        return False
    if dtype == BOOL:  # sums and products of tests are 0 or 1 by construction
        return True
    if is_whole(dtype):
        return bounds(item).within(full_range(dtype) & full_range(np.dtype(np.int64)))
    return bounds(item).magnitude <= _EXACT_UP_TO[dtype]


def _tidy(item: Any) -> Any:
    """Drops tests that cancel, as JAX's floor division leaves them."""
    if not isinstance(item, Expr):
        return item
    tests = of_terms(
        {
            atoms: factor
            for atoms, factor in item.terms.items()
            if any(isinstance(atom, Call) and atom.function in (">=", "==") for atom in atoms)
        }
    )
    found = extremes(tests)
    return item - tests + found.lo if found.is_single else item


def _sign(x: Dim) -> Dim:
    return at_least(x, 1) - at_least(-1, x)


def _truncating_divide(a: Dim, b: Dim) -> Dim | None:
    if 0 in bounds(b):
        return None
    if bounds(b).hi < 0:
        a, b = -a, -b
    return choose(at_least(a), a // b, -(-a // b))


def _divide(op: Op, a: Dim, b: Dim) -> Dim | Ratio | None:
    if is_whole(op.result.dtype):
        return _truncating_divide(a, b)
    if 0 in bounds(b):
        return None
    if bounds(b).hi < 0:
        a, b = -a, -b
    return a // b if a % b == 0 else Ratio(a, b)


def _remainder(op: Op, a: Dim, b: Dim) -> Dim | None:
    quotient = _truncating_divide(a, b)
    return None if quotient is None else a - quotient * b


def _convert(op: Op, x: Dim | Ratio) -> Dim | Ratio | None:
    if not isinstance(x, Ratio):
        return 1 - equal(x) if op.result.dtype == BOOL else x
    if op.result.dtype == BOOL:
        return None
    return _truncating_divide(x.dividend, x.divisor) if is_whole(op.result.dtype) else x


def _compare(op: Op, a: Dim, b: Dim) -> Dim | None:
    direction = op.attrs["direction"]
    if op.attrs["total_order"]:
        return None
    if direction in ("EQ", "NE"):
        return equal(a, b) if direction == "EQ" else 1 - equal(a, b)
    large, small = (a, b) if direction[0] == "G" else (b, a)
    return at_least(large, small + (direction[1] == "T"))


def _logical(function: Callable[..., Dim]) -> Callable[..., Dim | None]:
    return lambda op, *tests: function(*tests) if op.result.dtype == BOOL else None


def _slice(op: Op, x: Array) -> Array | None:
    starts, strides = static(op.attrs["starts"]), static(op.attrs["strides"])
    if starts is None or strides is None:
        return None
    spans = zip(starts, strides, static(op.result.shape) or ())
    return x[tuple(slice(start, start + step * size, step) for start, step, size in spans)]


def _gather(op: Op, x: Array, indices: Array) -> Array | None:
    known = static(indices.ravel().tolist())
    return None if known is None else np.take(x, known, op.attrs["axis"], mode="clip")


def _reduce(op: Op, x: Array, initial: Array) -> Array | None:
    function = {n.ADD: np.add, n.MULTIPLY: np.multiply}.get(combiner(op.regions[0]) or "")
    if function is None or not is_whole(op.result.dtype):
        return None
    found: Array = function.reduce(x, op.attrs["axes"], keepdims=True, initial=initial.item())
    return found


_RING = {n.ADD, n.SUBTRACT, n.MULTIPLY, n.NEGATE}
_ROUNDING = {n.FLOOR, n.CEIL, n.CONVERT}
_SCALAR: dict[str, Callable[..., Dim | Ratio | None]] = {
    n.ADD: lambda op, a, b: a + b,
    n.SUBTRACT: lambda op, a, b: a - b,
    n.MULTIPLY: lambda op, a, b: a * b,
    n.NEGATE: lambda op, a: -a,
    n.DIVIDE: _divide,
    n.REMAINDER: _remainder,
    n.MAXIMUM: lambda op, a, b: maximum(a, b),
    n.MINIMUM: lambda op, a, b: minimum(a, b),
    n.ABS: lambda op, a: maximum(a, -a),
    n.SIGN: lambda op, a: _sign(a),
    n.FLOOR: lambda op, x: x.dividend // x.divisor if isinstance(x, Ratio) else x,
    n.CEIL: lambda op, x: ceil_divide(x.dividend, x.divisor) if isinstance(x, Ratio) else x,
    n.CONVERT: _convert,
    n.COMPARE: _compare,
    n.SELECT: lambda op, test, a, b: choose(test, a, b),
    n.AND: _logical(lambda a, b: a * b),
    n.OR: _logical(lambda a, b: a + b - a * b),
    n.XOR: _logical(lambda a, b: a + b - 2 * a * b),
    n.NOT: _logical(lambda a: 1 - a),
}
_LAYOUT: dict[str, Callable[..., Array | None]] = {
    n.RESHAPE: lambda op, x: x,
    n.BROADCAST: lambda op, x: np.broadcast_to(x, op.result.shape),
    n.TRANSPOSE: lambda op, x: x.transpose(op.attrs["permutation"]),
    n.REVERSE: lambda op, x: np.flip(x, op.attrs["axes"]),
    n.CONCATENATE: lambda op, *parts: np.concatenate(parts, op.attrs["axis"]),
    n.SLICE: _slice,
    n.GATHER: _gather,
    n.REDUCE: _reduce,
}
