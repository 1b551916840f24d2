"""Ops with no operands."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from hlo2trt_plan.graph.ops.kind import Kind
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
)
from hlo2trt_plan.graph.types import (
    Array,
    DType,
    TensorType,
)
from hlo2trt_plan.sizes.expressions import (
    Dim,
    Shape,
    bounds,
    static,
)
from hlo2trt_plan.sizes.intervals import Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op


_LARGEST_CONSTANT_READ = 2**22


class Constant(Kind, name="stablehlo.constant"):
    """A splat is one element, broadcast."""

    array: Array
    weight: str | None = None
    """The name of the resource or argument that it came from."""

    def result_type(self) -> TensorType:
        return TensorType(self.array.shape, self.array.dtype)

    def range(self, op: Op) -> Interval | None:
        if 0 < self.array.size <= _LARGEST_CONSTANT_READ:
            return Interval(int(self.array.min()), int(self.array.max()))
        return None

    def spell(self, out: Writer, op: Op) -> Printed:
        return out.constant(self.array)


class Weight(Kind, name="hlo2trt.weight"):
    """A constant that may be swapped for another, so no rewrite sees its values."""

    key: str
    array: Array = field(repr=False, compare=False)

    def result_type(self) -> TensorType:
        return TensorType(self.array.shape, self.array.dtype)

    def spell(self, out: Writer, op: Op) -> Printed:
        return out.constant(self.array)


class Sizes(Kind, name="hlo2trt.sizes"):
    """A small tensor with a formula for each element."""

    values: Shape
    shape: Shape = field(repr=False)
    dtype: DType = field(repr=False)

    def result_type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def range(self, op: Op) -> Interval:
        return Interval.hull(map(bounds, self.values))

    def spell(self, out: Writer, op: Op) -> Printed:
        x = out.shaped("reshape", out.sizes(self.values), self.shape)
        return out.one("convert", [x], self.shape, self.dtype)


class Iota(Kind, name="stablehlo.iota"):
    """Of rank 1."""

    count: Dim = field(repr=False)
    dtype: DType = field(repr=False)

    def result_type(self) -> TensorType:
        return TensorType((self.count,), self.dtype)

    def evaluate(self, op: Op) -> Array | None:
        return np.arange(self.count, dtype=self.dtype) if isinstance(self.count, int) else None

    def range(self, op: Op) -> Interval:
        return Interval(0, bounds(self.count).hi - 1)

    def spell(self, out: Writer, op: Op) -> Printed:
        shape, attrs = op.result.shape, "iota_dimension = 0 : i64"
        if static(shape):
            return out.one("iota", [], shape, self.dtype, attrs)
        return out.one("dynamic_iota", [out.sizes(shape)], shape, self.dtype, attrs)
