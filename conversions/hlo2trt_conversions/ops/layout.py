"""Constants, and layers that move elements."""

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor
from hlo2trt_conversions.ops.registry import converts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import F32, DType
from hlo2trt_plan.sizes.expressions import Dim, bounds, minimum, static

_LONGEST_RESIZED = 2**20


@converts(o.Constant)
def constant(net: Network, op: Op[o.Constant]) -> Tensor:
    return Tensor(op.result.shape, op.result.dtype, array=op.kind.array, name=op.kind.weight)


@converts(o.Weight)
def weight(net: Network, op: Op[o.Weight]) -> Tensor:
    """Only in networks that are measured or explained. An engine gets it as an input."""
    return Tensor(op.result.shape, op.result.dtype, array=op.kind.array, name=op.kind.key)


@converts(o.Sizes)
def sizes(net: Network, op: Op[o.Sizes]) -> Tensor:
    values, dtype = op.kind.values, op.result.dtype
    line = Tensor((len(values),), dtype, make=lambda: net.sizes.vector(values))
    return net.reshaped(line, op.result.shape)


@converts(o.Iota)
def iota(net: Network, op: Op) -> Tensor:
    (count,), dtype = op.result.shape, op.result.dtype
    return Tensor((count,), dtype, make=lambda: _counting(net, count, dtype))


def _counting(net: Network, count: Dim, dtype: DType) -> ITensor:
    inputs = {1: net.constant(np.array(0, dtype)), 2: net.constant(np.array([1], dtype))}
    if not isinstance(count, int):
        inputs = {0: net.sizes.vector((count,))} | inputs
    operation = net.trt.FillOperation.LINSPACE
    return net.add("fill", static([count]) or (1,), operation, net.type(dtype), inputs=inputs)


@converts(o.Rng)
def random_numbers(net: Network, op: Op[o.Rng], *ends: Tensor) -> ITensor:
    if net.running:
        raise Refusal("in a loop, the layer would draw the same numbers on every trip")
    shape, operation = (
        op.result.shape,
        getattr(net.trt.FillOperation, f"RANDOM_{op.kind.distribution}"),
    )
    inputs = {} if static(shape) is not None else {0: net.sizes.vector(shape)}
    sizes = static(shape) or (1,) * len(shape)
    return net.add("fill", sizes, operation, net.type(F32), inputs=inputs, alpha=0, beta=1)


@converts(o.Copy)
def copy(net: Network, op: Op, x: Tensor) -> Tensor:
    return x


@converts(o.Probe)
def probe(net: Network, op: Op, x: Tensor) -> ITensor:
    return net.add("identity", x)


@converts(o.Reshape)
def reshape(net: Network, op: Op, x: Tensor) -> Tensor:
    return net.reshaped(x, op.result.shape)


@converts(o.Transpose)
def transpose(net: Network, op: Op[o.Transpose], x: Tensor) -> Tensor:
    return net.transposed(x, op.kind.permutation)


@converts(o.Broadcast)
def broadcast(net: Network, op: Op, x: Tensor) -> Tensor:
    """A slice that stands still. A size that may turn out to be 1 decides its own stride."""
    shape = op.result.shape
    strides = tuple(1 if a == b else minimum(a - 1, 1) for a, b in zip(x.shape, shape))
    return Tensor(shape, x.dtype, make=lambda: net.slice(x, (0,) * x.rank, shape, strides))


@converts(o.Slice)
def slice_(net: Network, op: Op[o.Slice], x: Tensor) -> ITensor:
    return net.slice(x, op.kind.starts, op.result.shape, op.kind.strides)


@converts(o.Cut)
def cut(net: Network, op: Op, x: Tensor) -> ITensor:
    return net.slice(x, (0,) * x.rank, op.result.shape, (1,) * x.rank)


@converts(o.Reverse)
def reverse(net: Network, op: Op[o.Reverse], x: Tensor) -> ITensor:
    axes = op.kind.axes
    starts = tuple(size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape))
    strides = tuple(-1 if axis in axes else 1 for axis in range(x.rank))
    return net.slice(x, starts, x.shape, strides)


@converts(o.Pad)
def pad(net: Network, op: Op[o.Pad], x: Tensor, filler: Tensor) -> ITensor:
    starts, ones = tuple(-low for low in op.kind.low), (1,) * x.rank
    mode = net.trt.SampleMode.FILL
    return net.slice(x, starts, op.result.shape, ones, mode=mode, inputs={4: filler})


@converts(o.Concatenate)
def concatenate(net: Network, op: Op[o.Concatenate], *parts: Tensor) -> ITensor:
    axis = op.kind.axis
    x = net.add("concatenation", list(parts), axis=axis)
    return net.sizes.joined(x, op.result.shape, axis, [part.shape[axis] for part in parts])


@converts(o.Gather)
def gather(net: Network, op: Op[o.Gather], x: Tensor, indices: Tensor) -> ITensor:
    table, axis = x.array, op.kind.axis
    if table is not None and table.ctypes.data in net.matrices and (axis, x.rank) == (0, 2):
        table = net.aligned(table)  # as the product has it: the builder stores equal weights once
        x = x if table.shape == x.shape else Tensor(table.shape, x.dtype, array=table, name=x.name)
    return net.add("gather", x, indices, axis)


@converts(o.Scatter)
def scatter(net: Network, op: Op, x: Tensor, rows: Tensor, update: Tensor) -> ITensor:
    """By now the rows are distinct and in range, and the body only stores."""
    return net.add(
        "scatter", x, net.reshaped(rows, (*rows.shape, 1)), update, net.trt.ScatterMode.ND
    )


@converts(o.CacheUpdate)
def cache_update(net: Network, op: Op, cache: Tensor, update: Tensor, starts: Tensor) -> ITensor:
    if op.result not in net.in_place or not net.backend.has("kv_cache_update"):
        raise Refusal("the layer overwrites an input, and its result is an output")
    made = net.add("kv_cache_update", cache, update, starts, net.trt.KVCacheMode.LINEAR)
    net.overwriting.add(op.result)
    return made


@converts(o.Resize)
def resize(net: Network, op: Op[o.Resize], x: Tensor) -> ITensor:
    trt, linear = net.trt, op.kind.mode == "linear"
    scales = [1.0 if a == b else float(str(b // a)) for a, b in zip(x.shape, op.result.shape)]
    if x.rank < 3 or any(scale != 1 for scale in scales[:-3]):
        raise Refusal("the layer resizes only the last three axes")
    sizes = zip(op.result.shape, scales)
    if any(scale != 1 and bounds(size).hi > _LONGEST_RESIZED for size, scale in sizes):
        raise Refusal("the layer finds its positions in f32")
    places = trt.ResizeCoordinateTransformation
    return net.add(
        "resize",
        x,
        scales=scales,
        resize_mode=trt.InterpolationMode.LINEAR if linear else trt.InterpolationMode.NEAREST,
        coordinate_transformation=places.HALF_PIXEL,
        nearest_rounding=trt.ResizeRoundMode.HALF_UP,
    )
