"""Follows small integer tensors element by element, as expressions.

This is how shape arithmetic, whichever ops spell it, becomes sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import Ratio
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BOOL, F32, F64, Array, DType, full_range, is_whole
from hlo2trt_plan.sizes.expressions import (
    Call,
    Dim,
    Expr,
    bounds,
    of_terms,
    static,
)
from hlo2trt_plan.sizes.extremes import extremes

MOST_ELEMENTS = 32
_LONGEST_FORMULA = 1000
_EXACT_UP_TO = {F32: 2**24, F64: 2**53}
_RING = o.Add, o.Subtract, o.Multiply, o.Negate
_ROUNDING = o.Floor, o.Ceil, o.Convert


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
    return op.kind.has_formula and len(op.results) == 1


def evaluate(op: Op, operands: Sequence[Array], *, may_wrap: bool = False) -> Array | None:
    """The elements of the op's result, or None if they cannot be said exactly.

    With `may_wrap`, sums and products are right only modulo the type's size.
    """
    dtype = op.result.dtype
    if not op.is_a(o.Elementwise):
        found = op.kind.formula(op, *operands)
        if found is None:
            return None
        items = np.asarray(found, object).ravel().tolist()
    else:
        columns = [side.ravel().tolist() for side in np.broadcast_arrays(*operands)]
        if not op.is_a(*_ROUNDING) and any(isinstance(x, Ratio) for c in columns for x in c):
            return None
        if not (op.is_a(*_RING) and is_whole(dtype)):
            sources = zip(columns, op.operands)
            if not all(fits(x, value.dtype) for column, value in sources for x in column):
                return None
        items = [_tidy(op.kind.formula(op, *row)) for row in zip(*columns)]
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
    if dtype == BOOL:  # each op's formula for booleans gives 0 or 1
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
