"""Arithmetic. Integers wrap and divide by truncation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo2trt_plan.graph.ops.elementwise import Commutative, Elementwise
from hlo2trt_plan.graph.types import (
    BOOL,
    Array,
    DType,
    full_range,
    is_whole,
)
from hlo2trt_plan.sizes.expressions import (
    Dim,
    at_least,
    bounds,
    choose,
    maximum,
    minimum,
)
from hlo2trt_plan.sizes.intervals import FALSE, Interval, truncating_divide

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Value


@dataclass(frozen=True)
class Ratio:
    """A float quotient of sizes, of use only once it is rounded. The divisor is positive."""

    dividend: Dim
    divisor: Dim


def truncated_quotient(a: Dim, b: Dim) -> Dim | None:
    if 0 in bounds(b):
        return None
    if bounds(b).hi < 0:
        a, b = -a, -b
    return choose(at_least(a), a // b, -(-a // b))


class Add(Commutative, name="stablehlo.add"):
    on_floats = on_integers = np.add

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim:
        return a + b - a * b if op.result.dtype == BOOL else a + b

    def range(self, op: Op, a: Interval, b: Interval) -> Interval:
        return a + b


class Subtract(Elementwise, name="stablehlo.subtract"):
    on_floats = np.subtract

    def on_integers(self, a: Array, b: Array) -> Any:
        return a ^ b if a.dtype == BOOL else a - b

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | None:
        return None if op.result.dtype == BOOL else a - b

    def range(self, op: Op, a: Interval, b: Interval) -> Interval:
        return a - b


class Multiply(Commutative, name="stablehlo.multiply"):
    on_floats = on_integers = np.multiply

    @staticmethod
    def identity(dtype: DType) -> int:
        return 1

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim:
        return a * b

    def range(self, op: Op, a: Interval, b: Interval) -> Interval:
        return a * b


class Remainder(Elementwise, name="stablehlo.remainder"):
    """It has the dividend's sign. As in XLA, the integer `x % 0` is `x`."""

    on_floats = np.fmod

    def on_integers(self, a: Array, b: Array) -> Array:
        return np.where(b == 0, a, np.fmod(a, np.where((b == 0) | (b == -1), 1, b)))

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | None:
        quotient = truncated_quotient(a, b)
        return None if quotient is None else a - quotient * b

    def range(self, op: Op, dividend: Interval, divisor: Interval) -> Interval:
        toward_zero = dividend | FALSE
        if 0 in divisor:
            return toward_zero
        return toward_zero & Interval(1 - divisor.magnitude, divisor.magnitude - 1)


class Divide(Elementwise, name="stablehlo.divide"):
    """As in XLA, the integer `x / 0` has all bits set."""

    guarded: bool = False
    """Whether the operands are known to be ones that TensorRT can divide."""

    on_floats = np.divide

    def on_integers(self, a: Array, b: Array) -> Array:
        quotient = (a - Remainder().on_integers(a, b)) // np.where(b == 0, 1, b)
        return np.where(b == 0, np.array(-1).astype(a.dtype), quotient)

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | Ratio | None:
        if is_whole(op.result.dtype) or 0 in bounds(b):
            return truncated_quotient(a, b)
        if bounds(b).hi < 0:
            a, b = -a, -b
        return a // b if a % b == 0 else Ratio(a, b)

    def range(self, op: Op, dividend: Interval, divisor: Interval) -> Interval | None:
        return None if 0 in divisor else dividend.divided(divisor, truncating_divide)


class FloorDivide(Elementwise, name="hlo2trt.floor_divide"):
    """Of integers, by a positive divisor. Only emulations emit it."""

    on_integers = np.floor_divide

    def range(self, op: Op, dividend: Interval, divisor: Interval) -> Interval:
        return dividend.divided(divisor, int.__floordiv__)


class Power(Elementwise, name="stablehlo.power"):
    guarded: bool = False
    """Whether the cases that TensorRT promises nothing for are dealt with elsewhere."""

    on_floats = np.power


class Maximum(Commutative, name="stablehlo.maximum"):
    on_floats = on_integers = np.maximum

    @staticmethod
    def identity(dtype: DType) -> Any:
        return full_range(dtype).lo if is_whole(dtype) else -np.inf

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim:
        return maximum(a, b)

    def range(self, op: Op, a: Interval, b: Interval) -> Interval:
        return a.corners(b, max)


class Minimum(Commutative, name="stablehlo.minimum"):
    on_floats = on_integers = np.minimum

    @staticmethod
    def identity(dtype: DType) -> Any:
        return full_range(dtype).hi if is_whole(dtype) else np.inf

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim:
        return minimum(a, b)

    def range(self, op: Op, a: Interval, b: Interval) -> Interval:
        return a.corners(b, min)


class Negate(Elementwise, name="stablehlo.negate"):
    on_floats = np.negative

    def on_integers(self, x: Array) -> Array:
        return x if x.dtype == BOOL else -x

    def formula(self, op: Op, x: Dim) -> Dim | None:
        return None if op.result.dtype == BOOL else -x

    def range(self, op: Op, x: Interval) -> Interval:
        return -x


class OfComplex(Elementwise):
    """It gives a real number for a complex one."""

    def dtype_of(self, operand: Value) -> DType:
        return np.finfo(operand.dtype).dtype if operand.dtype.kind == "c" else operand.dtype


class Abs(OfComplex, name="stablehlo.abs"):
    on_floats = on_integers = np.abs

    def formula(self, op: Op, x: Dim) -> Dim:
        return maximum(x, -x)

    def range(self, op: Op, x: Interval) -> Interval:
        return abs(x)


class Real(OfComplex, name="stablehlo.real"): ...


class Imag(OfComplex, name="stablehlo.imag"): ...


class Complex(Elementwise, name="stablehlo.complex"):
    def dtype_of(self, operand: Value) -> DType:
        return np.result_type(operand.dtype, np.complex64)


class Sign(Elementwise, name="stablehlo.sign"):
    def formula(self, op: Op, x: Dim) -> Dim:
        return at_least(x, 1) - at_least(-1, x)

    def range(self, op: Op, x: Interval) -> Interval:
        return Interval((x.lo > 0) - (x.lo < 0), (x.hi > 0) - (x.hi < 0))
