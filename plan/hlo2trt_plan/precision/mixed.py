"""The pass that puts half precision to use: in products, and on request between them."""

from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes

from hlo2trt.options import Options
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BF16, F16, F32, HALVES, DType, is_whole
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.precision.flow import COPIES, Flow
from hlo2trt_plan.precision.keeping import Keeping
from hlo2trt_plan.precision.products import Products
from hlo2trt_plan.precision.rounding import Rounding, storage, stored_array
from hlo2trt_plan.simplify import emit, transposes
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.rules import Rules

_TYPES = {"fp16": F16, "bf16": BF16}
_SATURATING = (o.Tanh, o.Logistic, o.Erf, o.Clip)
_IN_HALF = (
    *(o.Add, o.Subtract, o.Multiply, o.Negate, o.Abs, o.Maximum, o.Minimum, o.Select),
    *(o.AveragePool, o.Resize, o.Activation, *_SATURATING, *COPIES),
)
_NORMALISING = o.Norm, o.Softmax
"""Computed in f32, and their results are small whatever their operands."""
_GROWING = (
    *(o.Divide, o.Power, o.Exp, o.ExpMinusOne, o.Rsqrt, o.Tan, o.Cosh),
    *(o.Reduce, o.ReduceWindow, o.CumulativeSum, o.While),
)


def uses_half(graph: Graph, options: Options) -> bool:
    values = (x for op in graph.body.walk() for x in op.operands)
    return options.precision in _TYPES or any(x.dtype in HALVES for x in values)


def in_half(graph: Graph, options: Options, keeping: Keeping, limits: Limits) -> Graph:
    half, body = _TYPES.get(options.precision), graph.body
    unused = {
        (Origin(), f"keep_fp32 names {entry}, which is no op or line of the planned module."): None
        for entry in keeping.unused(body.walk())
    }
    mixed = _Mixed(graph, half, keeping, between_products=options.activations == "half")
    graph = mixed.graph(graph, Rules(BASIC, transposes.rules), limits)
    return replace(graph, notes=unused | graph.notes)


class _Mixed(Rebuild):
    """An f32 value may have a half-precision one in its place, which readers widen."""

    def __init__(
        self, graph: Graph, half: DType | None, keeping: Keeping, *, between_products: bool
    ) -> None:
        super().__init__()
        self._half, self._keeping, self._between_products = half, keeping, between_products
        self._flow, self._rounding = Flow(graph.body), Rounding()
        self._products = Products(half, self._flow, keeping, self._rounding)
        self._wide: set[Value] = set()
        """What may not fit half precision, and so keeps what is computed from it in f32."""
        self._matrices = {
            storage(array)
            for op in graph.body.walk()
            if op.is_a(o.MatMul) and not keeping.reason(op)
            for x in op.operands
            if (array := stored_array(x)) is not None
        }

    def read(self, old: Value) -> Value:
        return emit.convert(self.values[old], old.dtype)

    def op(self, op: Op) -> Sequence[Value]:
        active.get().origin, found = op.origin, None
        if op.is_a(o.Product):
            found = self._products.convert(op, [*map(self.read, op.operands)])
        elif self._half and [x.dtype for x in op.results] == [F32] and op.operands:
            found = self._table(op, self._half)
            if not found and self._between_products:
                found = self._activation(op, self._half)
        if found:
            keeps_half = self._between_products and found.dtype == self._half
            return [found if keeps_half else emit.convert(found, op.result.dtype)]
        if self._between_products and self._may_not_fit(op):
            self._wide.update(op.results)
        return super().op(op)

    def _table(self, op: Op, half: DType) -> Value | None:
        """An embedding. With `precision` alone, only one that a product's rounded weights share."""
        table = op.operands[0]
        if not op.is_a(o.Gather) or (array := stored_array(table)) is None or self._needs_f32(op):
            return None
        is_large = self._between_products and array.size > emit.SMALL
        if not (is_large or storage(array) in self._matrices):
            return None
        if self._keeping.reason(op) or not self._rounding.fits(half, table):
            return None
        active.get().depart(f"The table is rounded to {half}, as the options ask.")
        rounded = self._rounding.to(half, self.values[table])
        return emit.op(op.kind, rounded, self.read(op.operands[1]))

    def _activation(self, op: Op, half: DType) -> Value | None:
        floats = [x for x in op.operands if x.dtype == F32]
        follows_half = any(self.values[x].dtype == half for x in floats)
        if op.is_a(o.Move) and follows_half:
            return emit.op(op.kind, self.values[floats[0]])
        if not follows_half or self._needs_f32(op) or op.result in self._flow.results:
            return None
        if not op.is_a(*_NORMALISING) and (not _runs_in_half(op) or self._has_wide_operand(op)):
            return None
        if reason := self._keeping.reason(op):
            active.get().note(f"{op.origin.op} stays f32: {reason}.")
            return None
        active.get().departures[Origin(), f"Values stay in {half}, as the options ask."] = None
        if op.is_a(*_NORMALISING):
            return emit.convert(super().op(op)[0], half)
        operands = [
            self._rounding.to(half, self.values[x]) if x in floats else self.read(x)
            for x in op.operands
        ]
        regions = [emit.applying(kind, half) for kind in map(combiner, op.regions) if kind]
        return emit.with_regions(op.kind, operands, *regions)[0]

    def _needs_f32(self, op: Op) -> bool:
        return op.result in self._flow.angles or op.result in self._flow.logits

    def _has_wide_operand(self, op: Op) -> bool:
        assert self._half
        return any(
            x in self._wide or not self._rounding.fits(self._half, x)
            for x in op.operands
            if x.dtype == F32
        )

    def _may_not_fit(self, op: Op) -> bool:
        """Of an op that is left in f32."""
        assert self._half
        if op.is_a(*_NORMALISING, *_SATURATING, o.Sine, o.Cosine):
            return False
        if op.is_a(o.Product) or self._keeping.reason(op):
            return True
        if op.is_a(o.Convert, o.Sizes, o.Iota):
            source = self.values[op.operands[0]] if op.operands else None
            if source and is_whole(source.dtype):
                exact = 2 ** (ml_dtypes.finfo(self._half).nmant + 1)
                return bool(emit.range_of(source).magnitude > exact)
            return not source or source.dtype not in (self._half, F16)
        grows = (op.is_a(*_GROWING) or op.is_a(o.Multiply)) and not _runs_in_half(op)
        return grows or self._has_wide_operand(op)


def _runs_in_half(op: Op) -> bool:
    """Whether the op rounds once, and to a result of about its operands' size."""
    if op.is_a(o.Reduce, o.ReduceWindow):
        return combiner(op.regions[0]) in (o.Maximum, o.Minimum)
    if op.is_a(o.Divide):
        return op.operands[1].array is not None
    is_square = op.is_a(o.Multiply) and op.operands[0] is op.operands[1]
    return op.is_a(*_IN_HALF) and not is_square
