"""Windowed reductions: as pooling where they can be, else as a gather of every window."""

from collections.abc import Sequence

from hlo2trt_conversions.emulations.reductions import scan
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import is_float
from hlo2trt_plan.graph.windows import Window, dilated
from hlo2trt_plan.raising.definitions import average_pool
from hlo2trt_plan.raising.reductions import scan_of
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, product, static

rules = Rules()
_LARGEST_POOL = 99_999


def window_indices(shape: Shape, window: Window) -> Value:
    """[position, offset]: where each element of each window is in the flattened, padded tensor."""
    dtype = emit.index_type(product(shape))
    places = [emit.full((1,), 0, dtype)] * 2
    for length, count, size, stride, dilation in zip(shape, window.positions(shape), *window[:3]):
        places = [
            emit.reshape(
                emit.reshape(before * length, (*before.shape, 1)) + emit.iota(extent, dtype) * step,
                [before.type.size * extent],
            )
            for before, extent, step in zip(places, (count, size), (stride, dilation))
        ]
    indices = emit.reshape(places[0], (*places[0].shape, 1)) + places[1]
    return emit.assume(indices, 0, bounds(product(shape)).hi - 1)


def windows_of(x: Value, filler: Value | Dim, window: Window, axes: Sequence[int]) -> Value:
    """[the other axes merged, position, offset]. The window does nothing along the other axes."""
    padded = emit.pad(x, filler, window.low, window.high)
    others = [axis for axis in range(x.rank) if axis not in axes]
    shape = tuple(padded.shape[axis] for axis in axes)
    rows = emit.reshape(
        emit.transpose(padded, [*others, *axes]), (emit.count_along(x, others), product(shape))
    )
    return emit.take(rows, window_indices(shape, window.along(axes).unpadded()), 1)


def _restored(x: Value, shape: Shape, axes: Sequence[int]) -> Value:
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    return emit.transpose(emit.reshape(x, [shape[axis] for axis in order]), emit.inverse(order))


def _is_poolable(x: Value, window: Window) -> bool:
    fixed = static(window.sizes + window.strides)
    if not fixed or not is_float(x.dtype) or len(window.active_axes) > 3:
        return False
    plain = all(
        size == 1 or dilation == 1 for size, dilation in zip(window.sizes, window.dilations)
    )
    return plain and bounds(product(window.sizes)).hi <= _LARGEST_POOL


def _pooled(op: Op, x: Value, window: Window) -> Value:
    if op.is_a(o.AveragePool):
        return emit.op(o.AveragePool(window), x)
    return emit.reduce_window(o.Maximum, x, window)


def _in_pooling_form(op: Op[o.Windowed], x: Value, filler: float) -> Value | None:
    """[batch, channels, two or three axes], padded by less than the window."""
    window = op.kind.window
    amounts, axes = static(window.low + window.high), window.active_axes
    limits = (bounds(size).lo for size in window.sizes * 2)
    uneven = op.is_a(o.AveragePool) and window.low != window.high
    if uneven or not amounts or not all(0 <= a < limit for a, limit in zip(amounts, limits)):
        return _pooled(op, emit.pad(x, filler, window.low, window.high), window.unpadded())
    if x.rank in (4, 5) and all(axis >= 2 for axis in axes):
        return None
    others = [axis for axis in range(x.rank) if axis not in axes]
    lead = (emit.count_along(x, others), *[1] * max(3 - len(axes), 1))
    planes = emit.reshape(emit.transpose(x, others + axes), lead + tuple(x.shape[a] for a in axes))
    idle = Window(*((value,) * len(lead) for value in (1, 1, 1, 0, 0)))
    pooled = _pooled(op, planes, Window(*map(tuple.__add__, idle, window.along(axes))))
    return _restored(pooled, op.result.shape, axes)


@rules.on(o.AveragePool)
def average(op: Op[o.AveragePool], x: Value) -> Value | None:
    return _in_pooling_form(op, x, 0) if _is_poolable(x, op.kind.window) else average_pool(op, x)


@rules.on(o.ReduceWindow)
def reduce_window(op: Op[o.ReduceWindow], *operands: Value) -> Value | Sequence[Value] | None:
    count, window, body = len(op.results), op.kind.window, op.regions[0]
    inputs, initials, x, name = operands[:count], operands[count:], operands[0], combiner(body)
    if (along := scan_of(op)) and regions.apply(body, initials * 2) == list(initials):
        # The padding is harmless, as the initial value combined with itself is itself.
        axes = [along[0]] * along[1]
        scanned = scan(body, [emit.reverse(y, axes) for y in inputs], along[0])
        return [emit.reverse(y, axes) for y in regions.apply(body, [*initials, *scanned])]
    if name and initials[0].scalar == name.identity(x.dtype) and _is_poolable(x, window):
        if name is o.Add:
            return emit.op(o.AveragePool(window), x) * product(window.sizes)
        if name is o.Minimum:
            return -_pooled(op, -x, window)
        if name is o.Maximum:
            return _in_pooling_form(op, x, initials[0].scalar)
    axes = window.active_axes
    gathered = [windows_of(y, initial, window, axes) for y, initial in zip(inputs, initials)]
    results = emit.reduce_with(regions.adopted(body), gathered, initials, [2])
    return [_restored(result, op.result.shape, axes) for result in results]


@rules.on(o.SelectAndScatter)
def select_and_scatter(
    op: Op[o.SelectAndScatter], x: Value, source: Value, initial: Value
) -> Value:
    """Walks each window in order to choose an element, never one of the padding."""
    window, size, everything = op.kind.window, x.type.size, range(x.rank)
    keeps, combines = op.regions
    places = windows_of(emit.reshape(emit.iota(size), x.shape), size, window, everything)
    places = emit.reshape(places, places.shape[1:])
    line = emit.reshape(x, [size])

    def step(offset: Value, chosen: Value) -> list[Value]:
        other = emit.take(places, offset, 1)
        pair = [emit.take(line, emit.clamped(place, size - 1)) for place in (chosen, other)]
        stays = other.equals(size) | (~chosen.equals(size) & regions.apply(keeps, pair)[0])
        return [emit.select(stays, chosen, other)]

    nothing = emit.full(places.shape[:1], size, places.dtype)
    (chosen,) = emit.repeat(places.shape[1], step, [nothing])
    spans = map(dilated, window.sizes, window.dilations)
    (result,) = emit.scatter(
        [emit.broadcast(initial, [size])],
        emit.assume(chosen, 0, bounds(size).hi),
        [emit.reshape(source, chosen.shape)],
        regions.adopted(combines),
        unique=all(bounds(stride - span).lo >= 0 for stride, span in zip(window.strides, spans)),
        skips=any(amount != 0 for amount in window.low + window.high),
    )
    return emit.reshape(result, x.shape)
