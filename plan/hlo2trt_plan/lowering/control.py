"""Loops and branches."""

from collections.abc import Sequence
from functools import reduce

from ml_dtypes import iinfo

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import BOOL, UNKNOWN, TensorType, is_integer
from hlo2trt_plan.lowering import resizing
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Dim, Shape, choose, equal, maximum, symbols
from hlo2trt_plan.sizes.intervals import FALSE, TRUE, Interval

_MOST_LAYERS, _MOST_UNROLLED_OPS = 128, 100_000
_MOST_RESIZING_OPS = 5_000
"""Unrolled, a loop whose carry changes size needs no padding."""


class _ResizedError(Exception):
    """A trip changes the size of a carried value."""


@lowers("while")
def while_(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    """Values that the body hands on unchanged are captured instead, so they stay known."""
    condition, body = op.regions
    carried = [i for i, result in enumerate(body.results) if result is not body.arguments[i]]

    def with_invariants(state: Sequence[Value]) -> list[Value]:
        now = dict(zip(carried, state))
        return [now.get(index, operand) for index, operand in enumerate(operands)]

    def resizing_step(*state: Value) -> list[Value]:
        results = at.inline(body, with_invariants(state))
        return [results[index] for index in carried]

    def step(*state: Value) -> list[Value]:
        pairs = [*zip(state, resizing_step(*state))]
        if any(resizing.changes(at, *x) for old, new in pairs for x in zip(old.shape, new.shape)):
            raise _ResizedError
        return [at.conform(new, old.shape) for old, new in pairs]

    def test(*state: Value) -> Value:
        return at.inline(condition, with_invariants(state))[0]

    def is_known(answer: Interval, state: Sequence[Value]) -> bool:
        return emit.range_of(test(*state)) == answer

    def unrolled(most: int, step: resizing.Step = step) -> Sequence[Value] | None:
        """Guesses the trips as if each known integer counted them, then proves the guess."""
        guesses = (t for t in range(1, most + 1) if is_known(FALSE, _counted(start, t)))
        state: Sequence[Value] = start
        for _ in range(next(guesses, 0)):
            if not is_known(TRUE, state):
                return None
            state = step(*state)
        return state if is_known(FALSE, state) else None

    start = [operands[index] for index in carried]
    if not carried or is_known(FALSE, start):
        return operands
    before = at.op_count
    try:
        if once := unrolled(1):
            return with_invariants(once)
        before, results = at.op_count, emit.loop(test, step, start)
    except _ResizedError:
        most = min(_MOST_LAYERS, _MOST_RESIZING_OPS // (at.op_count - before))
        found = unrolled(most, resizing_step) or resizing.loop(at, test, resizing_step, start)
        return with_invariants(found)
    if (loop := results[0].made_by(o.While)) and _runs_stacked_layers(loop.regions[1]):
        room = min(_MOST_UNROLLED_OPS, (active.get().limits.ops - at.op_count) // 2)
        results = unrolled(min(_MOST_LAYERS, room // (at.op_count - before))) or results
    return with_invariants(results)


def _counted(state: Sequence[Value], trips: int) -> list[Value]:
    return [
        x + trips
        if is_integer(x.dtype) and x.scalar is not None and x.scalar + trips <= iinfo(x.dtype).max
        else x
        for x in state
    ]


def _runs_stacked_layers(body: Region) -> bool:
    """Whether each trip multiplies its state by one matrix of a stack, which it would copy."""
    fixed, by_trip = {*body.captures}, set[Value]()
    for argument, result in zip(body.arguments, body.results):
        if (total := result.made_by(o.Add, o.Subtract)) and {*total.operands} - fixed == {argument}:
            by_trip.add(argument)
    for op in body.ops:
        changing = {*op.inputs} - fixed
        if not changing:
            fixed.update(op.results)
        elif not op.is_a(o.Product):
            by_trip.update(op.results if changing <= by_trip else ())
        elif len(changing & by_trip) == len(changing - by_trip) == 1:
            return True
    return False


@lowers("chlo.scan")
def scan(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    """Its body takes a slice of each input and the carries, and gives slices and the carries."""
    axis, count = op.attrs["dimension"], op.attrs["operandSegmentSizes"][0]
    inputs, start, backward = operands[:count], operands[count:], op.attrs.get("is_reverse", False)
    length = (
        inputs[0].shape[axis] if inputs else op.attrs.get("scan_dim_size", op.result.shape[axis])
    )
    if length == UNKNOWN:
        raise at.refuse("it has a dynamic length that nothing gives")
    inputs = tuple(at.conform(x, replaced(x.shape, axis, length)) for x in inputs)
    types = [TensorType(replaced(x.shape, axis), x.dtype) for x in inputs] + [x.type for x in start]
    body = active.get().region(types, lambda *now: at.inline(op.regions[0], now))
    if (count, len(start)) == (1, 1) and _is_running_sum(body):
        (x,), first = inputs, emit.reshape(start[0], replaced(inputs[0].shape, axis, 1))
        sums = emit.op(o.CumulativeSum(axis, backward), x) + first
        return [sums, emit.reshape(emit.reduce(o.Add, x, [axis]) + first, start[0].shape)]

    slices = body.results[: len(body.results) - len(start)]
    stacks = [emit.full((length, *x.shape), 0, x.dtype) for x in slices]

    def step(trip: Value, *now: Value) -> list[Value]:
        index, carries = -trip + (length - 1) if backward else trip, now[len(stacks) :]
        results = at.inline(op.regions[0], [*(emit.take(x, index, axis) for x in inputs), *carries])
        row = emit.reshape(index, [1])
        stored = [
            emit.store(x, row, emit.with_rank(y, x.rank))
            for x, y in zip(now, results[: len(stacks)])
        ]
        return [*stored, *(at.conform(y, x.shape) for x, y in zip(carries, results[len(stacks) :]))]

    found = emit.repeat(length, step, [*stacks, *start])
    return [*(emit.move_axis(x, 0, axis) for x in found[: len(stacks)]), *found[len(stacks) :]]


def _is_running_sum(body: Region) -> bool:
    total = body.results[0].made_by(o.Add)
    is_kept = [*body.results] == [body.results[0]] * 2
    return is_kept and total is not None and {*total.operands} == {*body.arguments}


@lowers("if")
def if_(at: Lowering, op: Written, test: Value) -> Sequence[Value]:
    return _branch(at, test, op.regions[::-1])


@lowers("case")
def case(at: Lowering, op: Written, index: Value) -> Sequence[Value]:
    last = len(op.regions) - 1
    if (flag := index.made_by(o.Convert)) and flag.operands[0].dtype == BOOL and last == 1:
        return _branch(at, flag.operands[0], op.regions)
    index = emit.assume(emit.select(index < 0, last, emit.minimum(index, last)), 0, last)
    return _branch(at, index, op.regions)


def _branch(at: Lowering, index: Value, branches: Sequence[Region]) -> Sequence[Value]:
    """`index` is in range; it may be a boolean."""
    if emit.range_of(index).is_single:
        return at.inline(branches[emit.range_of(index).lo], [])
    builder = active.get()

    def lowered(branch: Region, shapes: Sequence[Shape] = ()) -> Region:
        def body() -> Sequence[Value]:
            results = at.inline(branch, [])
            return [*map(_padded, results, shapes)] if shapes else results

        return builder.region([], body)

    outer = {*at.measurements.sources}
    regions = [lowered(branch) for branch in branches]
    choices = [[*zip(*(x.shape for x in each))] for each in zip(*(r.results for r in regions))]
    places = {(i, a): sizes for i, axes in enumerate(choices) for a, sizes in enumerate(axes)}
    used = {symbol.text for sizes in places.values() for symbol in symbols(sizes)}
    if used & (at.measurements.sources.keys() - outer):  # a branch computes a size of its result
        return resizing.branch(at, index, branches, places, outer)
    largest = [tuple(reduce(maximum, sizes) for sizes in axes) for axes in choices]
    differ = any(len(set(sizes)) > 1 for axes in choices for sizes in axes)
    if differ:  # every branch gives the largest shape, which is cut down afterwards
        regions = [lowered(branch, largest) for branch in branches]
    results = builder.emit(o.Case(), [index], regions)
    if not differ:
        return results
    (taken,) = at.sizes(index)
    return [
        emit.strided(x, (0,) * x.rank, [_chosen(taken, sizes) for sizes in axes], (1,) * x.rank)
        for x, axes in zip(results, choices)
    ]


def _padded(x: Value, shape: Shape) -> Value:
    return emit.pad(x, 0, (0,) * x.rank, [full - size for full, size in zip(shape, x.shape)])


def _chosen(index: Dim, sizes: Shape) -> Dim:
    size = sizes[0]
    for position, other in enumerate(sizes[1:], 1):
        size = choose(equal(index, position), other, size)
    return size
