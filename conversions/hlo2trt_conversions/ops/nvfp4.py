"""NVFP4: blocks of 16 fp4 numbers, each with an fp8 scale, under one scale for the tensor."""

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor
from hlo2trt_conversions.ops.registry import converts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import F4, F8, F32, DType
from hlo2trt_plan.sizes.expressions import product


@converts(o.RoundToFp4)
def round_to_fp4(net: Network, op: Op[o.RoundToFp4], x: Tensor) -> Tensor:
    if not net.backend.has("dynamic_quantize"):
        raise Refusal("this TensorRT has no layer for NVFP4")
    rows = x if x.rank <= 3 else net.reshaped(x, (product(x.shape[:-1]), x.shape[-1]))
    outer, axis = net.constant(np.array(op.kind.outer, F32)), rows.rank - 1
    layer = net.layer(
        "dynamic_quantize", rows, axis, o.FP4_BLOCK, net.type(F4), net.type(F8), inputs={1: outer}
    )
    made = _dequantized(net, layer.get_output(0), layer.get_output(1), outer, x.dtype, axis)
    return net.reshaped(net.tensor(made, rows.shape, x.dtype), x.shape)


@converts(o.DequantizeFp4)
def dequantize_fp4(net: Network, op: Op[o.DequantizeFp4], codes: Tensor, scales: Tensor) -> ITensor:
    if codes.array is None or scales.array is None:
        raise Refusal("fp4 is for constants only")
    outer = net.constant(np.array(op.kind.outer, F32))
    return _dequantized(net, net.stored(codes), net.stored(scales), outer, op.result.dtype, 1)


def _dequantized(
    net: Network, codes: ITensor, scales: ITensor, outer: ITensor, dtype: DType, axis: int
) -> ITensor:
    wide = net.add("dequantize", scales, outer, net.type(dtype))
    return net.add("dequantize", codes, wide, net.type(dtype), axis=axis)
