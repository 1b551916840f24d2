"""Mean, softmax, argmax, average pooling and cumulative sum."""

import itertools
import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from plan.analysis.expressions import Dim, bounds, product
from plan.graph import names as n
from plan.graph.bodies import combiner, identity, plain_reduction
from plan.graph.ssa import Op, Region, Value
from plan.graph.types import BOOL, Array, holds_exactly, is_float
from plan.graph.windows import Window
from plan.raising.matching import counts_along, note_nan, unconverted
from plan.simplify import emit, folding
from plan.simplify.builder import Rules
from plan.simplify.factors import before_moves, followed, layout_of, leaves

rules = Rules()
_CHOOSING = {n.COMPARE, n.SELECT, n.AND, n.OR, n.NOT, n.IS_NAN, n.MAXIMUM, n.MINIMUM}


def _divides_by(op: Op, count: Dim) -> bool:
    factor = op.operands[1]
    if isinstance(count, int):
        if op.name == n.DIVIDE:
            return bool(factor.scalar == count)
        rounding = float(ml_dtypes.finfo(factor.dtype).eps) / 2
        return math.isclose((factor.scalar or 0) * count, 1, rel_tol=rounding)
    return op.name == n.DIVIDE and emit.known_sizes(factor) == (count,)


@rules.on(n.DIVIDE, n.MULTIPLY)
def mean(op: Op, total: Value, factor: Value) -> Value | None:
    x = plain_reduction(total.made_by(n.REDUCE, n.REDUCE_WINDOW), n.ADD)
    if not x or not total.op or not is_float(x.dtype) or total.shape != op.result.shape:
        return None
    attrs = total.op.attrs
    if total.op.name == n.REDUCE:
        count = emit.count_along(x, attrs["axes"])
        matches = _divides_by(op, count) and bounds(count).lo > 0
        return emit.op(n.MEAN, [x], total.shape, **attrs) if matches else None
    matches = _divides_by(op, product(attrs["sizes"]))
    return emit.op(n.AVERAGE_POOL, [x], total.shape, **attrs) if matches else None


def _shifted_sum(total: Value) -> tuple[Value, Value, int] | None:
    """`exp(x - max(x))`, `x` and the axis, if `total` sums the first along it, perhaps in f32."""
    summed = unconverted(total).made_by(n.REDUCE)
    wide = plain_reduction(summed, n.ADD)
    terms = unconverted(wide) if wide else None
    power = terms.made_by(n.EXP) if terms else None
    shift = power.operands[0].made_by(n.SUBTRACT) if power else None
    if not (terms and shift and summed and is_float(total.dtype) and terms.dtype == total.dtype):
        return None
    x, top = shift.operands
    axes = summed.attrs["axes"]
    if len(axes) != 1 or (not holds_exactly(summed.result.dtype, x.dtype) and wide is not terms):
        return None
    return (terms, x, axes[0]) if _is_row_maximum(top, x, axes[0]) else None


def _is_row_maximum(top: Value, x: Value, axis: int) -> bool:
    """`vmap` may take the maximum in one layout and subtract it in another."""
    peak, peak_moves = before_moves(top)
    source = plain_reduction(peak.made_by(n.REDUCE), n.MAXIMUM)
    if not source or not peak.op or top.shape != emit.reduced(x.shape, [axis]):
        return False
    start, moves = before_moves(x, until=source)
    layout = layout_of(source.shape)
    rows = [[] if a in peak.op.attrs["axes"] else factors for a, factors in enumerate(layout)]
    spread, peaks = followed(layout, moves), followed(rows, peak_moves)
    if start is not source or spread is None or peaks is None:
        return False
    return all(a == axis or leaves(spread[a]) == leaves(peaks[a]) for a in range(x.rank))


@rules.on(n.DIVIDE)
def softmax(op: Op, terms: Value, total: Value) -> Value | None:
    if (found := _shifted_sum(total)) and found[0] is terms:
        note_nan("softmax")
        return emit.op(n.SOFTMAX, [found[1]], op.result.shape, axis=found[2])
    return None


@rules.on(n.SUBTRACT)
def log_softmax(op: Op, shifted: Value, log_total: Value) -> Value | None:
    log = log_total.made_by(n.LOG)
    found = _shifted_sum(log.operands[0]) if log else None
    if found and found[0].op and found[0].op.operands[0] is shifted:
        return emit.op(n.LOG_SOFTMAX, [found[1]], op.result.shape, axis=found[2])
    return None


def scan_of(op: Op) -> tuple[int, bool] | None:
    """The axis, and whether it runs backward, if each window reaches from one end of the axis."""
    window = Window.of(op.attrs)
    if len(window.active_axes) != 1:
        return None
    (axis,) = window.active_axes
    length, row = op.operands[0].shape[axis], tuple(column[axis] for column in window)
    ends = {(length, 1, 1, length - 1, 0): False, (length, 1, 1, 0, length - 1): True}
    return (axis, ends[row]) if row in ends else None


@rules.on(n.REDUCE_WINDOW)
def cumulative_sum(op: Op, x: Value, *others: Value) -> Value | None:
    if plain_reduction(op, n.ADD) and (scan := scan_of(op)):
        return emit.op(n.CUMULATIVE_SUM, [x], x.shape, axis=scan[0], reverse=scan[1])
    return None


@rules.on(n.REDUCE_WINDOW)
def max_pooling(op: Op, x: Value, *others: Value) -> None:
    """Already in the layer's form, so there is only the note to make."""
    if is_float(x.dtype) and combiner(op.regions[0]) in (n.MAXIMUM, n.MINIMUM) and not scan_of(op):
        note_nan("pooling")


@rules.on(n.REDUCE)
def argmax(op: Op, *operands: Value) -> Sequence[Value] | None:
    if len(operands) != 4 or len(op.attrs["axes"]) != 1:
        return None
    (x, indices, lowest, first), (axis,) = operands, op.attrs["axes"]
    if first.scalar != 0 or x.dtype.kind == "c" or not counts_along(indices, axis):
        return None
    for name in (n.MAXIMUM, n.MINIMUM):
        if lowest.scalar == identity(name, x.dtype) and _keeps_first_extreme(op.regions[0], name):
            index = emit.op(n.ARGMAX, [x], op.result.shape, indices.dtype, axis=axis, extreme=name)
            return [emit.reduce(name, x, [axis]), index]
    return None


def _keeps_first_extreme(body: Region, name: str) -> bool:
    """A body that only compares and chooses is known by what it does for each ordering."""
    if body.captures or any(op.name not in _CHOOSING for op in body.ops):
        return False
    dtype, index_type = (argument.dtype for argument in body.arguments[:2])
    numbers = [0, 1, *([np.nan] if is_float(dtype) else [])]
    a, b = np.array(list(itertools.product(numbers, numbers))).T
    early, late = np.zeros(len(a), index_type), np.ones(len(a), index_type)
    values: dict[Value, Array] = dict(
        zip(body.arguments, (a.astype(dtype), early, b.astype(dtype), late))
    )
    for op in body.ops:
        if (found := folding.evaluate(op, [values[x] for x in op.operands])) is None:
            return False
        values[op.result] = found
    takes_later = ~np.isnan(a) & (np.isnan(b) | (b > a if name == n.MAXIMUM else b < a))
    value, index = (values[result].astype(float) for result in body.results)
    same = np.array_equal(value, np.where(takes_later, b, a), equal_nan=True)
    return same and np.array_equal(index.astype(BOOL), takes_later)
