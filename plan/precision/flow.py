"""What becomes of each value, which decides how much its rounding matters."""

from collections import defaultdict

from plan.graph import names as n
from plan.graph.ssa import Op, Region, Value
from plan.graph.types import F32, HALVES, DType
from plan.precision.rounding import source_of

PRODUCTS = {n.MATMUL, n.CONVOLUTION, n.BIASED_CONVOLUTION, n.ATTENTION}
PERIODIC = {"stablehlo.sine", "stablehlo.cosine", "stablehlo.tan"}
COPIES = n.MOVES | {n.CONCATENATE, n.PAD, n.GATHER}
_LINEAR = COPIES | {n.ADD, n.SUBTRACT, n.MULTIPLY, n.DIVIDE, n.NEGATE, n.SELECT}
_GENTLE = COPIES | n.ACTIVATIONS | {n.MULTIPLY, n.DIVIDE, n.NEGATE, n.ABS, n.TANH, n.LOGISTIC}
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
        if op.name in PERIODIC or (op.name in _LINEAR and op.result in self.angles):
            self.angles.update(op.operands)
        if op.name in (n.SOFTMAX, n.LOG_SOFTMAX) or (
            op.name in _LINEAR and op.result in self.logits
        ):
            self.logits.update(op.operands)
        if op.name == n.ATTENTION:
            self.logits.update(op.operands[3:])
        if op.name in n.MOVES and op.result in self.results:
            self.results.update(op.operands)
        for x in op.operands:
            if op.name in n.MOVES:
                self._ends[x] |= self._ends[op.result]
            else:
                self._ends[x].add(op.result.dtype if op.name == n.CONVERT else x.dtype)
            if x.dtype == F32 and (magnifier := self._magnifier(op, x)):
                self.magnifiers[x] = magnifier

    def _magnifier(self, op: Op, x: Value) -> Op | None:
        if op.name in PRODUCTS or (op.name == n.CONVERT and op.result.dtype in HALVES):
            return None
        terms = [source_of(y)[0] for y in op.operands if y is not x]
        adds_no_digits = op.name == n.ADD and all(
            y.dtype in HALVES or y.array is not None for y in terms
        )
        gentle = op.name in _GENTLE | {n.RMS_NORM, n.LAYER_NORM} or adds_no_digits
        return self.magnifiers.get(op.result) if gentle else op
