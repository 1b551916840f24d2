"""Ops that move elements. Sizes may be expressions, so a static op and its dynamic twin are one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from hlo2trt_plan.graph.ops.kind import Kind
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
    arrays,
    spread,
)
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.types import (
    Array,
    TensorType,
)
from hlo2trt_plan.sizes.expressions import (
    Shape,
    maximum,
    static,
    summed,
)
from hlo2trt_plan.sizes.intervals import Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Region, Value


class Move(Kind):
    """Each element of the result is an element of the one operand."""

    def formula(self, op: Op, x: Array) -> Array | None:
        return self.evaluate(op, x)

    def range(self, op: Op, x: Interval) -> Interval:
        return x


class Shaped(Kind):
    shape: Shape = field(repr=False)

    def result_type(self, x: Value, *others: Value) -> TensorType:
        return TensorType(self.shape, x.dtype)


class Reshape(Move, Shaped, name="stablehlo.reshape"):
    def evaluate(self, op: Op, x: Array) -> Array:
        return x.reshape(static(self.shape) or ())

    def spell(self, out: Writer, op: Op, x: Printed) -> Printed:
        return out.shaped("reshape", x, self.shape)


class Broadcast(Move, Shaped, name="stablehlo.broadcast_in_dim"):
    """To the same rank. An axis whose size is an expression may be 1 at run time, or full."""

    def evaluate(self, op: Op, x: Array) -> Array:
        return np.broadcast_to(x, static(self.shape) or ())

    def spell(self, out: Writer, op: Op, x: Printed) -> Printed:
        return spread(out, x, self.shape)


class Transpose(Move, name="stablehlo.transpose"):
    permutation: tuple[int, ...]

    def result_type(self, x: Value) -> TensorType:
        return TensorType(tuple(x.shape[axis] for axis in self.permutation), x.dtype)

    def evaluate(self, op: Op, x: Array) -> Array:
        return x.transpose(self.permutation)

    def spell(self, out: Writer, op: Op, x: Printed) -> Sequence[Printed]:
        return out.as_is(op, [x], arrays(permutation=self.permutation))


class Reverse(Move, name="stablehlo.reverse"):
    axes: tuple[int, ...]

    def evaluate(self, op: Op, x: Array) -> Array:
        return np.flip(x, self.axes)

    def spell(self, out: Writer, op: Op, x: Printed) -> Sequence[Printed]:
        return out.as_is(op, [x], arrays(dimensions=self.axes))


class Slice(Move, Shaped, name="stablehlo.slice"):
    starts: Shape
    strides: Shape

    def evaluate(self, op: Op, x: Array) -> Array | None:
        if static(self.starts + self.strides) is None:
            return None
        spans = zip(self.starts, self.strides, self.shape)
        index: list[Any] = [slice(at, at + step * count, step) for at, step, count in spans]
        return np.asarray(x[(*index, ...)])

    def spell(self, out: Writer, op: Op, x: Printed) -> Printed:
        starts, strides, shape = self.starts, self.strides, self.shape
        limits = [
            at + maximum((count - 1) * by + 1, 0) for at, count, by in zip(starts, shape, strides)
        ]
        if static((*starts, *limits, *strides, *x.type.shape)) is not None:
            attrs = arrays(start_indices=starts, limit_indices=limits, strides=strides)
            return out.one("slice", [x], shape, attrs=attrs)
        return out.one("real_dynamic_slice", [x, *map(out.sizes, (starts, limits, strides))], shape)


class Cut(Shaped, name="hlo2trt.cut"):
    """The start of a padded result, in sizes that depend on data. No rewrite moves it."""

    def spell(self, out: Writer, op: Op, x: Printed) -> Printed:
        rank = len(self.shape)
        return Slice(self.shape, (0,) * rank, (1,) * rank).spell(out, op, x)


class Pad(Shaped, name="stablehlo.pad"):
    """With no interior padding. Negative amounts cut elements off."""

    low: Shape

    def range(self, op: Op, x: Interval, filler: Interval) -> Interval:
        return x | filler

    def spell(self, out: Writer, op: Op, x: Printed, filler: Printed) -> Printed:
        low, shape = self.low, self.shape
        high = [full - size - before for full, size, before in zip(shape, x.type.shape, low)]
        none = [0] * len(shape)
        if static((*low, *high, *shape)) is not None:
            attrs = arrays(edge_padding_low=low, edge_padding_high=high, interior_padding=none)
            return out.one("pad", [x, filler], shape, attrs=attrs)
        return out.one("dynamic_pad", [x, filler, *map(out.sizes, (low, high, none))], shape)


class Concatenate(Kind, name="stablehlo.concatenate"):
    axis: int

    def result_type(self, *parts: Value) -> TensorType:
        length = summed(part.shape[self.axis] for part in parts)
        return TensorType(replaced(parts[0].shape, self.axis, length), parts[0].dtype)

    def evaluate(self, op: Op, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    formula = evaluate

    def range(self, op: Op, *parts: Interval) -> Interval:
        return Interval.hull(parts)

    def spell(self, out: Writer, op: Op, *parts: Printed) -> Sequence[Printed]:
        return out.as_is(op, parts, f"dimension = {self.axis} : i64")


class Gather(Kind, name="stablehlo.gather"):
    """NumPy's `take`. Every index is in range."""

    axis: int

    def result_type(self, x: Value, indices: Value) -> TensorType:
        return TensorType(replaced(x.shape, self.axis, *indices.shape), x.dtype)

    def evaluate(self, op: Op, x: Array, indices: Any) -> Array:
        return np.asarray(np.take(x, indices, self.axis, mode="clip"), x.dtype)

    def formula(self, op: Op, x: Array, indices: Array) -> Array | None:
        known = static(indices.ravel().tolist())
        return None if known is None else self.evaluate(op, x, known)

    def range(self, op: Op, x: Interval, indices: Interval) -> Interval:
        return x

    def spell(self, out: Writer, op: Op, x: Printed, indices: Printed) -> Printed:
        axis, rank, shape = self.axis, len(indices.type.shape), op.result.shape
        offsets = [at for at in range(len(shape)) if not axis <= at < axis + rank]
        attrs = (
            f"dimension_numbers = #stablehlo.gather<offset_dims = {offsets}, "
            f"collapsed_slice_dims = [{axis}], start_index_map = [{axis}], "
            f"index_vector_dim = {rank}>"
        )
        window = replaced(x.type.shape, axis, 1)
        if static(window):
            attrs += f", {arrays(slice_sizes=window)}"
            return out.one("gather", [x, indices], shape, attrs=attrs)
        return out.one("dynamic_gather", [x, indices, out.sizes(window)], shape, attrs=attrs)


class Scatter(Kind, name="stablehlo.scatter"):
    """Of `*targets, rows, *updates`: its body combines `updates[i]` into `targets[rows[i]]`."""

    unique: bool
    skips: bool = False
    """Whether a row may be one past the end, which means none."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return [x.type for x in operands[: len(operands) // 2]]

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        attrs = (
            "scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], "
            f"update_window_dims = {[*range(1, op.result.rank)]}, "
            "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
        )
        return out.as_is(op, operands, attrs)


class Copy(Kind, name="hlo2trt.copy"):
    """Gives a segment something to do for a result that is an argument or a constant."""

    def spell(self, out: Writer, op: Op, x: Printed) -> Printed:
        return x


class Probe(Copy, name="hlo2trt.probe"):
    """A copy with a layer of its own, at which calibration measures the channels along `axis`."""

    axis: int
