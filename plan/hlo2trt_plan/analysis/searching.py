"""The few values of a variable that show which of billions meet some tests.

A test changes its answer only where two sides of a comparison cross, or with a remainder.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.sizes.expressions import Call, Dim, Expr, names_in
from hlo2trt_plan.sizes.extremes import evaluate
from hlo2trt_plan.sizes.intervals import Interval

_EXACT = Interval(-(2**52), 2**52)
_NEARBY, _PERIODS = np.arange(-64, 65), np.arange(-3, 4)
_PARTS = np.linspace(0, 1, 257)
_POWERS = np.concatenate([-(2.0 ** np.arange(52, 0, -1)), 2.0 ** np.arange(53)])
_MOST_CROSSINGS = 4


def holds(test: Dim, sizes: Mapping[str, Any]) -> Any:
    """`sizes` has a number or an array for each variable."""
    return _value(test, sizes) != 0


def worth_trying(
    name: str, reach: Interval, tests: Sequence[Dim], sizes: Mapping[str, int], usual: int
) -> Array:
    """In order. The other variables stay at their `sizes`."""
    reach &= _EXACT
    marks, periods = {0, reach.lo, reach.hi, sizes[name], usual}, {1}
    for call in {call for test in tests for call in _calls(test, name)}:
        if call.function != "//":
            marks.update(_crossings(call, name, reach, sizes))
        elif name not in names_in(call.right):
            periods.add(int(np.clip(np.nan_to_num(abs(_value(call.right, sizes))), 1, 2**31)))
    centres = np.array([min(max(mark, reach.lo), reach.hi) for mark in marks])[:, None]
    periods.add(min(math.lcm(*periods), 2**31))
    multiples = [(centres // period + _PERIODS) * period for period in periods]
    tried = np.sort(np.add.outer(np.unique(multiples), _NEARBY), axis=None)
    tried = tried.clip(reach.lo, reach.hi)
    return tried[np.diff(tried, prepend=reach.lo - 1) > 0]  # np.unique is far slower


def _calls(dim: Dim, name: str) -> Iterator[Call]:
    """Those that depend on the variable, at any depth."""
    for atom in dim.atoms if isinstance(dim, Expr) and name in names_in(dim) else ():
        if isinstance(atom, Call) and name in names_in(atom.left) | names_in(atom.right):
            yield from (atom, *_calls(atom.left, name), *_calls(atom.right, name))


def _crossings(call: Call, name: str, reach: Interval, sizes: Mapping[str, int]) -> Iterable[int]:
    """Near where its sides change order. With a remainder they do so all the time."""

    def changes(points: Array) -> Iterator[tuple[float, float]]:
        at = {**sizes, name: points}
        order = np.sign(_value(call.left, at) - _value(call.right, at))
        return ((points[k], points[k + 1]) for k in np.flatnonzero(order[1:] != order[:-1]))

    for low, high in islice(changes(_POWERS.clip(reach.lo, reach.hi)), _MOST_CROSSINGS):
        while high - low > _NEARBY[-1] / 2:
            low, high = next(changes(np.round(low + (high - low) * _PARTS)), (low, low))
        yield int(low)


@np.errstate(all="ignore")
def _value(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    """In floats, where a product of large sizes cannot wrap around."""
    return evaluate(dim, {name: np.float64(sizes[name]) for name in names_in(dim)})
