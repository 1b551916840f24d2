"""Products, convolutions, solvers and transforms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from hlo2trt_plan.graph.ops.kind import Kind, Raised
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
    arrays,
    flags,
    keyword,
    padding,
    padding_operand,
    spread,
)
from hlo2trt_plan.graph.shapes import common_shape
from hlo2trt_plan.graph.types import (
    DType,
    TensorType,
)
from hlo2trt_plan.graph.windows import Window, dilated
from hlo2trt_plan.sizes.expressions import (
    static,
)

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Value


_EXACTLY = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


class Product(Kind):
    """It runs on tensor cores."""


class MatMul(Product, name="stablehlo.dot_general"):
    """NumPy's `matmul`, of operands with one rank and type."""

    widens: bool = False
    """Whether the module gave it half-precision operands, and asked only for an f32 result."""
    in_attention: bool = False

    def result_type(self, a: Value, b: Value) -> TensorType:
        batch = common_shape([a.shape[:-2], b.shape[:-2]])
        return TensorType((*batch, a.shape[-2], b.shape[-1]), a.dtype)

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        batch, rank = op.result.shape[:-2], op.result.rank
        axes = [*range(rank - 2)]
        attrs = (
            f"dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {axes}, "
            f"rhs_batching_dimensions = {axes}, lhs_contracting_dimensions = [{rank - 1}], "
            f"rhs_contracting_dimensions = [{rank - 2}]>, {_EXACTLY}"
        )
        return out.as_is(op, [spread(out, x, batch + x.type.shape[-2:]) for x in operands], attrs)


class Convolving(Product):
    """Channels come first, and a kernel is [out, in per group, ...]."""

    window: Window
    groups: int
    input_dilations: tuple[int, ...]

    def result_type(self, x: Value, kernel: Value, *affine: Value) -> TensorType:
        sizes = self.window.positions(tuple(map(dilated, x.shape[2:], self.input_dilations)))
        return TensorType((x.shape[0], kernel.shape[0], *sizes), x.dtype)

    @property
    def plain(self) -> Convolution:
        return Convolution(self.window, self.groups, self.input_dilations)

    @property
    def biased(self) -> BiasedConvolution:
        return BiasedConvolution(self.window, self.groups, self.input_dilations)


class Convolution(Convolving, name="stablehlo.convolution"):
    def spell(self, out: Writer, op: Op, x: Printed, kernel: Printed) -> Printed:
        window, shape = self.window, op.result.shape
        axes = "".join(f", {axis}" for axis in range(len(shape) - 2))
        steps = arrays(
            window_strides=window.strides,
            lhs_dilation=self.input_dilations,
            rhs_dilation=window.dilations,
        )
        attrs = (
            f"dimension_numbers = #stablehlo.conv<[b, f{axes}]x[o, i{axes}]->[b, f{axes}]>, "
            f"feature_group_count = {self.groups} : i64, batch_group_count = 1 : i64, "
            f"{steps}, {_EXACTLY}"
        )
        if static(window.low + window.high) is not None:
            return out.one("convolution", [x, kernel], shape, attrs=f"{attrs}, {padding(window)}")
        return out.one(
            "dynamic_conv", [x, kernel, padding_operand(out, window)], shape, attrs=attrs
        )


class BiasedConvolution(Convolving, Raised, name="hlo2trt.biased_convolution"):
    """Of `x, kernel, scale, bias`. The scale is apart, so the kernel is multiplied only once."""


class Cholesky(Kind, name="stablehlo.cholesky"):
    lower: bool

    def spell(self, out: Writer, op: Op, a: Printed) -> Sequence[Printed]:
        return out.as_is(op, [a], flags(lower=self.lower))


class TriangularSolve(Kind, name="stablehlo.triangular_solve"):
    left_side: bool
    lower: bool
    unit_diagonal: bool
    transpose: str

    def result_type(self, a: Value, b: Value) -> TensorType:
        return b.type

    def spell(self, out: Writer, op: Op, a: Printed, b: Printed) -> Sequence[Printed]:
        form = flags(left_side=self.left_side, lower=self.lower, unit_diagonal=self.unit_diagonal)
        return out.as_is(
            op, [a, b], f"{form}, {keyword('transpose_a', 'transpose', self.transpose)}"
        )


class Fft(Kind, name="stablehlo.fft"):
    direction: str
    lengths: tuple[int, ...]
    dtype: DType = field(repr=False)

    def result_type(self, x: Value) -> TensorType:
        length = self.lengths[-1]
        lasts = {"RFFT": length and length // 2 + 1, "IRFFT": length}
        return TensorType((*x.shape[:-1], lasts.get(self.direction, x.shape[-1])), self.dtype)

    def spell(self, out: Writer, op: Op, x: Printed) -> Sequence[Printed]:
        direction = keyword("fft_type", "fft_type", self.direction)
        return out.as_is(op, [x], f"{direction}, {arrays(fft_length=self.lengths)}")
