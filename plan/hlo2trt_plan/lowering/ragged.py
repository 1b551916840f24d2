"""`chlo.ragged_dot`: consecutive groups of rows, each with a matrix of its own."""

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I32, I64
from hlo2trt_plan.lowering.contraction import contract, contraction_axes
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, bounds, ceil_divide, maximum, minimum, product

_ROWS_PER_READ = 100
"""About how many rows a GPU multiplies by a matrix in the time that it takes to read it."""
_Axes = list[tuple[int, ...]]


@lowers("chlo.ragged_dot")
def ragged_dot(at: Lowering, op: Written, lhs: Value, rhs: Value, sizes: Value) -> Value:
    numbers = op.attrs["ragged_dot_dimension_numbers"]
    axes, (ragged,) = contraction_axes(numbers), numbers.numbers("lhs_ragged_dimensions")
    batch, summed = axes[0], axes[2]
    if ragged in summed:
        return _over_each_group(at, op, lhs, rhs, sizes, axes, ragged)
    rows = [*batch, *(axis for axis in range(lhs.rank) if axis not in batch + summed)]
    shape = [lhs.shape[axis] for axis in rows]
    groups = _groups(at, sizes, shape, rows.index(ragged))
    if ragged in batch:
        found = contract(at, op, lhs, rhs, *axes)
    else:
        (stacked,) = numbers.numbers("rhs_group_dimensions")
        rhs = at.conform(rhs, replaced(rhs.shape, stacked, sizes.shape[-1]))
        columns = [a for a in range(rhs.rank) if a not in (stacked, *axes[1], *axes[3])]
        count, width = product(shape[: len(batch)]), emit.count_along(rhs, columns)
        x = emit.transpose(lhs, [*rows, *summed])
        x = emit.reshape(x, (count, product(shape[len(batch) :]), emit.count_along(lhs, summed)))
        stack = emit.transpose(rhs, [stacked, *axes[1], *axes[3], *columns])
        stack = at.conform(
            stack,
            [
                sizes.shape[-1],
                *(lhs.shape[a] for a in batch + summed),
                *stack.shape[stack.rank - len(columns) :],
            ],
        )
        stack = emit.reshape(stack, (sizes.shape[-1], count, x.shape[2], width))
        which = emit.reshape(emit.broadcast(groups, shape), x.shape[:2])
        in_tiles = len(rows) == 1 and _tiles_are_cheaper(x.shape[1], sizes.shape[-1])
        found = (
            _in_tiles(at, op, x, stack, which, sizes)
            if in_tiles
            else _with_all(at, op, x, stack, which)
        )
        found = emit.reshape(found, [*shape, *(rhs.shape[axis] for axis in columns)])
    is_grouped = emit.reshape(
        groups < sizes.shape[-1], groups.shape + (1,) * (found.rank - groups.rank)
    )
    return emit.select(is_grouped, found, 0)


def _groups(at: Lowering, sizes: Value, shape: list[Dim], ragged: int) -> Value:
    """The group of each index along one axis of `shape`; past the last group, their number."""
    count = sizes.shape[-1]
    sizes = at.conform(sizes, [*shape[:ragged], count]) if sizes.rank > 1 else sizes
    ends = emit.with_rank(_ends(sizes), ragged + 1)
    ends = emit.reshape(ends, (*ends.shape[:-1], 1, count))
    passed = emit.convert(emit.iota(shape[ragged], I64, ragged, ragged + 2) >= ends, I32)
    found = emit.reduce(o.Add, passed, [ragged + 1])
    return emit.reshape(found, found.shape[:-1] + (1,) * (len(shape) - ragged - 1))


def _ends(sizes: Value) -> Value:
    return emit.op(o.CumulativeSum(sizes.rank - 1, reverse=False), emit.convert(sizes, I64))


def _tiles_are_cheaper(rows: Dim, groups: Dim) -> bool:
    """A tile's matrix is read, copied and read again."""
    most, count = bounds(rows).hi, bounds(groups).hi
    tiled = 3 * min(most, 2 * count) + 2 * most / _ROWS_PER_READ
    return min(bounds(rows).lo, bounds(groups).lo) > 0 and tiled < count * max(
        most / _ROWS_PER_READ, 1
    )


def _with_all(at: Lowering, op: Written, x: Value, stack: Value, which: Value) -> Value:
    """Every row times every matrix, of which it keeps one."""
    (count, rows, _), (groups, *_, width) = x.shape, stack.shape
    stack = emit.pad_axis(stack, 0, 0, 0, maximum(1 - groups, 0))
    every = emit.broadcast(x, (stack.shape[0], *x.shape))
    products = contract(at, op, every, stack, (0, 1), (0, 1), (3,), (2,))
    dtype = emit.index_type(height := product(products.shape[:3]))
    places = emit.convert(emit.clamped(which, stack.shape[0] - 1), dtype) * (count * rows)
    places += emit.reshape(emit.iota(count * rows, dtype), (count, rows))
    return emit.take(emit.reshape(products, (height, width)), places)


def _in_tiles(
    at: Lowering, op: Written, x: Value, stack: Value, which: Value, sizes: Value
) -> Value:
    """Each group is padded to whole tiles, so the work is at most twice that of its rows."""
    (_, rows, depth), (groups, *_, width) = x.shape, stack.shape
    height = ceil_divide(rows, groups)
    tiles = minimum(rows, rows // height + groups)
    ends = emit.minimum(_ends(sizes), rows)
    starts = emit.pad_axis(ends, 0, 0, 1, -1)
    counts = (ends - starts + (height - 1)) / height
    firsts = _ends(counts) - counts

    owners = emit.clamped(_groups(at, counts, [tiles], 0), groups - 1)
    tops = emit.take(starts - firsts * height, owners) + emit.iota(tiles, I64) * height
    taken = emit.clamped(emit.reshape(tops, (tiles, 1)) + emit.iota(height, I64), rows - 1)
    lhs = emit.take(emit.reshape(x, (rows, depth)), taken)
    rhs = emit.take(emit.reshape(stack, (groups, depth, width)), owners)
    products = contract(at, op, lhs, rhs, (0,), (0,), (2,), (1,))
    places = emit.take(firsts * height - starts, emit.clamped(which, groups - 1)) + emit.iota(
        rows, I64
    )
    table = emit.reshape(products, (tiles * height, width))
    return emit.take(table, emit.clamped(places, tiles * height - 1))


def _over_each_group(
    at: Lowering, op: Written, lhs: Value, rhs: Value, sizes: Value, axes: _Axes, ragged: int
) -> Value:
    """The summed axis is the ragged one, and each group gives a product."""
    count, shared = sizes.shape[-1], [[*axes[side], *axes[2 + side]] for side in (0, 1)]
    groups = _groups(at, sizes, [lhs.shape[a] for a in shared[0]], shared[0].index(ragged))
    belongs = emit.iota(count, I32, 0, groups.rank + 1).equals(groups)

    def for_each_group(x: Value, first: list[int]) -> Value:
        x = emit.transpose(x, [*first, *(axis for axis in range(x.rank) if axis not in first)])
        x = at.conform(x, [*(lhs.shape[axis] for axis in shared[0]), *x.shape[len(first) :]])
        return emit.select(
            emit.reshape(belongs, belongs.shape + (1,) * (x.rank - len(first))), x, 0
        )

    batch, summed = range(len(axes[0]) + 1), range(len(axes[0]) + 1, len(shared[0]) + 1)
    lhs, rhs = map(for_each_group, (lhs, rhs), shared)
    return contract(at, op, lhs, rhs, batch, batch, summed, summed)
