"""Matrix products, convolutions and attention."""

from typing import Any

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor, carrier
from hlo2trt_conversions.ops.registry import converts, fixed
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F16, F32, Array


@converts(o.MatMul)
def matmul(net: Network, op: Op, a: Tensor, b: Tensor) -> ITensor:
    """Casts around an f16 product ask for sums in f32. A shared cast would make it all f32."""
    columns, shape = b.shape[-1], op.result.shape
    if b.array is not None and set(b.array.shape[:-2]) <= {1}:
        lines = net.aligned(b.array.reshape(b.array.shape[-2:]).T).T
        if lines.shape[1] != columns:
            lines = lines.reshape(*b.array.shape[:-1], -1)
            b = Tensor(lines.shape, b.dtype, array=lines, name=b.name)
    (left, first), (right, second) = _matrix(net, a), _matrix(net, b)
    summed = F32 if a.dtype == F16 else carrier(a.dtype)
    wide = [net.cast(net.get(x), summed) for x in (left, right)]
    made = net.cast(net.add("matrix_multiply", wide[0], first, wide[1], second), carrier(a.dtype))
    if b.shape[-1] != columns:
        return net.slice(made, (0,) * a.rank, shape, (1,) * a.rank)
    return made


def _matrix(net: Network, x: Tensor) -> tuple[Tensor, Any]:
    """The operand, and whether the layer is to transpose it: that spares a layer or a copy."""
    swap, operation = (*range(x.rank - 2), x.rank - 1, x.rank - 2), net.trt.MatrixOperation
    if x.array is not None and not x.array.flags.c_contiguous and x.array.mT.flags.c_contiguous:
        return Tensor(x.array.mT.shape, x.dtype, array=x.array.mT, name=x.name), operation.TRANSPOSE
    if x.shuffle and x.shuffle.shape is None and x.shuffle.first == swap:
        return x.shuffle.source, operation.TRANSPOSE
    return x, operation.NONE


@converts(o.Convolution, o.BiasedConvolution)
def convolution(
    net: Network, op: Op[o.Convolving], x: Tensor, kernel: Tensor, *affine: Tensor
) -> ITensor:
    window, groups = op.kind.window, op.kind.groups
    channels, _, *sizes = fixed(kernel.shape, "a kernel's shape")
    array, name = kernel.array, net.unique(kernel.name or "kernel")
    weights = [net.trt.Weights(net.type(x.dtype))] * 2
    if affine:
        scale, bias = (y.array for y in affine)
        if scale is None or bias is None or (array is None and (scale != 1).any()):
            raise Refusal("the layer's bias is a constant, and it has no scale")
        array = array if array is None or (scale == 1).all() else array * scale
        weights[1] = net.buffer(np.broadcast_to(bias.ravel(), channels), f"{name}/bias")

    kind, settings = (
        "convolution_nd",
        {"stride_nd": window.strides, "dilation_nd": window.dilations},
    )
    padding = window.low, window.high
    if max(op.kind.input_dilations) > 1 and array is not None:
        kind, settings = "deconvolution_nd", {"stride_nd": op.kind.input_dilations}
        array = _transposed_kernel(array, groups)
        low, high = (
            tuple(size - 1 - amount for size, amount in zip(sizes, side)) for side in padding
        )
        padding = low, high
    if array is not None:
        weights[0] = net.buffer(array, f"{name}/kernel")
    return net.add(
        kind,
        x,
        channels,
        sizes,
        *weights,
        inputs={1: kernel} if array is None else {},
        name=name,
        num_groups=groups,
        pre_padding=padding[0],
        post_padding=padding[1],
        **settings,
    )


def _transposed_kernel(kernel: Array, groups: int) -> Array:
    """From [out, in per group, ...] to the deconvolution's mirrored [in, out per group, ...]."""
    outputs, inputs, *sizes = kernel.shape
    grouped = kernel.reshape(groups, outputs // groups, inputs, *sizes).swapaxes(1, 2)
    return np.flip(
        grouped.reshape(groups * inputs, outputs // groups, *sizes), tuple(range(2, kernel.ndim))
    )


@converts(o.Attention)
def attention(
    net: Network, op: Op[o.Attention], q: Tensor, k: Tensor, v: Tensor, *others: Tensor
) -> ITensor:
    """Casts around the layer ask for f32 scores. The builder crashes if it loses one of them."""
    trt, steps = net.trt, op.kind.steps
    if not op.kind.as_layer or not net.backend.has("attention"):
        raise Refusal("there is no attention layer for it")
    others, lengths = (others[:-1], others[-1]) if o.Action.LIMIT in steps else (others, None)
    wide = [
        _apart_from_its_update(net, x) if y.made_by(o.CacheUpdate) else net.get(x)
        for x, y in zip((q, k, v), op.operands)
    ]
    if v.dtype != F32:
        wide = [net.widened_alone(x, hidden=_draws_casts(y)) for x, y in zip(wide, op.operands)]
    if o.Action.MULTIPLY in steps:
        wide[0] = net.binary("PROD", wide[0], others[0])
    kind, causality = "attention", o.Action.CAUSAL in steps
    if net.backend.has("attention_v2"):
        kind = "attention_v2"
        causality = trt.CausalMaskKind.UPPER_LEFT if causality else trt.CausalMaskKind.NONE
    settings: dict[str, Any] = (
        {"mask": others[-1]} if {o.Action.ADD, o.Action.SELECT} & {*steps} else {}
    )
    if lengths and hasattr(trt.IAttention, "key_value_lengths"):
        settings["key_value_lengths"] = net.reshaped(lengths, lengths.shape[:1])
    softmax = trt.AttentionNormalizationOp.SOFTMAX
    return net.cast(
        net.add(kind, *wide, softmax, causality, decomposable=True, **settings), v.dtype
    )


def _apart_from_its_update(net: Network, cache: Tensor) -> ITensor:
    """Straight after an update, the builder crashes, or copies a cache for each head."""
    sizes = (0, *fixed(cache.shape[1:], "a cache"))
    return net.once((cache, "apart"), lambda: net.add("shuffle", cache, reshape_dims=sizes))


def _draws_casts(x: Value) -> bool:
    """Whether the builder would move a cast of `x` to before what made it, or merge the two."""
    while move := x.made_by(o.Reshape, o.Transpose, o.Slice):
        x = move.operands[0]
    return bool(x.made_by(o.Broadcast, o.Convert))
