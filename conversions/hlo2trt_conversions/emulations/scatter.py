"""Scatter with skipped rows, duplicates and any body. The layer only stores distinct rows."""

from collections.abc import Sequence

from hlo2trt_conversions.emulations.reductions import scan
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.bodies import replaces
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import I64, is_integer
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, bounds, product

rules = Rules()
_MOST_PAIRS = 2**22


@rules.on(o.Scatter)
def scatter(op: Op[o.Scatter], *operands: Value) -> Sequence[Value] | None:
    count, body, skips = len(op.results), op.regions[0], op.kind.skips
    targets, rows, updates = operands[:count], operands[count], operands[count + 1 :]
    height = targets[0].shape[0]
    if not op.kind.unique:
        if _is_a_tally(op):
            return [targets[0] + _tallied(rows, updates[0], height)]
        return _with_duplicates(targets, rows, updates, body)
    if not replaces(body) or count > 1:
        present = emit.clamped(rows, height - 1) if skips else rows
        combined = regions.apply(body, [*(emit.take(x, present) for x in targets), *updates])
        return [emit.store(x, rows, new, skips=skips) for x, new in zip(targets, combined)]
    if not skips:
        return None
    # Each skipped update lands in a spare row of its own.
    rows = emit.convert(rows, emit.index_type(height + rows.shape[0]))
    spare = emit.select(rows < height, rows, emit.iota(rows.shape[0], rows.dtype) + height)
    stored = emit.store(emit.concatenate([targets[0], updates[0]], 0), spare, updates[0])
    return [emit.narrow(stored, 0, 0, height)]


def _is_a_tally(op: Op) -> bool:
    """Whole numbers, whose sums are exact in any order, into few enough rows to try each."""
    if len(op.results) > 1 or combiner(op.regions[0]) is not o.Add:
        return False
    pairs = bounds(product((op.result.shape[0], *op.operands[-1].shape))).hi
    return is_integer(op.result.dtype) and pairs <= _MOST_PAIRS


def _tallied(rows: Value, updates: Value, height: Dim) -> Value:
    hits = emit.iota(height, I64, 0, 2).equals(emit.convert(rows, I64))
    hits = emit.reshape(hits, hits.shape + (1,) * (updates.rank - 1))
    totals = emit.reduce(o.Add, emit.select(hits, updates, 0), [1])
    return emit.reshape(totals, (height, *updates.shape[1:]))


def _with_duplicates(
    targets: Sequence[Value], rows: Value, updates: Sequence[Value], body: Region
) -> Sequence[Value]:
    """Sorts the updates by row, which keeps those for one row together and in their order."""
    height, (length,) = targets[0].shape[0], rows.shape
    here = emit.iota(length)
    ascending = emit.comparing([rows.dtype, here.dtype], lambda a, b, *_: [a < b])
    rows, order = emit.sort([rows, here], 0, ascending)
    updates = [emit.take(update, order) for update in updates]

    def differs_from_neighbour(step: int) -> Value:
        neighbour = emit.clamped(here + step, length - 1)
        return neighbour.equals(here) | ~emit.take(rows, neighbour).equals(rows)

    def apply(now: Sequence[Value], chosen: Value) -> Sequence[Value]:
        kept = emit.select(chosen, rows, height)
        return emit.scatter(now, kept, updates, regions.adopted(body), unique=True, skips=True)

    if replaces(body):
        return apply(targets, differs_from_neighbour(1))
    starts = emit.select(differs_from_neighbour(-1), here, 0)
    places = here - scan(emit.applying(o.Maximum, here.dtype), [starts], 0)[0]
    if combiner(body):
        updates = list(scan(body, updates, 0, places))
        return apply(targets, differs_from_neighbour(1))

    # The body may not be associative, so each round applies at most one update to a row.
    deepest = emit.reduce(o.Maximum, places, [0])
    return emit.loop(
        lambda round_, *_: round_ <= deepest,
        lambda round_, *now: [round_ + 1, *apply(now, places.equals(round_))],
        [emit.full((), 0, here.dtype), *targets],
    )[1:]
