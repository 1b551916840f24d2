"""Stable sort and top-k. TensorRT's top-k orders ties as it likes, so it gets keys with none."""

from collections.abc import Sequence

from hlo2trt_conversions.emulations.floats import ordered_bits
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import I32, I64, bit_width, is_float
from hlo2trt_plan.lowering.reduction import largest_by_sorting
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, bounds

rules = Rules()
LARGEST_K = 3840


def _picked(x: Value, indices: Value) -> Value:
    """NumPy's take_along_axis, on the last."""
    rows, length = emit.count_along(x, range(x.rank - 1)), x.shape[-1]
    dtype = emit.index_type(x.type.size)
    starts = emit.reshape(emit.iota(rows, dtype) * length, (*x.shape[:-1], 1))
    return emit.take(emit.reshape(x, [x.type.size]), emit.convert(indices, dtype) + starts)


def _as_number(key: Value) -> Value | None:
    """An i64 in the same order, if there is room beside it for a position."""
    if is_float(key.dtype):
        return emit.convert(ordered_bits(key), I64)
    fits = bit_width(key.dtype) <= 32 or emit.range_of(key).magnitude <= 2**32
    return emit.convert(key, I64) if fits else None


def _places_of_largest(key: Value, k: Dim) -> Value:
    length = key.shape[-1]
    distinct = key * length - emit.iota(length, I64)
    return emit.top_k(distinct, k, exact=False)[1]


@rules.on(o.TopK)
def top_k(op: Op[o.TopK], x: Value) -> Sequence[Value] | None:
    k = op.result.shape[-1]
    if bounds(k).hi > LARGEST_K or bounds(k).lo < 1:
        return largest_by_sorting(x, k, smallest=op.kind.smallest)
    if not op.kind.exact and (is_float(x.dtype) or x.dtype in (I32, I64)):
        return None
    if bounds(x.shape[-1]).hi >= 2**30 or not (key := _as_number(x)):
        return largest_by_sorting(x, k, smallest=op.kind.smallest)
    places = _places_of_largest(-key if op.kind.smallest else key, k)
    return [_picked(x, places), places]


@rules.on(o.Sort)
def sort(op: Op[o.Sort], *operands: Value) -> list[Value]:
    axis, comes_first = op.kind.axis, op.regions[0]
    rows = [emit.move_axis(x, axis, -1) for x in operands]
    span = bounds(rows[0].shape[-1])
    key = _descending_key(comes_first, rows) if 1 <= span.lo <= span.hi <= LARGEST_K else None
    places = _places_of_largest(key, key.shape[-1]) if key else _bitonic(comes_first, rows)
    return [emit.move_axis(_picked(x, places), -1, axis) for x in rows]


def _sides(region: Region) -> dict[Value, set[int]]:
    """For each value, the arguments that it depends on."""
    sides = {argument: {index} for index, argument in enumerate(region.arguments)}
    for op in region.ops:
        sides[op.result] = set().union(*(sides.get(x, set()) for x in op.operands))
    return sides


def _descending_key(comes_first: Region, rows: Sequence[Value]) -> Value | None:
    """The key, if the comparator is `f(a) < f(b)` or `f(a) > f(b)`."""
    test, sides = comes_first.results[0].made_by(o.Compare), _sides(comes_first)
    if not test or test.kind.direction not in ("LT", "GT"):
        return None
    parities = [{index % 2 for index in sides.get(x, ())} for x in test.operands]
    if parities not in ([{0}, {1}], [{1}, {0}]):
        return None
    keys = Region(comes_first.arguments, comes_first.ops[:-1], test.operands)
    key, other = regions.apply(keys, [x for x in rows for _ in range(2)])
    if key is not other:
        return None
    if is_float(key.dtype) and not test.kind.total_order:
        key = emit.select(key.equals(0), 0, key)
    ascends = (test.kind.direction == "LT") == (parities[0] == {0})
    number = _as_number(key)
    return -number if number and ascends else number


def _bitonic(comes_first: Region, rows: Sequence[Value]) -> Value:
    """The places in sorted order, from a network whose every comparator points the same way.

    That lets a partner past the end count as larger than all, so any length works unpadded.
    """
    length, last = rows[0].shape[-1], rows[0].rank - 1
    levels = range(max(bounds(length).hi - 1, 0).bit_length())
    stages = [(2**step, step == level) for level in levels for step in range(level, -1, -1)]
    used = {index // 2 for index in _sides(comes_first).get(comes_first.results[0], ())}
    here = emit.iota(length, I32)

    def stage(index: Value, places: Value, *keys: Value) -> list[Value]:
        distance, mirrored = (emit.look_up(column, index, I32) for column in zip(*stages))
        offset = emit.modulo(here, distance * 2)
        across = here + emit.select(offset < distance, distance, -distance)
        partner = emit.select(mirrored.equals(1), here + (distance - offset) * 2 - 1, across)
        partner = emit.assume(
            emit.select(partner < length, partner, here), 0, bounds(length).hi - 1
        )
        low, high = (
            [emit.take(x, side, last) for x in (places, *keys)]
            for side in (emit.minimum(here, partner), emit.maximum(here, partner))
        )

        def precedes(a: list[Value], b: list[Value]) -> Value:
            pairs = dict(zip(sorted(used), zip(a[1:], b[1:])))
            arguments = [y for i, x in enumerate(rows) for y in pairs.get(i, (x, x))]
            return regions.apply(comes_first, arguments)[0]

        swaps = precedes(high, low) | (~precedes(low, high) & (high[0] < low[0]))
        takes_low = swaps.equals(partner < here)
        return [emit.select(takes_low, *pair) for pair in zip(low, high)]

    start = [emit.broadcast(here, rows[0].shape), *(rows[index] for index in sorted(used))]
    return emit.assume(
        emit.repeat(len(stages), stage, start, unroll=1)[0], 0, bounds(length).hi - 1
    )
