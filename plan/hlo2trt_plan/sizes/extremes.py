"""Exact bounds of a size, by trying every value of its variables where there are few enough."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hlo2trt_plan.sizes.expressions import Dim, Symbol, bounds, substitute, symbols, variable
from hlo2trt_plan.sizes.intervals import Interval

_MOST_POINTS = 2**18
_FUNCTIONS: dict[str, Any] = {
    "//": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
    ">=": lambda a, b: (a >= b).astype(np.int64),
    "==": lambda a, b: (a == b).astype(np.int64),
}


def extremes(dim: Dim, ranges: Mapping[str, Interval] | None = None) -> Interval:
    """Bounds on `dim` with variables narrowed to `ranges`: exact if that is cheap, else sound."""
    if ranges:
        narrowed = {name: variable(name, span.lo, span.hi) for name, span in ranges.items()}
        dim = substitute(dim, narrowed)
    used = list(symbols([dim]))
    points = math.prod(symbol.bounds.hi - symbol.bounds.lo + 1 for symbol in used)
    if not used or points > _MOST_POINTS or bounds(dim).magnitude >= 2**62:
        return bounds(dim)
    axes = np.ix_(*(np.arange(symbol.bounds.lo, symbol.bounds.hi + 1) for symbol in used))
    values = evaluate(dim, {symbol.text: axis for symbol, axis in zip(used, axes)})
    return Interval(int(values.min()), int(values.max()))


@np.errstate(divide="ignore")
def evaluate(dim: Dim, grid: Mapping[str, Any]) -> Any:
    """`grid` has a number or an array for each variable."""
    if isinstance(dim, int):
        return np.int64(dim)
    atoms = {
        atom: grid[atom.text]
        if isinstance(atom, Symbol)
        else _FUNCTIONS[atom.function](evaluate(atom.left, grid), evaluate(atom.right, grid))
        for atom in dim.atoms
    }
    return sum(factor * math.prod(atoms[a] for a in term) for term, factor in dim.terms.items())
