"""What the analyses know about each value of one graph."""

from plan.analysis import elements
from plan.analysis.expressions import bounds
from plan.analysis.intervals import Interval
from plan.analysis.ranges import Ranges
from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import Array, is_whole


class Facts:
    def __init__(self) -> None:
        self.ranges = Ranges()
        self._elements: dict[Value, Array | None] = {}

    def elements(self, value: Value) -> Array | None:
        """An expression for each element of a small tensor, if all of them have one."""
        if value not in self._elements:
            if not value.op or value.op.name not in (n.CONSTANT, n.SIZES):
                return None
            self._elements[value] = self._of_leaf(value.op) if elements.is_small(value) else None
        return self._elements[value]

    def set_elements(self, value: Value, found: Array) -> None:
        self._elements[value] = found
        if is_whole(value.dtype):
            spans = [bounds(item) for item in found.flat]
            hull = Interval(min(s.lo for s in spans), max(s.hi for s in spans))
            self.ranges[value] = hull & self.ranges[value]

    def infer(self, op: Op) -> None:
        self.ranges.infer(op)
        if elements.follows(op) and elements.is_small(op.result):
            operands = [self.elements(operand) for operand in op.operands]
            known = [operand for operand in operands if operand is not None]
            if len(known) == len(operands) and (found := elements.evaluate(op, known)) is not None:
                self.set_elements(op.result, found)

    @staticmethod
    def _of_leaf(op: Op) -> Array | None:
        if op.name == n.CONSTANT:
            return elements.of_constant(op.attrs["value"])
        return elements.as_elements(op.attrs["values"], op.result.shape)
