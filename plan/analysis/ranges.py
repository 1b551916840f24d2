"""Sound intervals for integer and boolean tensors: one rule for each op, widening in loops.

A rule gives the mathematical range. If that leaves the type, the op may wrap around, and the
result is anything the type holds.
"""

from collections.abc import Callable, Sequence

from plan.analysis.expressions import bounds, product
from plan.analysis.intervals import BOOLEAN, Interval, truncating_divide
from plan.graph import names as n
from plan.graph.bodies import combiner
from plan.graph.ssa import Op, Region, Value
from plan.graph.types import BOOL, bit_width, full_range, is_whole

Rule = Callable[..., Interval | None]
_RULES: dict[str, Rule] = {}
_LARGEST_CONSTANT_READ = 2**22
TRUE, FALSE = Interval(1, 1), Interval(0, 0)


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
        if op.name == n.CASE:
            for index, result in enumerate(op.results):
                if is_whole(result.dtype):
                    self[result] = _hull([self[r.results[index]] for r in op.regions])
        elif op.name in (n.SORT, n.TOP_K):
            for operand, result in zip(op.operands, op.results):
                if is_whole(result.dtype):
                    self[result] = self[operand]
            if op.name == n.TOP_K:
                self[op.results[1]] = Interval(0, bounds(op.operands[0].shape[-1]).hi - 1)
        elif (rule := _RULES.get(op.name)) and len(op.results) == 1 and is_whole(op.result.dtype):
            if op.name == n.ARGMAX:
                self[op.result] = rule(op) or full_range(op.result.dtype)
            elif all(is_whole(operand.dtype) for operand in op.operands):
                found = rule(op, *(self[operand] for operand in op.operands))
                self[op.result] = found or full_range(op.result.dtype)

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
            if both := value.made_by(n.AND):
                pending += both.operands
            elif (test := value.made_by(n.COMPARE)) and is_whole(test.operands[0].dtype):
                direction = test.attrs["direction"]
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
        step, first, now = result.made_by(n.ADD), start[index], inside[index]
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


def _hull(intervals: Sequence[Interval]) -> Interval:
    return Interval(min(i.lo for i in intervals), max(i.hi for i in intervals))


