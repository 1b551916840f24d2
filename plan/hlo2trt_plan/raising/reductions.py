"""Mean, softmax, average pooling and cumulative sum."""

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.bodies import plain_reduction
from hlo2trt_plan.graph.patterns import Pattern, either, made, reduction, value
from hlo2trt_plan.graph.shapes import reduced
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import holds_exactly, is_float
from hlo2trt_plan.raising.preconditions import is_wide_float, note_nan
from hlo2trt_plan.raising.spellings import converted
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import before_moves, followed, layout_of, leaves
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, bounds, product

rules = Rules()
_x = value("x")


def _share_of(total: Pattern) -> Pattern:
    return either(total / value("factor"), total * value("factor"))


def _divides_by(op: Op, factor: Value, count: Dim) -> bool:
    """A product's factor must be the nearest number to `1 / count` that its type has."""
    if not is_wide_float(factor) or bounds(count).lo < 1:
        return False
    if not isinstance(count, int):
        return op.is_a(o.Divide) and emit.known_sizes(factor) == (count,)
    wanted = count if op.is_a(o.Divide) else emit.full((), 1 / count, factor.dtype).scalar
    return bool(factor.scalar == wanted)


def _is_mean(op: Op, x: Value, summed: o.Reduce, factor: Value) -> bool:
    return _divides_by(op, factor, emit.count_along(x, summed.axes))


@rules.rewrites(_share_of(reduction(o.Add, _x, "summed")), when=_is_mean)
def mean(x: Value, summed: o.Reduce) -> Value:
    return emit.op(o.Mean(summed.axes), x)


def _is_average(op: Op, summed: o.ReduceWindow, factor: Value) -> bool:
    return _divides_by(op, factor, product(summed.window.sizes))


@rules.rewrites(_share_of(reduction(o.Add, _x, "summed", o.ReduceWindow)), when=_is_average)
def average_pool(x: Value, summed: o.ReduceWindow) -> Value:
    return emit.op(o.AveragePool(summed.window), x)


_shifted = (_x - value("top")).named("shifted")
_terms = made(o.Exp, _shifted).named("terms")
_total = converted(reduction(o.Add, converted(_terms), "summed").named("total"))


def _is_softmax(x: Value, top: Value, summed: o.Reduce, total: Value) -> bool:
    keeps_digits = total.dtype == x.dtype or holds_exactly(total.dtype, x.dtype)
    if not is_wide_float(x) or not keeps_digits or len(summed.axes) != 1:
        return False
    return _is_row_maximum(top, x, summed.axes[0])


def _is_row_maximum(top: Value, x: Value, axis: int) -> bool:
    """`vmap` may take the maximum in one layout and subtract it in another."""
    peak, peak_moves = before_moves(top)
    taken = peak.made_by(o.Reduce)
    source = plain_reduction(taken, o.Maximum)
    if not taken or not source or top.shape != reduced(x.shape, [axis]):
        return False
    start, moves = before_moves(x, until=source)
    layout = layout_of(source.shape)
    rows = [[] if a in taken.kind.axes else factors for a, factors in enumerate(layout)]
    spread, peaks = followed(layout, moves), followed(rows, peak_moves)
    if start is not source or spread is None or peaks is None:
        return False
    return all(a == axis or leaves(spread[a]) == leaves(peaks[a]) for a in range(x.rank))


@rules.rewrites(_terms / _total, when=_is_softmax)
def softmax(x: Value, summed: o.Reduce) -> Value:
    note_nan("softmax")
    return emit.op(o.Softmax(*summed.axes), x)


@rules.rewrites(_shifted - made(o.Log, _total), when=_is_softmax)
def log_softmax(x: Value, summed: o.Reduce) -> Value:
    return emit.op(o.LogSoftmax(*summed.axes), x)


def scan_of(op: Op[o.Windowed]) -> tuple[int, bool] | None:
    """The axis, and whether it runs backward, if each window reaches from one end of the axis."""
    window = op.kind.window
    if len(window.active_axes) != 1:
        return None
    (axis,) = window.active_axes
    length, row = op.operands[0].shape[axis], tuple(column[axis] for column in window)
    ends = {(length, 1, 1, length - 1, 0): False, (length, 1, 1, 0, length - 1): True}
    return (axis, ends[row]) if row in ends else None


@rules.rewrites(reduction(o.Add, _x, "summed", o.ReduceWindow))
def cumulative_sum(op: Op[o.ReduceWindow], x: Value) -> Value | None:
    return emit.op(o.CumulativeSum(*scan), x) if (scan := scan_of(op)) else None


@rules.on(o.ReduceWindow)
def max_pooling(op: Op[o.ReduceWindow], x: Value, *others: Value) -> None:
    """Already in the layer's form, so there is only the note to make."""
    is_extreme = o.combiner(op.regions[0]) in (o.Maximum, o.Minimum)
    if is_float(x.dtype) and is_extreme and not scan_of(op):
        note_nan("pooling")
