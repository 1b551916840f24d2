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
    with np.errstate(divide="ignore"):
        values = _evaluate(dim, dict(zip(used, axes)))
    return Interval(int(values.min()), int(values.max()))


def _evaluate(dim: Dim, grid: Mapping[Symbol, Any]) -> Any:
    if isinstance(dim, int):
        return np.int64(dim)
    atoms = {
        atom: grid[atom]
        if isinstance(atom, Symbol)
        else _FUNCTIONS[atom.function](_evaluate(atom.left, grid), _evaluate(atom.right, grid))
        for atom in dim.atoms
    }
    return sum(factor * math.prod(atoms[a] for a in term) for term, factor in dim.terms.items())
