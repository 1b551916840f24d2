"""Writes to a state along one axis, as updates of a cache of [batch, heads, positions, width]."""

from collections.abc import Mapping

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, HALVES, I32
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, product, static
from hlo2trt_plan.sizes.intervals import TRUE


def held(x: Value, layout: o.Layout) -> Value:
    ordered = emit.transpose(x, [axis for axes in layout for axis in axes])
    return emit.reshape(ordered, held_shape(x.shape, layout))


def held_shape(shape: Shape, layout: o.Layout) -> Shape:
    return tuple(product(shape[axis] for axis in axes) for axes in layout)


def declared(x: Value, layout: o.Layout, shape: Shape) -> Value:
    order = [axis for axes in layout for axis in axes]
    return emit.transpose(emit.reshape(x, [shape[axis] for axis in order]), emit.inverse(order))


def updated(
    cache: Value, update: Value, starts: Mapping[int, Value], inside: Value
) -> Value | None:
    """The cache with the update at `starts` where it is `inside`, if that is along a single axis.

    `starts` and `inside` have one element, or one for each index of the first axis.
    """
    partial = [axis for axis, size in enumerate(cache.shape) if size != update.shape[axis]]
    if len(partial) != 1 or partial[0] not in starts or cache.dtype not in (F32, *HALVES):
        return None
    (axis,), others = partial, [each for each in range(cache.rank) if each not in partial]
    batch = others[:1] if axis else []
    fixed = static(cache.shape[len(batch) :])
    if fixed is None or min(bounds(size).lo for size in update.shape) < 1:
        return None
    *heads, width = [[each] for each in others[len(batch) :]] or [[]]
    layout = tuple(map(tuple, (batch, [each for (each,) in heads], [axis], width)))
    table, new = held(cache, layout), held(update, layout)
    last = table.shape[2] - new.shape[2]
    first = emit.reshape(
        emit.convert(emit.clamped(starts[axis], last), I32), [starts[axis].type.size]
    )
    if emit.range_of(inside) != TRUE:  # writing back what is there skips the update
        keep = emit.reshape(inside, (inside.type.size, 1, 1, 1))
        new = emit.select(keep, new, _window(table, first, new.shape))
    result = emit.op(o.CacheUpdate(layout), table, new, emit.broadcast(first, table.shape[:1]))
    return declared(result, layout, cache.shape)


def rows_of(cache: Shape, starts: Value, count: Dim) -> Value:
    """The [batch, heads, count] rows that an update writes, among all the cache's."""
    batch, heads, positions, _ = cache
    dtype = emit.index_type(batch * heads * positions)
    head = emit.iota(batch, dtype, 0, 3) * heads + emit.iota(heads, dtype, 1, 3)
    first = emit.reshape(emit.convert(starts, dtype), (starts.type.size, 1, 1))
    rows = head * positions + first + emit.iota(count, dtype, 2, 3)
    return emit.broadcast(rows, (batch, heads, count))


def _window(cache: Value, starts: Value, shape: Shape) -> Value:
    """As rows of a table: the builder fails to order a gather along the positions."""
    table = emit.reshape(cache, (product(cache.shape[:3]), cache.shape[3]))
    return emit.take(table, rows_of(cache.shape, starts, shape[2]))
