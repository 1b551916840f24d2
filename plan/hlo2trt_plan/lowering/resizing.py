"""Tensors whose size a loop or a branch decides. They cross it padded, beside their sizes."""

import itertools
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass

from hlo2trt_plan.analysis.bounds import value_bounds_flag
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import I64, TensorType, is_integer
from hlo2trt_plan.lowering.lowering import Lowering
from hlo2trt_plan.lowering.padding.extents import resized
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, maximum, symbols
from hlo2trt_plan.sizes.intervals import FALSE, Interval

Place = tuple[int, int]
"""One of several tensors, and an axis of it."""
Step = Callable[..., Sequence[Value]]
_LONGEST = 2**20
_TRIED_IN_TURN = 128


@dataclass(frozen=True)
class Box:
    """The places that vary, in groups that have one size, and each group's bounds."""

    groups: Sequence[Sequence[Place]]
    spans: Sequence[Interval]

    @property
    def is_too_long(self) -> bool:
        return any(span.hi >= _LONGEST for span in self.spans)

    def shapes(self, values: Sequence[Value], sizes: Sequence[Dim]) -> list[Shape]:
        new = {place: size for group, size in zip(self.groups, sizes) for place in group}
        return [
            tuple(new.get((index, axis), size) for axis, size in enumerate(x.shape))
            for index, x in enumerate(values)
        ]

    def sizes(self, values: Sequence[Value]) -> list[Dim]:
        return [values[index].shape[axis] for (index, axis), *_ in self.groups]

    def packed(self, values: Sequence[Value]) -> list[Value]:
        """The sizes, then the padded tensors."""
        shapes = self.shapes(values, [span.hi for span in self.spans])
        sizes = [emit.full((), size, I64) for size in self.sizes(values)]
        return [*sizes, *map(resized, values, shapes)]

    def unpacked(self, at: Lowering, packed: Sequence[Value]) -> list[Value]:
        sizes = [*map(at.measurements.variable, packed, self.spans)]
        values = packed[len(sizes) :]
        return [
            x if shape == x.shape else emit.strided(x, (0,) * x.rank, shape, (1,) * x.rank)
            for x, shape in zip(values, self.shapes(values, sizes))
        ]


def changes(at: Lowering, old: Dim, new: Dim) -> bool:
    """Other sizes that differ are taken to be equal in a way that the module does not say."""
    return 0 not in bounds(new - old) or at.measurements.is_computed(new - old)


def branch(
    at: Lowering,
    index: Value,
    branches: Sequence[Region],
    choices: Mapping[Place, Shape],
    outer: Container[str],
) -> list[Value]:
    """`choices` has each branch's sizes, and `outer` the measured ones from before them."""
    groups: dict[Shape, list[Place]] = {}
    for place, sizes in choices.items():
        names = (symbol.text for symbol in symbols(sizes))
        if len({*sizes}) > 1 or any(x in at.measurements.sources and x not in outer for x in names):
            groups.setdefault(sizes, []).append(place)
    box = Box(
        [*groups.values()], [Interval(0, max(1, *(bounds(x).hi for x in key))) for key in groups]
    )

    def packed(body: Region) -> Region:
        return active.get().region([], lambda: box.packed(at.inline(body, [])))

    return box.unpacked(at, emit.with_regions(o.Case(), [index], *map(packed, branches)))


def loop(
    at: Lowering, test: Callable[..., Value], step: Step, start: Sequence[Value]
) -> list[Value]:
    box = _box(at, test, step, start)

    def advance(*packed: Value) -> list[Value]:
        following = box.packed(step(*box.unpacked(at, packed)))
        return [at.conform(new, old.shape) for new, old in zip(following, packed)]

    ended = emit.loop(lambda *packed: test(*box.unpacked(at, packed)), advance, box.packed(start))
    return box.unpacked(at, ended)


