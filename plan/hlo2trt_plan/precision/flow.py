"""What becomes of each value, which decides how much its rounding matters."""

from collections import defaultdict

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F32, HALVES, DType
from hlo2trt_plan.precision.rounding import source_of

COPIES = o.Move, o.Concatenate, o.Pad, o.Gather
_LINEAR = *COPIES, o.Add, o.Subtract, o.Multiply, o.Divide, o.Negate, o.Select
_GENTLE = *COPIES, o.Activation, o.Norm, o.Multiply, o.Divide, o.Negate, o.Abs, o.Tanh, o.Logistic
"""They keep a relative error about as it was."""


class Flow:
    def __init__(self, body: Region) -> None:
        ops = [*body.walk()]
        self.results = {*body.results, *(x for op in ops for r in op.regions for x in r.results)}
        """Of the graph or a region, but for moves."""
        self.angles: set[Value] = set()
        self.logits: set[Value] = set()
        """Like angles, they count by their absolute error, however large they are."""
        self.magnifiers: dict[Value, Op] = {}
        """A later op that may make much of a small relative error."""
        self._ends = defaultdict[Value, set[DType]](set, {x: {x.dtype} for x in self.results})
        for op in reversed(ops):
            self._follow(op)

    def rounded_to(self, x: Value) -> DType | None:
        """The half type that all its readers take the value in."""
        ends = self._ends[x]
        return next(iter(ends)) if len(ends) == 1 and ends <= {*HALVES} else None

    def _follow(self, op: Op) -> None:
        if op.is_a(o.Periodic) or (op.is_a(*_LINEAR) and op.result in self.angles):
            self.angles.update(op.operands)
        if op.is_a(o.Softmax, o.LogSoftmax) or (op.is_a(*_LINEAR) and op.result in self.logits):
            self.logits.update(op.operands)
        if op.is_a(o.Attention):
            self.logits.update(op.operands[3:])
        if op.is_a(o.Move) and op.result in self.results:
            self.results.update(op.operands)
        for x in op.operands:
            if op.is_a(o.Move):
                self._ends[x] |= self._ends[op.result]
            else:
                self._ends[x].add(op.result.dtype if op.is_a(o.Convert) else x.dtype)
            if x.dtype == F32 and (magnifier := self._magnifier(op, x)):
                self.magnifiers[x] = magnifier

    def _magnifier(self, op: Op, x: Value) -> Op | None:
        if op.is_a(o.Product) or (op.is_a(o.Convert) and op.result.dtype in HALVES):
            return None
        terms = [source_of(y)[0] for y in op.operands if y is not x]
        adds_no_digits = op.is_a(o.Add) and all(
            y.dtype in HALVES or y.array is not None for y in terms
        )
        gentle = op.is_a(*_GENTLE) or adds_no_digits
        return self.magnifiers.get(op.result) if gentle else op
