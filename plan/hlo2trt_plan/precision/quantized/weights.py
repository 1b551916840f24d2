"""Products of floats and quantized weights. See "What the builder fuses" in the architecture."""

import math

import ml_dtypes
import numpy as np

from hlo2trt.recipes import fits
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F16, F32, I4, MLIR_NAME, Array, DType
from hlo2trt_plan.precision.quantized.affine import Affine
from hlo2trt_plan.precision.quantized.matrices import Matrix
from hlo2trt_plan.precision.quantized.unpacking import evaluated
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import bounds

_BLOCK_SIZES = 128, 64, 32, 16
_LEAST_BLOCK_FOR_EACH_ROW = 16
"""With more rows, the blocks' sums would take much of what the weights save."""
_MOST_HEADROOM = 64
"""With more, ordinary operands would be subnormal in f16."""
_STEP = 2.0**-14
"""Stands in for scales that follow the product. No normal f16 is less, so no new sum overflows."""
_STEPPED = "The scales follow the product, whose sums are rounded at 2^-14 times the codes' own."


def product(x: Value, matrix: Matrix) -> Value | None:
    """Of `x`, whose last axis is summed, in the type of `x`."""
    if matrix.offsets is None:
        return _of_codes(x, matrix)
    # Offsets add nothing to a product with blocks whose mean is 0, so no large terms cancel.
    width = matrix.codes.shape[1] // matrix.blocks
    sums = (matrix.block_means().T * width).astype(F32)
    headroom = _headroom(sums) if x.dtype == F16 else 1
    if headroom > _MOST_HEADROOM:
        found = product(emit.convert(x, F32), matrix)
        return found and emit.convert(found, x.dtype)
    shrunk = emit.convert(x, F32) * (1 / headroom)
    blocks = emit.reshape(shrunk, (*x.shape[:-1], matrix.blocks, width))
    means = emit.op(o.Mean((x.rank,)), blocks)
    centred = emit.reshape(emit.convert(blocks - means, x.dtype), x.shape)
    if not (found := _of_codes(centred, matrix)):
        return None
    active.get().depart(
        "TensorRT has no zero points, so each block's mean is multiplied apart from the rest. "
        "That rounds differently, and an infinite operand gives NaN."
    )
    dtype = x.dtype if fits(sums, x.dtype) else F32
    means = emit.reshape(emit.convert(means, dtype), (*x.shape[:-1], matrix.blocks))
    right = emit.with_rank(emit.constant(sums.astype(dtype)), x.rank)
    rest = means * right if matrix.blocks == 1 else emit.matmul(means, right)
    return (found + emit.convert(rest, x.dtype)) * headroom


def _headroom(sums: Array) -> float:
    """A power of two. Divided by it, neither part overflows unless the operand or result does."""
    most = 1 + float(abs(sums).sum(0).max())
    return 2.0 ** math.ceil(math.log2(min(max(most, 2), 2 * _MOST_HEADROOM)))


def _of_codes(x: Value, matrix: Matrix) -> Value | None:
    outputs = len(matrix.codes)
    if matrix.codes.dtype == I4:
        if not (rows := in_int4(matrix, x.dtype)):
            return None
        found = emit.matmul(x, emit.with_rank(emit.move_axis(rows, 0, 1), x.rank))
        return emit.narrow(found, x.rank - 1, 0, outputs)
    if matrix.blocks > 1:
        return _block_by_block(x, matrix)
    return _by_column(
        x, emit.constant(matrix.codes.T, matrix.name), scales_in(matrix.scales.T, x.dtype)
    )


def scales_in(scales: Array, dtype: DType) -> Value:
    """In that type if it holds them exactly, and else in f32."""
    with np.errstate(over="ignore"):
        rounded = scales.astype(dtype)
    return emit.op(o.Constant(rounded if (rounded == scales).all() else scales.astype(F32)))