def _box(at: Lowering, test: Callable[..., Value], step: Step, start: Sequence[Value]) -> Box:
    """Bounds that one trip cannot leave, or else what the most trips can add."""
    groups = _groups(at, step, start)
    firsts = [bounds(size) for size in Box(groups, []).sizes(start)]
    box = Box(groups, [Interval(0, max(span.hi, 1)) for span in firsts])
    if all(
        bounds(new).hi <= span.hi
        for new, span in zip(box.sizes(_trial(at, step, start, box)[0].results), box.spans)
    ):
        return box
    body, before = _trial(at, step, start, Box(groups, [Interval(0, _LONGEST)] * len(groups)))
    after = box.sizes(body.results)
    gains = [new - old for new, old in zip(after, before)]
    trips, spans = _most_trips(at, test, start, body, box, gains), []
    for first, new, gain in zip(firsts, map(bounds, after), map(bounds, gains)):
        most = min(max(first.hi, new.hi), first.hi + max(gain.hi, 0) * trips)
        spans.append(Interval(first.lo if gain.lo >= 0 else 0, max(most, 1)))
    found = Box(groups, spans)
    if found.is_too_long and trips <= _TRIED_IN_TURN:
        found = _followed(at, step, start, box, trips)
    if found.is_too_long:
        condition = active.get().region([x.type for x in start], lambda *state: [test(*state)])
        names = at.measurements.lacking(condition.captures)
        flags = " ".join(map(value_bounds_flag, names))
        advice = f"Give value_bounds for {' and '.join(names)}, to limit its trips, as {flags}"
        raise at.refuse(
            f"a value that it carries grows, and nothing keeps its length below {_LONGEST}. "
            + (advice if names else "Count the trips up to a constant, or to an integer input")
        )
    return found


def _followed(at: Lowering, step: Step, start: Sequence[Value], box: Box, trips: int) -> Box:
    """Widened a trip at a time, for sizes whose gain depends on themselves."""
    for _ in range(trips):
        if box.is_too_long:
            break
        after = map(bounds, box.sizes(_trial(at, step, start, box)[0].results))
        box = Box(box.groups, [Interval(0, max(x.hi, y.hi)) for x, y in zip(box.spans, after)])
    return box


def _groups(at: Lowering, step: Step, start: Sequence[Value]) -> list[list[Place]]:
    """Places share a size if they start alike, and are alike again after a trip."""
    groups: list[list[Place]] = []
    while True:
        body, _ = _trial(at, step, start, Box(groups, [Interval(0, _LONGEST)] * len(groups)))
        known = {place: number for number, group in enumerate(groups) for place in group}
        found: dict[Hashable, list[Place]] = {}
        for index, (old, new) in enumerate(zip(start, body.results)):
            for axis, (first, then) in enumerate(zip(old.shape, new.shape)):
                if (index, axis) in known or changes(at, first, then):
                    found.setdefault((known.get((index, axis)), first, then), []).append(
                        (index, axis)
                    )
        if [*found.values()] == groups:
            return groups
        groups = [*found.values()]


def _trial(at: Lowering, step: Step, start: Sequence[Value], box: Box) -> tuple[Region, list[Dim]]:
    """A trip from any sizes within the box, which are given too. It leaves no requirement."""
    sizes = [at.measurements.variable(Value(TensorType((), I64)), span) for span in box.spans]
    types = [TensorType(shape, x.dtype) for shape, x in zip(box.shapes(start, sizes), start)]
    requirements = dict(at.equalities.requirements)
    body = active.get().region(types, step)
    at.equalities.requirements = requirements
    return body, sizes


def _most_trips(
    at: Lowering,
    test: Callable[..., Value],
    start: Sequence[Value],
    body: Region,
    box: Box,
    gains: Sequence[Dim],
) -> int:
    """A trip at which the test surely fails, by the counters and the sizes that grow evenly."""
    strides = [*map(_stride, body.arguments, body.results)]

    def has_ended(trips: int) -> bool:
        sizes = [
            unknown if at.measurements.is_computed(gain) else maximum(first + gain * trips, 0)
            for first, gain, unknown in zip(box.sizes(start), gains, box.sizes(body.arguments))
        ]

        def tested(*unknown: Value) -> list[Value]:
            now = [
                emit.convert(emit.convert(x, I64) + stride * trips, x.dtype) if stride else other
                for x, stride, other in zip(start, strides, unknown)
            ]
            return [test(*now)]

        types = [TensorType(shape, x.dtype) for shape, x in zip(box.shapes(start, sizes), start)]
        return emit.range_of(active.get().region(types, tested).results[0]) == FALSE

    requirements = dict(at.equalities.requirements)
    tried = itertools.chain(range(_TRIED_IN_TURN), (2**n for n in range(7, _LONGEST.bit_length())))
    high = next(filter(has_ended, tried), _LONGEST)
    low = high // 2 if _TRIED_IN_TURN < high < _LONGEST else high
    while high - low > 1:
        low, high = (low, middle) if has_ended(middle := (low + high) // 2) else (middle, high)
    at.equalities.requirements = requirements
    return high


def _stride(argument: Value, result: Value) -> int:
    """What each trip adds to a counter; 0 for anything else."""
    step = result.made_by(o.Add, o.Subtract)
    if not step or step.operands[0] is not argument or not is_integer(argument.dtype):
        return 0
    stride = step.operands[1].scalar or 0
    return (stride if step.is_a(o.Add) else -stride) if abs(stride) < _LONGEST else 0
