"""Branches without a conditional: all of them run, and one's results are selected.

That is safe, as no converted op can fault, and a loop in a branch that is not taken makes no step.
"""

from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import BOOL
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import Rebuild
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()


@rules.on(o.Case)
def by_selection(op: Op, index: Value) -> Sequence[Value]:
    inliner = _Inliner()
    inliner.values.update(active.get().stand_ins)
    return inliner.op(op)


class _Inliner(Rebuild):
    def __init__(self) -> None:
        super().__init__()
        self._taken = emit.full((), True, BOOL)

    def op(self, op: Op) -> Sequence[Value]:
        if op.is_a(o.Case):
            return self._selected(self.values[op.operands[0]], op.regions)
        if not op.is_a(o.While):
            return super().op(op)
        (condition, body), taken = op.regions, self._taken
        return emit.loop(
            lambda *state: self.inline(condition, state)[0] & taken,
            lambda *state: self.inline(body, state),
            [self.values[operand] for operand in op.operands],
        )

    def _selected(self, index: Value, branches: Sequence[Region]) -> Sequence[Value]:
        outer, results = self._taken, list[Value]()
        for position, branch in enumerate(branches):
            chosen = (
                (index if position else ~index) if index.dtype == BOOL else index.equals(position)
            )
            self._taken = outer & chosen
            found = self.inline(branch, [])
            results = [emit.select(chosen, *pair) for pair in zip(found, results)] or found
        self._taken = outer
        return results