def _ranges(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


_RULES.update(
    {
        n.ADD: lambda op, a, b: a + b,
        n.SUBTRACT: lambda op, a, b: a - b,
        n.MULTIPLY: lambda op, a, b: a * b,
        n.NEGATE: lambda op, a: -a,
        n.ABS: lambda op, a: abs(a),
        n.MAXIMUM: lambda op, a, b: a.corners(b, max),
        n.MINIMUM: lambda op, a, b: a.corners(b, min),
        n.SIGN: lambda op, a: Interval((a.lo > 0) - (a.lo < 0), (a.hi > 0) - (a.hi < 0)),
        n.SELECT: lambda op, test, a, b: a if test == TRUE else b if test == FALSE else a | b,
        n.CONCATENATE: lambda op, *parts: _hull(parts),
        n.PAD: lambda op, operand, filler: operand | filler,
        n.IOTA: lambda op: Interval(0, bounds(op.result.shape[0]).hi - 1),
        n.SIZES: lambda op: _hull([bounds(size) for size in op.attrs["values"]]),
        n.ARGMAX: lambda op: Interval(0, bounds(op.operands[0].shape[op.attrs["axis"]]).hi - 1),
        **dict.fromkeys([*n.MOVES, n.GATHER], lambda op, operand, *indices: operand),
        **dict.fromkeys([n.POPCNT, n.CLZ], lambda op, a: Interval(0, bit_width(op.result.dtype))),
    }
)


@_ranges(n.CONSTANT)
def _constant(op: Op) -> Interval | None:
    array = op.attrs["value"]
    if 0 < array.size <= _LARGEST_CONSTANT_READ:
        return Interval(int(array.min()), int(array.max()))
    return None


@_ranges(n.CONVERT)
def _convert(op: Op, operand: Interval) -> Interval:
    if op.result.dtype != BOOL:
        return operand
    return FALSE if operand == FALSE else BOOLEAN if 0 in operand else TRUE


@_ranges(n.COMPARE)
def _compare(op: Op, lhs: Interval, rhs: Interval) -> Interval:
    gap = lhs - rhs
    possible = {"L": gap.lo < 0, "E": 0 in gap, "G": gap.hi > 0}
    holds = {"LT": "L", "LE": "LE", "EQ": "E", "NE": "LG", "GE": "GE", "GT": "G"}
    wanted = holds[op.attrs["direction"]]
    return Interval.around(int(case in wanted) for case, can in possible.items() if can)


@_ranges(n.DIVIDE)
def _divide(op: Op, dividend: Interval, divisor: Interval) -> Interval | None:
    return None if 0 in divisor else dividend.divided(divisor, truncating_divide)


@_ranges(n.FLOOR_DIVIDE)
def _floor_divide(op: Op, dividend: Interval, divisor: Interval) -> Interval:
    return dividend.divided(divisor, int.__floordiv__)


@_ranges(n.REMAINDER)
def _remainder(op: Op, dividend: Interval, divisor: Interval) -> Interval:
    toward_zero = dividend | FALSE
    if 0 in divisor:  # x % 0 is x
        return toward_zero
    return toward_zero & Interval(1 - divisor.magnitude, divisor.magnitude - 1)


@_ranges(n.NOT)
def _not(op: Op, operand: Interval) -> Interval:
    full = full_range(op.result.dtype)
    all_ones = full.lo + full.hi
    return Interval(all_ones, all_ones) - operand


@_ranges(n.AND)
def _and(op: Op, lhs: Interval, rhs: Interval) -> Interval | None:
    if op.result.dtype == BOOL:
        return lhs * rhs
    ceilings = [side.hi for side in (lhs, rhs) if side.lo >= 0]
    return Interval(0, min(ceilings)) if ceilings else None


@_ranges(n.OR, n.XOR)
def _or(op: Op, lhs: Interval, rhs: Interval) -> Interval | None:
    if min(lhs.lo, rhs.lo) < 0:
        return None
    floor = max(lhs.lo, rhs.lo) if op.name == n.OR else 0
    return Interval(floor, 2 ** max(lhs.hi, rhs.hi).bit_length() - 1)


@_ranges(n.SHIFT_LEFT, n.SHIFT_RIGHT, n.SHIFT_RIGHT_SIGNED)
def _shift(op: Op, operand: Interval, count: Interval) -> Interval | None:
    bits = bit_width(op.result.dtype)
    if not count.within(Interval(0, bits - 1)):
        return None
    if op.name == n.SHIFT_LEFT:
        return operand.corners(count, int.__lshift__)
    if op.name == n.SHIFT_RIGHT and operand.lo < 0:
        return Interval(0, (2**bits - 1) >> count.lo)
    if op.name == n.SHIFT_RIGHT_SIGNED and operand.hi >= 2 ** (bits - 1):
        return None
    return operand.corners(count, int.__rshift__)


@_ranges(n.REDUCE)
def _reduce(op: Op, operand: Interval, initial: Interval) -> Interval | None:
    count = bounds(product(op.operands[0].shape[axis] for axis in op.attrs["axes"]))
    name = combiner(op.regions[0])
    if name == n.ADD:
        return operand * count + initial
    if name in (n.MAXIMUM, n.MINIMUM):
        extreme = operand.corners(initial, max if name == n.MAXIMUM else min)
        return extreme if count.lo > 0 else extreme | initial
    return None


@_ranges(n.REDUCE_WINDOW)
def _window_sum(op: Op, operand: Interval, initial: Interval) -> Interval | None:
    if combiner(op.regions[0]) != n.ADD:
        return None
    return operand * Interval(0, bounds(product(op.attrs["sizes"])).hi) + initial


@_ranges(n.CUMULATIVE_SUM)
def _cumulative_sum(op: Op, operand: Interval) -> Interval:
    return operand * Interval(1, max(1, bounds(op.result.shape[op.attrs["axis"]]).hi))
