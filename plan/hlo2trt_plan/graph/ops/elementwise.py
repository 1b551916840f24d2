"""The families of ops that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from hlo2trt_plan.graph.ops.kind import Kind
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
    spread,
)
from hlo2trt_plan.graph.shapes import common_shape
from hlo2trt_plan.graph.types import (
    BOOL,
    F32,
    F64,
    Array,
    DType,
    TensorType,
    bit_width,
    is_float,
    is_whole,
)

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Region, Value


class Elementwise(Kind):
    """Operands have the result's rank, and broadcast along their axes of size 1."""

    on_floats: ClassVar[Any] = None
    on_integers: ClassVar[Any] = None
    """NumPy functions that compute it. Booleans count as integers."""

    def result_type(self, *operands: Value) -> TensorType:
        shape, dtype = common_shape([x.shape for x in operands]), self.dtype_of(operands[-1])
        first = operands[0]
        return (
            first.type
            if shape is first.shape and dtype is first.dtype
            else TensorType(shape, dtype)
        )

    def dtype_of(self, operand: Value) -> DType:
        return operand.dtype

    def evaluate(self, op: Op, *operands: Array) -> Array | None:
        source = operands[-1].dtype
        if is_float(source):
            function = self.on_floats
            operands = tuple(x.astype(F64 if source == F64 else F32, copy=False) for x in operands)
        else:
            function = self.on_integers if is_whole(source) and bit_width(source) >= 8 else None
        if function is None:
            return None
        return np.asarray(function(*operands)).astype(op.result.dtype, copy=False)

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Printed | Sequence[Printed]:
        return out.as_is(op, [spread(out, x, op.result.shape) for x in operands], self.spelt())

    def spelt(self) -> str:
        """Its attributes in StableHLO."""
        return ""


class Predicate(Elementwise):
    def dtype_of(self, operand: Value) -> DType:
        return BOOL


class Commutative(Elementwise):
    """Associative too, so it can combine the elements of a reduction."""

    @staticmethod
    def identity(dtype: DType) -> Any:
        """The number that it leaves others unchanged by."""
        return 0


Combiner: TypeAlias = type[Commutative]


def combiner(region: Region) -> Combiner | None:
    """The commutative op on its two arguments that the region consists of."""
    op = region.results[0].made_by(Commutative)
    if op and len(region.results) == 1 and set(op.operands) == set(region.arguments):
        return type(op.kind)
    return None
