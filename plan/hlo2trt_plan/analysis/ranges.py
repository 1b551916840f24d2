"""Sound intervals for integer and boolean tensors: each op's own rule, and widening in loops.

A rule gives the mathematical range. If that leaves the type, the op may wrap around, and the
result is anything the type holds.
"""

from collections.abc import Callable, Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import full_range, is_whole
from hlo2trt_plan.sizes.intervals import Interval


class Ranges:
    def __init__(self, outer: "Ranges | None" = None) -> None:
        self._known: dict[Value, Interval] = {}
        self._outer = outer

    def __getitem__(self, value: Value) -> Interval:
        if known := self._known.get(value):
            return known
        return self._outer[value] if self._outer else full_range(value.dtype)

    def __setitem__(self, value: Value, interval: Interval) -> None:
        if interval.lo <= interval.hi and interval.within(full_range(value.dtype)):
            self._known[value] = interval

    def infer(self, op: Op) -> None:
        """Records the ranges of the op's results, from those of its operands."""
        if len(op.results) > 1 or is_whole(op.result.dtype):
            for result, interval in zip(op.results, op.kind.ranges(op, self.__getitem__)):
                if interval:
                    self[result] = interval

    def of_loop(
        self, op: Op, given: Callable[[Value], Value]
    ) -> tuple[list[Interval | None], list[Interval | None]]:
        """The ranges of a while's carried values: wherever they are tested, and inside its body.

        `given` maps the values that the loop reads to those whose ranges are recorded here.
        """
        condition, body = op.regions
        outside = Ranges()
        for value in op.inputs:
            if is_whole(value.dtype):
                outside[value] = self[given(value)]
        start = [outside[value] if is_whole(value.dtype) else None for value in op.operands]

        def step(tested: list[Interval | None]) -> list[Interval | None]:
            inside = outside._through(body, outside._when_true(condition, tested))
            return [first and first | inside[value] for first, value in zip(start, body.results)]

        tested = start
        while (grown := list(map(_widen, tested, step(tested), op.operands))) != tested:
            tested = grown
        tested = step(tested)  # one more step takes back most of what widening gave away
        return tested, _counted(body, start, outside._when_true(condition, tested))

    def _through(self, region: Region, arguments: Sequence[Interval | None]) -> "Ranges":
        inside = Ranges(self)
        for argument, interval in zip(region.arguments, arguments):
            if interval:
                inside[argument] = interval
        for op in region.ops:
            inside.infer(op)
        return inside

    def _when_true(self, condition: Region, tested: list[Interval | None]) -> list[Interval | None]:
        """Narrows the carried values by the comparisons that the condition is a conjunction of."""
        inside, pending = self._through(condition, tested), list(condition.results)
        while pending:
            value = pending.pop()
            if both := value.made_by(o.And):
                pending += both.operands
            elif (test := value.made_by(o.Compare)) and is_whole(test.operands[0].dtype):
                direction = test.kind.direction
                if direction in ("LT", "LE", "GT", "GE"):
                    small, large = test.operands[:: 1 if direction[0] == "L" else -1]
                    gap, below, above = direction[1] == "T", inside[small], inside[large]
                    inside[small] = Interval(below.lo, min(below.hi, above.hi - gap))
                    inside[large] = Interval(max(above.lo, below.lo + gap), above.hi)
        return [known and inside[value] for known, value in zip(tested, condition.arguments)]


def _counted(
    body: Region, start: Sequence[Interval | None], inside: list[Interval | None]
) -> list[Interval | None]:
    """Bounds every counter by the number of steps that any of them can take without wrapping."""
    counters = {}
    for index, (argument, result) in enumerate(zip(body.arguments, body.results)):
        step, first, now = result.made_by(o.Add), start[index], inside[index]
        if step and step.operands[0] is argument and first and now and not argument.rank:
            if (stride := step.operands[1].scalar or 0) > 0:
                counters[index] = (first, now, stride, now.hi + stride in full_range(result.dtype))
    trips = [(now.hi - first.lo) // by for first, now, by, safe in counters.values() if safe]
    for index, (first, now, stride, _) in counters.items() if trips else ():
        reach = first + Interval(0, max(min(trips), 0) * stride)
        if reach.within(full_range(body.arguments[index].dtype)):
            inside[index] = now & reach
    return inside


def _widen(old: Interval | None, new: Interval | None, value: Value) -> Interval | None:
    if not old or not new:
        return None
    full = full_range(value.dtype)
    return Interval(full.lo if new.lo < old.lo else old.lo, full.hi if new.hi > old.hi else old.hi)
