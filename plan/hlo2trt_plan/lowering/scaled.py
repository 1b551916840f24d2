"""Custom calls on quantized tensors, as the arithmetic that NVIDIA defines them by."""

import ml_dtypes

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, HALVES, DType, full_range, is_float, is_integer
from hlo2trt_plan.lowering.lowering import Lowering
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, Shape, equal, maximum


def quantize(at: Lowering, op: Written, x: Value, scale: Value) -> Value:
    """The layer divides in f32, whatever its operands."""
    scale = _for_each_element(at, op, emit.convert(scale, F32), x.shape)
    return _stored(at, emit.convert(x, F32) / scale, op.result.dtype)


def dequantize(at: Lowering, op: Written, x: Value, scale: Value) -> Value:
    dtype = scale.dtype if scale.dtype == op.result.dtype in HALVES else F32
    scale = _for_each_element(at, op, emit.convert(scale, dtype), x.shape)
    return emit.convert(emit.convert(x, dtype) * scale, op.result.dtype)


def dynamic_quantize(at: Lowering, op: Written, x: Value, outer_scale: Value) -> list[Value]:
    """Each block's scale maps its largest size to the type's, and is itself quantized."""
    axis, width = op.attrs.get("axis", -1), op.attrs.get("block_size", 16)
    if len(op.results) != 2 or outer_scale.type.size != 1 or not -x.rank <= axis < x.rank:
        raise at.invalid("needs an axis of its operand, one scale and two results")
    axis, (data_type, scale_type) = axis % x.rank, (result.dtype for result in op.results)
    count = x.shape[axis] // max(width, 1)
    _require_whole_blocks(at, x.shape[axis], count * width)
    blocks = emit.reshape(emit.convert(x, F32), replaced(x.shape, axis, count, width))
    outer_scale = emit.reshape(emit.convert(outer_scale, F32), ())
    ideal = emit.reduce(o.Maximum, abs(blocks), [axis + 1]) / _limits(at, data_type)[1]
    scales = _stored(at, ideal / outer_scale, scale_type)
    used = emit.convert(scales, F32) * outer_scale
    data = _stored(at, emit.select(used.equals(0), 0, blocks / used), data_type)
    return [emit.reshape(data, x.shape), emit.reshape(scales, replaced(x.shape, axis, count))]


def block_scaled_dot(at: Lowering, op: Written, lhs: Value, rhs: Value, *scales: Value) -> Value:
    """Of [batch, rows, depth] and [batch, columns, depth]. A third scale is for the result."""
    if lhs.rank != rhs.rank or lhs.rank < 2 or any(x.type.size != 1 for x in scales[2:]):
        raise at.invalid("needs matrices of one rank, and at most one further scale")
    rhs = at.conform(rhs, replaced(lhs.shape, lhs.rank - 2, rhs.shape[-2]))
    a, b = (
        emit.convert(x, F32) * _in_blocks(at, emit.convert(scale, F32), x.shape)
        for x, scale in zip((lhs, rhs), scales)
    )
    product = emit.matmul(a, emit.move_axis(b, -1, -2))
    for scale in scales[2:]:
        product *= emit.reshape(emit.convert(scale, F32), ())
    return emit.convert(product, op.result.dtype)


def _stored(at: Lowering, x: Value, dtype: DType) -> Value:
    low, high = _limits(at, dtype)
    rounded = emit.elementwise(o.Round(), x) if is_integer(dtype) else x
    return emit.convert(emit.minimum(emit.maximum(rounded, low), high), dtype)


def _limits(at: Lowering, dtype: DType) -> tuple[float, float]:
    if is_integer(dtype):
        return full_range(dtype).lo, full_range(dtype).hi
    if not is_float(dtype):
        raise at.invalid(f"cannot quantize to {dtype}")
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


def _for_each_element(at: Lowering, op: Written, scale: Value, shape: Shape) -> Value:
    """A scale is for the tensor, for each index of `axis`, or of the same rank and for blocks."""
    if scale.type.size == 1:
        return emit.reshape(scale, ())
    if scale.rank == 1 < len(shape):
        if not -len(shape) <= (axis := op.attrs.get("axis", len(shape))) < len(shape):
            raise at.invalid("has a scale for each channel, but no axis of its operand")
        scale = at.conform(scale, [shape[axis]])
        return emit.reshape(scale, replaced((1,) * len(shape), axis % len(shape), *scale.shape))
    return _in_blocks(at, scale, shape)


def _in_blocks(at: Lowering, scale: Value, shape: Shape) -> Value:
    if scale.rank != len(shape):
        raise at.invalid(f"has a scale of {scale.type} for an operand of rank {len(shape)}")
    for axis, (count, size) in enumerate(zip(scale.shape, shape)):
        if count not in (1, size):
            width, now = size // maximum(count, 1), scale.shape
            _require_whole_blocks(at, size, count * width)
            column = emit.reshape(scale, replaced(now, axis, count, 1))
            repeated = emit.broadcast(column, replaced(now, axis, count, width))
            scale = emit.reshape(repeated, replaced(now, axis, size))
    return scale


def _require_whole_blocks(at: Lowering, size: Dim, covered: Dim) -> None:
    if equal(size, covered) == 0:
        raise at.invalid(f"has blocks that cover {covered} of an axis of size {size}")
    at.require_equal(size, covered)
