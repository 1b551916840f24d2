"""Products and convolutions of two 8-bit operands, which tensor cores multiply as they are."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F8, F32, HALVES, I8, I32, Array, DType, full_range, is_integer
from hlo2trt_plan.precision.quantized.affine import Affine
from hlo2trt_plan.precision.quantized.matrices import Matrix
from hlo2trt_plan.precision.quantized.unpacking import evaluated
from hlo2trt_plan.precision.quantized.weights import scales_in
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import bounds, static

_LARGEST_ZERO = 256
_LARGEST_SCALE = 2.0**64
"""Sums stay within f32 until the other operand's scale is applied."""
_ONE = np.ones((1, 1))


@dataclass(frozen=True)
class Operands:
    """Of an op whose weights have at most a scale for each output."""

    op: Op
    x: Affine
    codes: Value
    """The weights, with a row for each output."""
    matrix: Matrix | None
    """The same, if they and their scales are constant."""
    scales: Value | None
    """If they are not."""

    def are_usable(self) -> bool:
        x = self.x
        if x.bias or not all(map(self._is_outside_the_sum, x.terms.values())):
            return False
        if self.matrix and self.matrix.scales.max() > _LARGEST_SCALE:
            return False
        if F8 in (x.codes.dtype, self.codes.dtype):
            return x.codes.dtype == self.codes.dtype and not x.zero
        return self._is_centred or (bool(self.matrix) and self._has_plain_zero())

    def largest_sum(self) -> int:
        """A bound on any partial sum of integers, with or without the zero point."""
        size = 128 + (0 if self._is_centred else 128 + _LARGEST_ZERO)
        if not self.matrix:
            return size * 128 * bounds(self.codes.shape[1]).hi
        return size * int(abs(self.matrix.codes.astype(np.int16)).sum(1, np.int64).max())

    def product(self, dtype: DType, *, fuses_scales: bool) -> Value:
        """Without `fuses_scales`, a scale for each output would make the builder write f32."""
        x, number = self.x, _number(self.x.scale)
        own, later = _ONE, [x.scale] if x.scale else []
        if number is not None and 0 < number < np.inf:
            own, later = _ONE * number, []
        theirs = self.matrix.scales if self.matrix else _ONE
        later += [self._along_outputs(self.scales)] if self.scales else []
        holds_scales = all(scales_in(each, dtype).dtype == dtype for each in (own, theirs))
        if self._is_centred and not later and holds_scales and (fuses_scales or theirs.size == 1):
            return self._plain(own, theirs, dtype)
        if self._is_centred and dtype in HALVES and self.codes.dtype == I8 and not fuses_scales:
            # Whole sums, scaled by this power of two, neither overflow nor underflow in f16.
            step = 2.0 ** min(15 - math.ceil(math.log2(self.largest_sum() + 1)), 0)
            found = emit.convert(self._plain(_ONE, _ONE * step, dtype), F32)
            found *= self._along_outputs(emit.constant((own * theirs / step).astype(F32)))
        else:
            found = self._plain(own, theirs, F32)
        if self.matrix and not self._is_centred:
            sums = self.matrix.codes.sum(1, np.int64, keepdims=True) * theirs * own
            zero = emit.convert(x.zero, F32) if x.zero else emit.full((), 0, F32)
            found -= (zero - self._shift) * self._along_outputs(emit.constant(sums.astype(F32)))
            if not is_integer(self.op.result.dtype):
                active.get().depart("The zero point is taken off after the product, in f32.")
        for factor in later:
            found *= emit.convert(factor, F32)
        return emit.convert(found, dtype)

    @property
    def _axis(self) -> int:
        """Of the result's outputs. From there on, the operand's axes are summed over."""
        return 1 if self.op.is_a(o.Convolving) else self.op.result.rank - 1

    @cached_property
    def _shift(self) -> int:
        """What takes unsigned codes into int8."""
        codes = self.x.codes
        return 0 if codes.dtype == F8 or emit.range_of(codes).within(full_range(I8)) else 128

    @property
    def _is_centred(self) -> bool:
        return (_number(self.x.zero) if self.x.zero else 0) == self._shift

    def _is_outside_the_sum(self, term: Value) -> bool:
        pairs = zip(term.shape[: self._axis], self.x.codes.shape)
        return {*term.shape[self._axis :]} == {1} and all(a in (1, b) for a, b in pairs)

    def _has_plain_zero(self) -> bool:
        """Whether it is about as large as the codes, and is a code if it has to pad them."""
        zero, kind = self.x.zero, self.op.kind
        if isinstance(kind, o.Convolving):
            amounts = static(kind.window.low + kind.window.high)
            if max(kind.input_dilations) > 1 or amounts is None or min(amounts) < 0:
                return False
            if any(amounts):
                return self._filler in range(-128, 128)
        if not zero:
            return True
        if (numbers := evaluated(zero)) is not None:
            return bool((abs(numbers.astype(F32)) <= _LARGEST_ZERO).all())
        while not is_integer(zero.dtype) and (step := zero.made_by(o.Move, o.Convert)):
            zero = step.operands[0]
        return is_integer(zero.dtype) and emit.range_of(zero).magnitude <= _LARGEST_ZERO

    @property
    def _filler(self) -> float | None:
        """The int8 code that stands for 0."""
        zero = _number(self.x.zero) if self.x.zero else 0
        return None if zero is None else zero - self._shift

    def _plain(self, own: Array, theirs: Array, dtype: DType) -> Value:
        """With those scales, and no zero point."""
        codes, kind = self.x.codes, self.op.kind
        if codes.dtype != F8:
            codes = emit.convert(emit.convert(codes, I32) - self._shift, I8)
        if not isinstance(kind, o.Convolving):
            right = emit.move_axis(_dequantized(self.codes, theirs, dtype), 0, 1)
            return emit.matmul(_dequantized(codes, own, dtype), emit.with_rank(right, codes.rank))
        if self._filler and any((window := kind.window).low + window.high):
            codes = emit.pad(codes, int(self._filler), (0, 0, *window.low), (0, 0, *window.high))
            kind = o.Convolution(window.unpadded(), kind.groups, kind.input_dilations)
        kernel = emit.reshape(self.codes, self.op.operands[1].shape)
        return emit.op(kind, _dequantized(codes, own, dtype), _dequantized(kernel, theirs, dtype))

    def _along_outputs(self, column: Value) -> Value:
        shape = replaced((1,) * self.op.result.rank, self._axis, column.type.size)
        return emit.reshape(column, shape)


def _number(x: Value | None) -> float | None:
    array = evaluated(x) if x and x.type.size == 1 else None
    return None if array is None else float(array.item())


def _dequantized(codes: Value, scales: Array, dtype: DType) -> Value:
    """With one scale, or one for each index of the first axis."""
    column = scales.astype(dtype).reshape(-1, *[1] * (codes.rank - 1))
    return emit.op(o.Dequantize(dtype), codes, emit.op(o.Constant(column)))
