"""Quantize and dequantize, with a scale for the tensor, for each index of an axis, or by block."""

import ml_dtypes
import numpy as np

from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, convert, is_integer


def _spread(scale: Array, zero_point: Array | None, shape: tuple[int, ...], axis: int) -> Array:
    """The scale, in f32, shaped to broadcast against the data."""
    if zero_point is not None and zero_point.astype(np.float32).any():
        raise SimulationError("TensorRT takes only zero points of 0")
    scale = scale.astype(np.float32)
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim != len(shape):
        if axis < 0:
            raise SimulationError("it has a scale for each channel, but no axis")
        return scale.reshape(shape[axis], *[1] * (len(shape) - axis - 1))
    for each, (size, blocks) in enumerate(zip(shape, scale.shape)):
        if size % blocks:
            raise SimulationError(f"{blocks} blocks do not divide an axis of size {size}")
        scale = scale.repeat(size // blocks, each)
    return scale


@simulates("QUANTIZE")
def quantize(node: Node) -> Kernel:
    axis, dtype = node.layer.axis, node.outputs[0].dtype
    limits = ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)

    def run(x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        scaled = x.astype(np.float32) / _spread(scale, zero_point, x.shape, axis)
        clamped = np.clip(scaled, float(limits.min), float(limits.max))
        return convert(np.rint(clamped) if is_integer(dtype) else clamped, dtype)

    return run


@simulates("DEQUANTIZE")
def dequantize(node: Node) -> Kernel:
    axis, dtype = node.layer.axis, node.outputs[0].dtype

    def run(x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        return convert(x.astype(np.float32) * _spread(scale, zero_point, x.shape, axis), dtype)

    return run


@simulates("DYNAMIC_QUANTIZE")
def dynamic_quantize(node: Node) -> Kernel:
    """A block's scale takes its peak to the type's, and is itself quantized by the second input."""
    axis, width = node.layer.axis, node.layer.block_size
    dtype, scale_type = (x.dtype for x in node.outputs)
    most, largest_scale = (float(ml_dtypes.finfo(x).max) for x in (dtype, scale_type))

    def run(x: Array, outer: Array) -> tuple[Array, Array]:
        shape = (*x.shape[:axis], x.shape[axis] // width, width, *x.shape[axis + 1 :])
        blocks, outer = x.astype(np.float32).reshape(shape), outer.astype(np.float32)
        ideal = np.abs(blocks).max(axis + 1, keepdims=True) / most / outer
        scales = convert(np.minimum(ideal, largest_scale), scale_type)
        used = scales.astype(np.float32) * outer
        codes = np.clip(np.where(used == 0, 0, blocks / used), -most, most)
        return convert(codes, dtype).reshape(x.shape), scales.squeeze(axis + 1)

    return run
