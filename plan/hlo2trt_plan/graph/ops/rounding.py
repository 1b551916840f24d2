"""Rounding, and changes of type."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from hlo2trt_plan.graph.ops.arithmetic import Ratio, truncated_quotient
from hlo2trt_plan.graph.ops.elementwise import Elementwise
from hlo2trt_plan.graph.types import (
    BOOL,
    F32,
    F64,
    Array,
    DType,
    bit_width,
    full_range,
    is_float,
    is_integer,
    is_whole,
)
from hlo2trt_plan.sizes.expressions import (
    Dim,
    ceil_divide,
    equal,
)
from hlo2trt_plan.sizes.intervals import BOOLEAN, FALSE, TRUE, Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Value


class Floor(Elementwise, name="stablehlo.floor"):
    on_floats = np.floor

    def formula(self, op: Op, x: Dim | Ratio) -> Dim:
        return x.dividend // x.divisor if isinstance(x, Ratio) else x


class Ceil(Elementwise, name="stablehlo.ceil"):
    on_floats = np.ceil

    def formula(self, op: Op, x: Dim | Ratio) -> Dim:
        return ceil_divide(x.dividend, x.divisor) if isinstance(x, Ratio) else x


class Round(Elementwise, name="stablehlo.round_nearest_even"):
    on_floats = np.rint


class RoundAway(Elementwise, name="stablehlo.round_nearest_afz"): ...


class ReducePrecision(Elementwise, name="stablehlo.reduce_precision"):
    exponent_bits: int
    mantissa_bits: int

    def spelt(self) -> str:
        return ", ".join(f"{name} = {bits} : i32" for name, bits in vars(self).items())


class Retyping(Elementwise):
    dtype: DType = field(repr=False)

    def dtype_of(self, operand: Value) -> DType:
        return self.dtype


class Convert(Retyping, name="stablehlo.convert"):
    """As in XLA, a float becomes an integer by saturating, and NaN becomes 0."""

    fits: bool = False
    """Whether the floats are known to be within the integer type."""

    def evaluate(self, op: Op, *operands: Array) -> Array | None:
        (array,), dtype = operands, self.dtype
        if "c" in (dtype.kind, array.dtype.kind):
            return None
        if dtype == BOOL:
            return np.asarray(array.astype(F64) != 0)
        if is_float(array.dtype) and is_integer(dtype):
            span, wide = full_range(dtype), array.astype(F64)
            if dtype.itemsize == 8 and not (np.abs(wide) < 2**63).all():
                return None
            array = np.clip(np.nan_to_num(np.trunc(wide)), span.lo, span.hi).astype(np.int64)
        elif array.dtype.isbuiltin != 1:
            array = array.astype(np.int64 if is_whole(array.dtype) else F32)
        return array.astype(dtype)

    def formula(self, op: Op, x: Dim | Ratio) -> Dim | Ratio | None:
        if self.dtype == BOOL:
            return None if isinstance(x, Ratio) else 1 - equal(x)
        if isinstance(x, Ratio) and is_whole(self.dtype):
            return truncated_quotient(x.dividend, x.divisor)
        return x

    def range(self, op: Op, x: Interval) -> Interval:
        if self.dtype != BOOL:
            return x
        return FALSE if x == FALSE else BOOLEAN if 0 in x else TRUE


class Bitcast(Retyping, name="stablehlo.bitcast_convert"):
    """Between types of one width."""

    def evaluate(self, op: Op, *operands: Array) -> Array | None:
        is_plain = bit_width(self.dtype) >= 8 and "c" not in (
            self.dtype.kind,
            operands[0].dtype.kind,
        )
        return operands[0].view(self.dtype) if is_plain else None