def _by_column(x: Value, codes: Value, scales: Value) -> Value:
    """By an 8-bit [depth, columns] with positive scales. The builder fuses them for two rows."""
    if scales.scalar == 1:  # the builder would make a cast of it, and not fuse that
        return _by_column(x, codes, scales * 0.5) * 2
    weights = emit.convert(emit.op(o.Dequantize(scales.dtype), codes, scales), x.dtype)
    weights = emit.with_rank(weights, x.rank)
    is_plain = scales.scalar is not None and scales.dtype == x.dtype
    if is_plain or emit.count_along(x, range(x.rank - 1)) != 1:
        return emit.matmul(x, weights)
    twice = emit.broadcast(x, (*x.shape[:-2], 2, x.shape[-1]))
    return emit.narrow(emit.matmul(twice, weights), x.rank - 2, 0, 1)


def product_with_variables(x: Value, found: Affine) -> Value:
    """Of weights that can be swapped, or are inputs. The builder fuses only constant scales."""
    codes, one = emit.move_axis(found.codes, 0, 1), emit.full((1, 1), 1, x.dtype)
    scales = emit.move_axis(found.scale or one, 0, 1)
    if (fixed := evaluated(scales)) is not None and ((fixed > 0) & (fixed < np.inf)).all():
        return _by_column(x, codes, scales_in(fixed, x.dtype))
    active.get().depart(_STEPPED)
    sums = emit.convert(_by_column(x, codes, one * _STEP), F32)
    return emit.convert(sums * (1 / _STEP) * emit.convert(scales, F32), x.dtype)


def in_int4(matrix: Matrix, dtype: DType) -> Value | None:
    """The dequantized rows. The builder fuses an even number, in two or more blocks each."""
    (count, depth), scales = matrix.codes.shape, matrix.scales
    if matrix.blocks == 1:
        sizes = (size for size in (*_BLOCK_SIZES, depth // 2) if size < depth and depth % size == 0)
        scales = np.broadcast_to(scales, (count, depth // next(sizes, 1)))
    if depth % 2 or not fits(scales, dtype) or 8 * scales.max() > ml_dtypes.finfo(dtype).max:
        return None
    rounded = np.maximum(scales.astype(dtype), ml_dtypes.finfo(dtype).smallest_subnormal)
    if dtype != F32 and (rounded != scales).any():
        active.get().depart(f"The scales of int4 weights are rounded to {MLIR_NAME[dtype]}.")
    codes = matrix.codes
    if count % 2:
        extra = (0, -count % 8), (0, 0)
        codes, rounded = np.pad(codes, extra), np.pad(rounded, extra, "edge")
    stored = emit.op(o.Constant(codes, matrix.name))
    return emit.op(o.Dequantize(dtype), stored, emit.op(o.Constant(rounded)))


def _block_by_block(x: Value, matrix: Matrix) -> Value | None:
    """The builder fuses no blocks of 8-bit weights, but does a half batch with one scale."""
    (outputs, depth), count = matrix.codes.shape, matrix.blocks
    rows = emit.count_along(x, range(x.rank - 1))
    if x.dtype == F32 or bounds(rows).hi * _LEAST_BLOCK_FOR_EACH_ROW > depth // count:
        return None
    active.get().depart(_STEPPED)
    blocks = emit.move_axis(emit.reshape(x, (rows, count, depth // count)), 1, 0)
    codes = emit.constant(matrix.codes.T.reshape(count, -1, outputs), matrix.name)
    step = emit.full((1, 1, 1), _STEP, x.dtype)
    sums = emit.convert(emit.matmul(blocks, emit.op(o.Dequantize(x.dtype), codes, step)), F32)
    scales = emit.constant((matrix.scales.T[:, None] / _STEP).astype(F32))
    total = emit.convert(emit.reduce(o.Add, sums * scales, [0]), x.dtype)
    return emit.reshape(total, (*x.shape[:-1], outputs))
