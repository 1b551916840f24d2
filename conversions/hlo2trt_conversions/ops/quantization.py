"""Q/DQ layers: a scale for the tensor, for each index of one axis, or for each block."""

from typing import Any

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor
from hlo2trt_conversions.ops.registry import converts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import BF16, F8, F16, F32, I4, I8, DType
from hlo2trt_plan.sizes.expressions import static

_INT8_BLOCK = 64


def _scale(net: Network, x: Tensor, scale: Tensor, storage: DType) -> tuple[Tensor, dict[str, Any]]:
    if scale.array is None or storage not in (I8, F8, I4) or not x.rank:
        raise Refusal("the layer takes int8, fp8 and int4 tensors with constant scales")
    array = scale.array
    if not (np.isfinite(array.astype(F32)) & (array.astype(F32) > 0)).all():
        raise Refusal("the layer takes positive scales")
    axes = [axis for axis, count in enumerate(array.shape) if count != 1]
    blocked = [axis for axis, count in enumerate(array.shape) if count != x.shape[axis]]
    is_weight = x.array is not None or bool(x.name)
    if len(axes) <= 1 and not {*axes} & {*blocked}:
        array, settings = array.reshape(-1 if axes else ()), {"axis": axes[0]} if axes else {}
    elif is_weight and x.rank == 2 and len(blocked) == 1:
        size = x.shape[blocked[0]] // array.shape[blocked[0]]
        if storage != I4 and (storage, size) != (I8, _INT8_BLOCK):
            raise Refusal("the layer does not take blocks of that size")
        settings = {"axis": blocked[0]}
    else:
        raise Refusal("the layer takes blocks only along one axis of a constant matrix")
    if not static(x.shape[axis] for axis in axes) and axes:
        raise Refusal("the layer needs its axis to have a fixed size")
    return Tensor(array.shape, scale.dtype, array=array, name=scale.name), settings


@converts(o.Quantize)
def quantize(net: Network, op: Op, x: Tensor, scale: Tensor) -> ITensor:
    dtype = op.result.dtype
    if dtype == I4:
        raise Refusal("int4 is for weights only")
    scale, settings = _scale(net, x, scale, dtype)
    return net.add("quantize", x, scale, net.type(dtype), **settings)


@converts(o.Dequantize)
def dequantize(net: Network, op: Op, x: Tensor, scale: Tensor) -> ITensor:
    if x.dtype == I4 and (x.array is None or x.array.size % 2):
        raise Refusal("int4 is for weights only, in pairs")
    scale, settings = _scale(net, x, scale, x.dtype)
    return net.add("dequantize", net.stored(x), scale, net.type(op.result.dtype), **settings)


def widen_quantized(net: Network, x: Tensor, dtype: DType) -> ITensor | None:
    """Dequantizes with a scale of 1: the only way from fp8, and it keeps weights small."""
    is_weight = x.array is not None and x.rank > 1 and x.dtype in (I8, I4) and x.array.size % 2 == 0
    if dtype in (F32, F16, BF16) and (x.dtype == F8 or is_weight):
        return net.add(
            "dequantize", net.stored(x), net.constant(np.ones((), dtype)), net.type(dtype)
        )
    if x.dtype == F8:
        raise Refusal("TensorRT takes fp8 only in quantization")
    return None
