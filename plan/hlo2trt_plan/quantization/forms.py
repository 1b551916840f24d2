"""Spells a quantized layer in the form that the builder fuses. See docs/architecture.md."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlo2trt.options import Options
from hlo2trt.quantization import InputScales
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F4, F8, F32, I4, I8, Array, DType
from hlo2trt_plan.quantization import weights
from hlo2trt_plan.quantization.layers import Layer, block_size
from hlo2trt_plan.quantization.weights import LARGEST, Rounded
from hlo2trt_plan.simplify import emit

TYPES = {"int8-weights": I8, "int4-weights": I4, "int8": I8, "fp8": F8, "nvfp4": F4}
_LEAST_INPUT_SCALE = {"float16": 2.0**-14}
"""The builder multiplies by the reciprocal, which must be finite."""


@dataclass(frozen=True)
class Input:
    """How an activation is quantized."""

    dtype: DType
    scales: InputScales

    def multipliers(self, half: DType) -> Array | None:
        factors = self.scales.smoothing
        return None if factors is None else weights.usable(1 / np.array(factors, F32), half)

    def smoothed(self, x: Value, axis: int) -> Value:
        factors = self.multipliers(x.dtype)
        return x if factors is None else x * _along(factors, axis, x.rank)

    def restored(self, x: Value, axis: int) -> Value:
        factors = self.multipliers(x.dtype)
        return x if factors is None else x / _along(factors, axis, x.rank)

    def rounded(self, x: Value) -> Value:
        if self.dtype == F4:
            return emit.op(o.RoundToFp4(self.scales.range / (LARGEST[F4] * LARGEST[F8])), x)
        step = max(self.scales.range / LARGEST[self.dtype], _LEAST_INPUT_SCALE.get(x.dtype.name, 0))
        scale = emit.constant(weights.usable(np.full((1,) * x.rank, step), x.dtype))
        return emit.op(o.Dequantize(x.dtype), emit.op(o.Quantize(self.dtype), x, scale), scale)


class Stored:
    """A layer's weights, rounded once however often they are used."""

    def __init__(self, layer: Layer, input: Input | None, options: Options) -> None:
        self._options, self._half, self._name = options, layer.weights.dtype, layer.name
        self.dtype, self._is_alone = TYPES[options.quantize or ""], input is None
        self.block_size = {I4: block_size(layer, options), F4: o.FP4_BLOCK}.get(self.dtype)
        matrix = layer.by_channel.astype(F32)
        if input and (factors := input.multipliers(self._half)) is not None:
            matrix /= factors.astype(F32).reshape(layer.groups, 1, -1, 1)
        matrix = matrix.reshape(-1, math.prod(matrix.shape[2:]))
        self._shape = layer.weights.shape
        if len(self._shape) == 2 and len(matrix) % 2:  # or the builder pads it on each call
            matrix = np.pad(matrix, ((0, -len(matrix) % 8), (0, 0)))
            self._shape = matrix.shape
        self.rounded = self._round(matrix)

    def _round(self, matrix: Array) -> Rounded:
        if self.dtype == F4:
            return weights.in_fp4(matrix)
        if self.block_size:
            return weights.in_blocks(matrix, self.block_size, self._half)
        return weights.by_row(matrix, self.dtype, self._half)

    def product(self, x: Value, outputs: int) -> Value:
        """Of `x`, whose channels come last."""
        if self.block_size:
            rows = emit.reshape(self._dequantized_blocks(), self._shape)
            result = emit.matmul(x, emit.with_rank(emit.move_axis(rows, -1, -2), x.rank))
        else:
            has_rows = emit.count_along(x, range(x.rank - 1)) != 1
            in_layer = has_rows if self._is_alone else self._fuses_channels
            matrix, after = self._dequantized(in_layer=in_layer and len(self._shape) == 2)
            matrix = matrix if self._is_alone else emit.move_axis(matrix, -1, -2)
            result = emit.matmul(x, emit.with_rank(matrix, x.rank))
            if after is not None:
                result *= emit.constant(after.reshape(*self._shape[:-2], 1, -1))
        return emit.narrow(result, result.rank - 1, 0, outputs)

    def convolution(self, kind: o.Convolving, x: Value, bias: Value | None = None) -> Value:
        kernel, after = self._dequantized(in_layer=self._fuses_channels)
        if bias and after is None:
            return emit.op(kind.biased, x, kernel, emit.full((1,) * x.rank, 1, x.dtype), bias)
        result = emit.op(kind.plain, x, kernel)
        result = result if after is None else result * _along(after, 1, x.rank)
        return result + bias if bias else result

    def rows(self, indices: Value) -> Value:
        """Looks up an embedding in the weights themselves, so that they are stored once."""
        if self.block_size:
            return emit.take(self._dequantized_blocks(), indices)
        table, after = self._dequantized(in_layer=False)
        found = emit.move_axis(emit.take(table, indices, 1), 0, -1)
        if after is None:
            return found
        return found * emit.take(emit.constant(after.reshape(-1, 1)), indices)

    @property
    def _fuses_channels(self) -> bool:
        """With a scale for each channel, TensorRT for RTX writes a convolution's result in f32."""
        return self._options.backend != "tensorrt-rtx"

    @cached_property
    def _codes(self) -> Array:
        """In the layout that the builder does not copy, even if the bundle holds the weights."""
        codes = self.rounded.codes.reshape(self._shape)
        return np.ascontiguousarray(codes.mT) if self._is_alone else codes

    def _dequantized(self, *, in_layer: bool) -> tuple[Value, Array | None]:
        """The weights, and what is left to multiply each output by."""
        codes, scales, after = self._codes, self.rounded.scales.ravel(), None
        if scales.size > 1 and not in_layer:
            # A typical power of two keeps the sums in range, and dividing by it is exact.
            typical = 2 ** np.floor(np.log2(np.median(wide := scales.astype(F32))))
            typical = max(typical, 2 ** np.ceil(np.log2(wide.max())) / 2**14)
            scales, after = np.array([typical], self._half), (wide / typical).astype(self._half)
        axis = codes.ndim - 1 if self._is_alone else 0
        stored = emit.op(o.Constant(codes, self._name))
        return emit.op(o.Dequantize(self._half), stored, _along(scales, axis, codes.ndim)), after

    def _dequantized_blocks(self) -> Value:
        codes = emit.op(o.Constant(self.rounded.codes, self._name))
        scales = emit.op(o.Constant(self.rounded.scales))
        if self.dtype == F4:
            return emit.op(o.DequantizeFp4(self._half, self.rounded.outer), codes, scales)
        return emit.op(o.Dequantize(self._half), codes, scales)


def _along(numbers: Array, axis: int, rank: int) -> Value:
    return emit.op(o.Constant(numbers.reshape(replaced((1,) * rank, axis, numbers.size))))
