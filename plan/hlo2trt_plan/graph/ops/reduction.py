"""Reductions, windows and sorting. A reduction's operands are its inputs, then initial values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo2trt_plan.graph.ops.arithmetic import Add, Maximum, Minimum, Multiply
from hlo2trt_plan.graph.ops.elementwise import combiner
from hlo2trt_plan.graph.ops.kind import Kind
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
    arrays,
    padding,
    padding_operand,
)
from hlo2trt_plan.graph.shapes import reduced
from hlo2trt_plan.graph.types import (
    F16,
    I32,
    Array,
    TensorType,
    is_integer,
    is_whole,
)
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.sizes.expressions import (
    Dim,
    Shape,
    bounds,
    product,
    static,
)
from hlo2trt_plan.sizes.intervals import Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Region, Value


class OverAxes(Kind):
    axes: tuple[int, ...]


class AlongAxis(Kind):
    axis: int


class Windowed(Kind):
    """With no dilation of its input."""

    window: Window


class Reduce(OverAxes, name="stablehlo.reduce"):
    """The reduced axes stay, with size 1."""

    any_nan: bool = False
    """Whether an extreme may make of NaN what it likes."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        inputs = operands[: len(operands) // 2]
        return [TensorType(reduced(x.shape, self.axes), x.dtype) for x in inputs]

    def evaluate(self, op: Op, x: Array, initial: Array) -> Array | None:
        kind = combiner(op.regions[0])
        if not kind or x.dtype.kind not in "biuf" or x.dtype == F16:
            return None
        options = {"keepdims": True, "initial": initial[()], "dtype": x.dtype}
        return np.asarray(kind.on_integers.reduce(x, self.axes, **options))

    def formula(self, op: Op, x: Array, initial: Array) -> Any:
        kind = combiner(op.regions[0])
        if not kind or kind not in (Add, Multiply) or not is_integer(op.result.dtype):
            return None
        return kind.on_integers.reduce(x, self.axes, keepdims=True, initial=initial.item())

    def range(self, op: Op, x: Interval, initial: Interval) -> Interval | None:
        count = bounds(product(op.operands[0].shape[axis] for axis in self.axes))
        kind = combiner(op.regions[0])
        if kind is Add:
            return x * count + initial
        if kind in (Maximum, Minimum):
            extreme = x.corners(initial, max if kind is Maximum else min)
            return extreme if count.lo > 0 else extreme | initial
        return None

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        kept = op.result.shape
        shape = tuple(size for axis, size in enumerate(kept) if axis not in self.axes)
        types = [TensorType(shape, result.dtype) for result in op.results]
        results = out.op("reduce", operands, types, arrays(dimensions=self.axes), op.regions)
        return [out.shaped("reshape", result, kept) for result in results]


def _spelt_window(window: Window, **more: Shape) -> str:
    steps = arrays(window_dimensions=window.sizes, window_strides=window.strides, **more)
    return f"{steps}, {padding(window)}"


class ReduceWindow(Windowed, name="stablehlo.reduce_window"):
    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        inputs = operands[: len(operands) // 2]
        return [TensorType(self.window.positions(x.shape), x.dtype) for x in inputs]

    def range(self, op: Op, x: Interval, initial: Interval) -> Interval | None:
        """Each element of the padding adds the initial value once more."""
        if combiner(op.regions[0]) is not Add:
            return None
        return (x | initial) * Interval(0, bounds(product(self.window.sizes)).hi) + initial

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        window = self.window
        if static(size for column in window for size in column) is not None:
            return out.as_is(op, operands, _spelt_window(window, window_dilations=window.dilations))
        ones = (1,) * len(window.sizes)
        given = [*map(out.sizes, (window.sizes, window.strides, ones, window.dilations))]
        attrs = (
            'call_target_name = "stablehlo.dynamic_reduce_window", '
            f"called_computations = [{out.private_function(op.regions[0])}]"
        )
        types = [result.type for result in op.results]
        return out.op(
            "custom_call", [*operands, *given, padding_operand(out, window)], types, attrs
        )


class SelectAndScatter(Windowed, name="stablehlo.select_and_scatter"):
    def result_type(self, x: Value, source: Value, initial: Value) -> TensorType:
        return TensorType(x.shape, source.dtype)

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        return out.as_is(op, operands, _spelt_window(self.window))


class Sort(AlongAxis, name="stablehlo.sort"):
    """Stable."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return [x.type for x in operands]

    def ranges(self, op: Op, of: Callable[[Value], Interval]) -> Sequence[Interval | None]:
        return [of(x) if is_whole(x.dtype) else None for x in op.operands]

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        return out.as_is(op, operands, f"dimension = {self.axis} : i64, is_stable = true")


class TopK(Kind, name="chlo.top_k"):
    """Along the last axis."""

    k: Dim = field(repr=False)
    exact: bool = True
    """Otherwise ties and NaN come in any order."""
    smallest: bool = False
    """Only if it is exact."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        (x,) = operands
        return [TensorType((*x.shape[:-1], self.k), dtype) for dtype in (x.dtype, I32)]

    def ranges(self, op: Op, of: Callable[[Value], Interval]) -> Sequence[Interval | None]:
        (x,) = op.operands
        return of(x) if is_whole(x.dtype) else None, Interval(0, bounds(x.shape[-1]).hi - 1)
