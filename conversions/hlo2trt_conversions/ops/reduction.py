"""Reductions, pooling, softmax, norms, cumulative sum and top-k."""

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor
from hlo2trt_conversions.ops.registry import axes_mask, converts, fixed
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import F32, I32
from hlo2trt_plan.sizes.expressions import static

REDUCTIONS: dict[o.Combiner | None, str] = {
    o.Add: "SUM",
    o.Multiply: "PROD",
    o.Maximum: "MAX",
    o.Minimum: "MIN",
}


def _reduce(net: Network, operation: str, op: Op[o.OverAxes], x: Tensor) -> ITensor:
    kind = getattr(net.trt.ReduceOperation, operation)
    return net.add("reduce", x, kind, axes_mask(op.kind.axes), True)


@converts(o.Reduce)
def reduce(net: Network, op: Op[o.Reduce], x: Tensor, identity: Tensor) -> ITensor:
    return _reduce(net, REDUCTIONS[combiner(op.regions[0])], op, x)


@converts(o.Mean)
def mean(net: Network, op: Op[o.Mean], x: Tensor) -> ITensor:
    if x.dtype != F32:
        raise Refusal("a half-precision sum may overflow")
    return _reduce(net, "AVG", op, x)


@converts(o.ReduceWindow, o.AveragePool)
def pool(net: Network, op: Op[o.Windowed], x: Tensor, *identity: Tensor) -> ITensor:
    window = op.kind.window.along(range(2, x.rank))
    average = op.is_a(o.AveragePool)
    return net.add(
        "pooling_nd",
        x,
        net.trt.PoolingType.AVERAGE if average else net.trt.PoolingType.MAX,
        window.sizes,
        stride_nd=window.strides,
        pre_padding=window.low,
        post_padding=window.high,
        average_count_excludes_padding=not average,
    )


@converts(o.Softmax)
def softmax(net: Network, op: Op[o.Softmax], x: Tensor) -> Tensor:
    rows = net.reshaped(x, (1, *x.shape) if x.rank == 1 else x.shape)
    made = net.add("softmax", rows, axes=1 << (op.kind.axis + rows.rank - x.rank))
    return net.reshaped(net.tensor(made, rows.shape, x.dtype), x.shape)


@converts(o.LayerNorm)
def layer_norm(
    net: Network, op: Op[o.LayerNorm], x: Tensor, scale: Tensor, bias: Tensor
) -> ITensor:
    axes = op.kind.axes
    if not axes[0] or axes != tuple(range(axes[0], x.rank)):
        raise Refusal("the layer normalises the last axes, and not the first")
    if scale.array is None or bias.array is None:
        raise Refusal("the layer's scale and bias are constants")
    shape = (1,) * axes[0] + fixed(x.shape[axes[0] :], "the normalised sizes")
    if scale.array.size == bias.array.size == 1:
        shape = (1,) * x.rank
    affine = [
        net.constant(np.broadcast_to(np.asarray(y.array, F32), shape), y.name)
        for y in (scale, bias)
    ]
    kind = "normalization_v2" if net.backend.has("normalization_v2") else "normalization"
    wide = net.cast(net.get(x), F32)
    return net.cast(net.add(kind, wide, *affine, axes_mask(axes), epsilon=op.kind.epsilon), x.dtype)


@converts(o.CumulativeSum)
def cumulative_sum(net: Network, op: Op[o.CumulativeSum], x: Tensor) -> ITensor:
    axis = net.constant(np.array(op.kind.axis, I32))
    return net.add("cumulative", x, axis, net.trt.CumulativeOperation.SUM, False, op.kind.reverse)


@converts(o.TopK)
def top_k(net: Network, op: Op, x: Tensor) -> list[Tensor]:
    """By now ties are impossible, or allowed to fall any way."""
    rows, k = net.reshaped(x, (1, *x.shape) if x.rank == 1 else x.shape), op.result.shape[-1]
    inputs = {} if static([k]) else {1: net.add("shuffle", net.sizes.vector((k,)), reshape_dims=())}
    arguments = net.trt.TopKOperation.MAX, *(static([k]) or [1]), 1 << (rows.rank - 1)
    layer = net.layer("topk", rows, *arguments, inputs=inputs)
    return [
        net.reshaped(net.tensor(layer.get_output(index), (*rows.shape[:-1], k), y.dtype), y.shape)
        for index, y in enumerate(op.results)
    ]
