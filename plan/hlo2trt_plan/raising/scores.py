"""The attention op: two products, and the module's own steps from the scores to the softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import Action
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import HALVES, DType
from hlo2trt_plan.simplify import emit

ARITHMETIC: dict[Action, type[o.Elementwise]] = {
    Action.ADD: o.Add,
    Action.MULTIPLY: o.Multiply,
    Action.DIVIDE: o.Divide,
}
_TESTED = Action.SELECT, Action.CAUSAL


class Step(NamedTuple):
    """Multiplies, divides or adds to the scores, or puts `operand` wherever `test` is false."""

    action: Action
    dtype: DType
    operand: Value
    test: Value | None = None

    @property
    def factor(self) -> float | None:
        """The constant that it scales the scores by, if that is all that it does."""
        if self.action not in (Action.MULTIPLY, Action.DIVIDE) or not self.operand.scalar:
            return None
        number = float(self.operand.scalar)
        return number if self.action is Action.MULTIPLY else 1 / number

    def applied(self, scores: Value) -> Value:
        if self.action is Action.LIMIT:
            return scores
        scores, operand = (emit.convert(x, self.dtype) for x in (scores, self.operand))
        if self.test:
            return emit.select(self.test, scores, operand)
        return emit.elementwise(ARITHMETIC[self.action](), scores, operand)


@dataclass(frozen=True)
class Attention:
    """Operands are [batch, heads, positions, width]. Neighbouring heads may share `k` and `v`."""

    q: Value
    k: Value
    v: Value
    steps: Sequence[Step]
    scores: DType
    """The type of the first product. The second has that of `v`."""
    softmax: DType
    scored_at: Origin
    query_steps: Sequence[Step] = field(default_factory=list)
    """Done to the queries first. The builder wants them after any transposes."""
    as_layer: bool = False
    """Whether the steps are the few that TensorRT's attention layer takes, and it is wanted."""

    @classmethod
    def of(cls, kind: o.Attention, operands: Sequence[Value]) -> Attention:
        q, k, v, *others = operands
        rest = iter(others)
        steps = [
            Step(action, dtype, next(rest), next(rest) if action in _TESTED else None)
            for action, dtype in zip(kind.steps, kind.types)
        ]
        early, late = steps[: kind.on_queries], steps[kind.on_queries :]
        return cls(q, k, v, late, kind.scores, kind.softmax, kind.scored_at, early, kind.as_layer)

    def emit(self) -> Value:
        steps = [*self.query_steps, *self.steps]
        kind = o.Attention(
            steps=tuple(step.action for step in steps),
            types=tuple(step.dtype for step in steps),
            on_queries=len(self.query_steps),
            scores=self.scores,
            softmax=self.softmax,
            scored_at=self.scored_at,
            as_layer=self.as_layer,
        )
        others = [x for step in steps for x in (step.operand, step.test) if x]
        return emit.op(kind, self.q, self.k, self.v, *others)

    def queries(self) -> Value:
        return reduce(lambda q, step: step.applied(q), self.query_steps, self.q)

    def for_each_head(self, x: Value) -> Value:
        """`x` has the heads of the keys."""
        batch, groups, *rest = x.shape
        heads = self.q.shape[1]
        if groups == heads:
            return x
        column = emit.reshape(x, (batch, groups, 1, *rest))
        spread = emit.broadcast(column, (batch, groups, heads // groups, *rest))
        return emit.reshape(spread, (batch, heads, *rest))

    def spelt_out(self) -> Value:
        """With half-precision scores, this is the form that the builder fuses into one kernel."""
        q, k, v = self.queries(), self.k, self.v
        batch, heads, rows, width = q.shape
        if self.scores in HALVES:
            k, v = map(self.for_each_head, (k, v))
        else:  # unfused, the heads that share keys are best read as further rows
            q = emit.reshape(q, (batch, k.shape[1], heads // k.shape[1] * rows, width))
        wide = (emit.convert(x, self.scores) for x in (q, emit.move_axis(k, -1, -2)))
        product = emit.op(o.MatMul(in_attention=True), *wide)
        scores = emit.reshape(product, (batch, heads, rows, k.shape[2]))
        for step in self.steps:
            scores = step.applied(scores)
        weights = emit.op(o.Softmax(3), emit.convert(scores, self.softmax))
        weights = emit.reshape(emit.convert(weights, v.dtype), product.shape)
        mixed = emit.op(o.MatMul(in_attention=True), weights, v)
        return emit.reshape(mixed, (batch, heads, rows, v.shape[3]))
