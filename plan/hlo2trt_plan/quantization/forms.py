"""Spells a quantized layer in the form that the builder fuses. See docs/architecture.md."""

import math
from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np

from hlo2trt.options import Options
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F4, F8, F32, I4, I8, Array
from hlo2trt_plan.quantization import weights
from hlo2trt_plan.quantization.inputs import Input, along
from hlo2trt_plan.quantization.layers import Layer, block_size
from hlo2trt_plan.quantization.weights import Rounded
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.folding import known

TYPES = {"int8-weights": I8, "int4-weights": I4, "int8": I8, "fp8": F8, "nvfp4": F4}


class Stored:
    """A layer's weights, rounded once however often they are used."""

    def __init__(
        self, layer: Layer, input: Input | None, siblings: Iterable[Layer], options: Options
    ) -> None:
        """The builder joins `siblings`, which read the same input, for free if scales are equal."""
        self._options, self._half, self._name = options, layer.weights.dtype, layer.name
        self.dtype, self._is_alone = TYPES[options.quantize or ""], input is None
        self.block_size = {I4: block_size(layer, options), F4: o.FP4_BLOCK}.get(self.dtype)
        exact = layer.by_channel.astype(F32)
        if input and input.multipliers is not None:
            exact /= input.multipliers.astype(F32).reshape(layer.groups, 1, -1, 1)
        matrix, self._shape = exact.reshape(-1, math.prod(exact.shape[2:])), layer.weights.shape
        if len(self._shape) == 2 and len(matrix) % 2:  # or the builder pads it on each call
            matrix = np.pad(matrix, ((0, -len(matrix) % 8), (0, 0)))
            self._shape = matrix.shape
        self.rounded = self._round(matrix, siblings)
        self._correction = _correction(exact, self.rounded, input) if input else None

    @property
    def needs_joining(self) -> bool:
        """The builder joins the products of one operand, and then expands int8 weights."""
        return self._is_alone and not self.block_size and len(self._shape) == 2

    @staticmethod
    def joined(parts: Sequence["Stored"]) -> "Stored":
        """One above the other, each with its padding."""
        whole, every = copy(parts[0]), [x.rounded for x in parts]
        codes, scales = (np.concatenate(x) for x in zip(*((x.codes, x.scales) for x in every)))
        whole.rounded, whole._shape = Rounded(codes, scales, 0), codes.shape
        return whole

    def _round(self, matrix: Array, siblings: Iterable[Layer]) -> Rounded:
        if self.dtype == F4:
            return weights.in_fp4(matrix)
        if self.block_size:
            return weights.in_blocks(matrix, self.block_size, self._half)
        peaks = (float(np.abs(x.weights).max()) for x in siblings if self.dtype == F8)
        return weights.by_row(matrix, self.dtype, self._half, max(peaks, default=0))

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
        result = emit.narrow(result, result.rank - 1, 0, outputs)
        if self._correction is None:
            return result
        return result + emit.constant(
            self._correction.astype(self._half).reshape(*self._shape[:-2], 1, -1)
        )

    def convolution(self, kind: o.Convolving, x: Value, bias: Value | None = None) -> Value:
        kernel, after = self._dequantized(in_layer=self._fuses_channels)
        if self._correction is not None:
            given = known(bias) if bias else np.zeros(1)
            assert given is not None
            bias = along(
                (given.astype(F32).ravel() + self._correction).astype(self._half), 1, x.rank
            )
        if bias and after is None:
            return emit.op(kind.biased, x, kernel, emit.full((1,) * x.rank, 1, x.dtype), bias)
        result = emit.op(kind.plain, x, kernel)
        result = result if after is None else result * along(after, 1, x.rank)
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

    @property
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
        return emit.op(o.Dequantize(self._half), stored, along(scales, axis, codes.ndim)), after

    def _dequantized_blocks(self) -> Value:
        codes = emit.op(o.Constant(self.rounded.codes, self._name))
        scales = emit.op(o.Constant(self.rounded.scales))
        if self.dtype == F4:
            return emit.op(o.DequantizeFp4(self._half, self.rounded.outer), codes, scales)
        return emit.op(o.Dequantize(self._half), codes, scales)


def _correction(exact: Array, rounded: Rounded, input: Input) -> Array | None:
    """The bias that undoes the input's shift, and the mean of the error that the weights add."""
    if input.scales.means is None and not input.shift:
        return None
    means = np.array(input.scales.means or 0, F32)
    means = means if input.multipliers is None else means * input.multipliers.astype(F32)
    groups, outputs, channels, _ = exact.shape
    means = np.broadcast_to(means, groups * channels).reshape(groups, 1, channels)
    stored = (rounded.codes.astype(F32) * rounded.scales.astype(F32))[: groups * outputs]
    stored = stored.reshape(exact.shape).sum(3)
    return np.ravel(((exact.sum(3) - stored) * means + stored * input.shift).sum(2))
