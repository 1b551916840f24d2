"""Comparing, choosing, and operations on bits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hlo2trt_plan.graph.ops.elementwise import Commutative, Elementwise, Predicate
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
    keyword,
)
from hlo2trt_plan.graph.types import (
    BOOL,
    Array,
    DType,
    bit_width,
    full_range,
)
from hlo2trt_plan.sizes.expressions import (
    Dim,
    at_least,
    choose,
    equal,
)
from hlo2trt_plan.sizes.intervals import FALSE, TRUE, Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op


_COMPARISONS = {
    "LT": np.less,
    "LE": np.less_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "GT": np.greater,
}
_HOLDS_WHEN = {"LT": "<", "LE": "<=", "EQ": "=", "NE": "<>", "GE": ">=", "GT": ">"}


class Compare(Predicate, name="stablehlo.compare"):
    direction: str
    total_order: bool = False

    @property
    def on_floats(self) -> Any:
        return None if self.total_order else _COMPARISONS[self.direction]

    on_integers = on_floats

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | None:
        if self.total_order:
            return None
        if self.direction in ("EQ", "NE"):
            return equal(a, b) if self.direction == "EQ" else 1 - equal(a, b)
        large, small = (a, b) if self.direction[0] == "G" else (b, a)
        return at_least(large, small + (self.direction[1] == "T"))

    def range(self, op: Op, a: Interval, b: Interval) -> Interval:
        gap, wanted = a - b, _HOLDS_WHEN[self.direction]
        possible = {"<": gap.lo < 0, "=": 0 in gap, ">": gap.hi > 0}
        return Interval.around(int(case in wanted) for case, can in possible.items() if can)

    def spelt(self) -> str:
        order = [keyword("compare_type", "comparison_type", "TOTALORDER")] * self.total_order
        direction = keyword("comparison_direction", "comparison_direction", self.direction)
        return ", ".join([direction, *order])


class IsNan(Predicate, name="hlo2trt.is_nan"):
    on_floats = np.isnan

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Printed:
        return out.one("compare", operands * 2, op.result.shape, BOOL, Compare("NE").spelt())


class IsFinite(Predicate, name="stablehlo.is_finite"):
    on_floats = np.isfinite


class Select(Elementwise, name="stablehlo.select"):
    def evaluate(self, op: Op, *operands: Array) -> Array:
        test, if_true, if_false = operands
        return np.where(test, if_true, if_false)

    def formula(self, op: Op, test: Dim, if_true: Dim, if_false: Dim) -> Dim:
        return choose(test, if_true, if_false)

    def range(self, op: Op, test: Interval, if_true: Interval, if_false: Interval) -> Interval:
        return if_true if test == TRUE else if_false if test == FALSE else if_true | if_false


class And(Commutative, name="stablehlo.and"):
    on_integers = np.bitwise_and

    @staticmethod
    def identity(dtype: DType) -> int:
        return -1 if full_range(dtype).lo else full_range(dtype).hi

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | None:
        return a * b if op.result.dtype == BOOL else None

    def range(self, op: Op, a: Interval, b: Interval) -> Interval | None:
        if op.result.dtype == BOOL:
            return a * b
        ceilings = [side.hi for side in (a, b) if side.lo >= 0]
        return Interval(0, min(ceilings)) if ceilings else None


def _within_their_bits(a: Interval, b: Interval, floor: int) -> Interval | None:
    if min(a.lo, b.lo) < 0:
        return None
    return Interval(floor, 2 ** max(a.hi, b.hi).bit_length() - 1)


class Or(Commutative, name="stablehlo.or"):
    on_integers = np.bitwise_or

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | None:
        return a + b - a * b if op.result.dtype == BOOL else None

    def range(self, op: Op, a: Interval, b: Interval) -> Interval | None:
        return _within_their_bits(a, b, max(a.lo, b.lo))


class Xor(Commutative, name="stablehlo.xor"):
    on_integers = np.bitwise_xor

    def formula(self, op: Op, a: Dim, b: Dim) -> Dim | None:
        return a + b - 2 * a * b if op.result.dtype == BOOL else None

    def range(self, op: Op, a: Interval, b: Interval) -> Interval | None:
        return _within_their_bits(a, b, 0)


class Not(Elementwise, name="stablehlo.not"):
    on_integers = np.invert

    def formula(self, op: Op, x: Dim) -> Dim | None:
        return 1 - x if op.result.dtype == BOOL else None

    def range(self, op: Op, x: Interval) -> Interval:
        full = full_range(op.result.dtype)
        all_ones = full.lo + full.hi
        return Interval(all_ones, all_ones) - x


class Shift(Elementwise):
    def range(self, op: Op, x: Interval, count: Interval) -> Interval | None:
        bits = bit_width(op.result.dtype)
        return self.shifted(x, count, bits) if count.within(Interval(0, bits - 1)) else None

    def shifted(self, x: Interval, count: Interval, bits: int) -> Interval | None:
        raise NotImplementedError


class ShiftLeft(Shift, name="stablehlo.shift_left"):
    def shifted(self, x: Interval, count: Interval, bits: int) -> Interval:
        return x.corners(count, int.__lshift__)


class ShiftRight(Shift, name="stablehlo.shift_right_logical"):
    def shifted(self, x: Interval, count: Interval, bits: int) -> Interval:
        if x.lo < 0:
            return Interval(0, (2**bits - 1) >> count.lo)
        return x.corners(count, int.__rshift__)


class ShiftRightSigned(Shift, name="stablehlo.shift_right_arithmetic"):
    def shifted(self, x: Interval, count: Interval, bits: int) -> Interval | None:
        return x.corners(count, int.__rshift__) if x.hi < 2 ** (bits - 1) else None


class BitCount(Elementwise):
    def range(self, op: Op, x: Interval) -> Interval:
        return Interval(0, bit_width(op.result.dtype))


class PopulationCount(BitCount, name="stablehlo.popcnt"): ...


class LeadingZeros(BitCount, name="stablehlo.count_leading_zeros"): ...
