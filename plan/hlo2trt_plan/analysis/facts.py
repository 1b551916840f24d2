"""What the analyses know about each value of one graph."""

from hlo2trt_plan.analysis import elements
from hlo2trt_plan.analysis.ranges import Ranges
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import Array, is_whole
from hlo2trt_plan.sizes.expressions import bounds
from hlo2trt_plan.sizes.intervals import Interval


class Facts:
    def __init__(self) -> None:
        self.ranges = Ranges()
        self._elements: dict[Value, Array | None] = {}

    def elements(self, value: Value) -> Array | None:
        """An expression for each element of a small tensor, if all of them have one."""
        if value not in self._elements:
            if not value.made_by(o.Constant, o.Sizes):
                return None
            self._elements[value] = _of_leaf(value) if elements.is_small(value) else None
        return self._elements[value]

    def set_elements(self, value: Value, found: Array) -> None:
        self._elements[value] = found
        if is_whole(value.dtype):
            self.ranges[value] = Interval.hull(map(bounds, found.flat)) & self.ranges[value]

    def infer(self, op: Op) -> None:
        self.ranges.infer(op)
        if elements.follows(op) and elements.is_small(op.result):
            operands = [self.elements(operand) for operand in op.operands]
            known = [operand for operand in operands if operand is not None]
            if len(known) == len(operands) and (found := elements.evaluate(op, known)) is not None:
                self.set_elements(op.result, found)


def _of_leaf(value: Value) -> Array | None:
    if listed := value.made_by(o.Sizes):
        return elements.as_elements(listed.kind.values, value.shape)
    return None if value.array is None else elements.of_constant(value.array)
