"""Layers that combine the elements along some axes."""

import math

import numpy as np

from hlo2trt_conversions.simulator.layers.registry import axes_of, simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, is_integer, narrowing, widen

_MOST_TOP_K = 3840


@simulates("REDUCE")
def reduce(node: Node) -> Kernel:
    name, axes, keep = node.layer.op.name, axes_of(node.layer.axes), node.layer.keep_dims
    dtype = node.operand(0).dtype
    lowest, highest = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer(dtype) else (-np.inf, np.inf)
    )
    reducers: dict[str, tuple[np.ufunc, float]] = {
        "SUM": (np.add, 0),
        "AVG": (np.add, 0),
        "PROD": (np.multiply, 1),
        "MAX": (np.fmax, lowest),  # TensorRT does not promise to propagate NaN.
        "MIN": (np.fmin, highest),
    }
    combine, initial = reducers[name]

    def run(x: Array) -> Array:
        # Along a strided axis NumPy adds in sequence, which loses more than a GPU's tree does.
        wide = np.float64 if combine is np.add and not is_integer(dtype) else x.dtype
        total = combine.reduce(x, axes, wide, keepdims=keep, initial=initial)
        if name == "AVG":
            total = total / np.float64(math.prod(x.shape[axis] for axis in axes))
        return np.asarray(total).astype(x.dtype, copy=False)

    return narrowing(run, dtype)


@simulates("CUMULATIVE")
def cumulative(node: Node) -> Kernel:
    exclusive, order = node.layer.exclusive, -1 if node.layer.reverse else 1

    def run(x: Array, axis: Array) -> Array:
        rows = np.moveaxis(x, axis.item(), 0)[::order]
        sums = np.cumsum(rows, 0, x.dtype)
        if exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[::order], 0, axis.item())

    return narrowing(run, node.operand(0).dtype)


@simulates("TOPK")
def top_k(node: Node) -> Kernel:
    """TensorRT promises no order for ties or NaN: here the highest index wins, and NaN loses."""
    (axis,), largest = axes_of(node.layer.axes), node.layer.op.name == "MAX"
    fixed_k, index_dtype = node.attribute("k", 1), node.outputs[1].dtype

    def run(x: Array, given_k: Array | None = None) -> tuple[Array, Array]:
        k, length = fixed_k if given_k is None else given_k.item(), x.shape[axis]
        if not 0 <= k <= min(length, _MOST_TOP_K):
            raise SimulationError(f"k is {k}, for {length} elements and a limit of {_MOST_TOP_K}")
        keys = np.flip(widen(x), axis)
        if largest:
            keys = ~keys if is_integer(keys.dtype) else -keys
        indices = length - 1 - np.argsort(keys, axis, kind="stable").take(np.arange(k), axis)
        return np.take_along_axis(x, indices, axis), indices.astype(index_dtype)

    return run


def softmax_along(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


@simulates("SOFTMAX")
def softmax(node: Node) -> Kernel:
    (axis,) = axes_of(node.layer.axes)
    return narrowing(lambda x: softmax_along(x, axis), node.operand(0).dtype)


@simulates("NORMALIZATION")
def normalization(node: Node) -> Kernel:
    layer = node.layer
    axes, epsilon, groups = axes_of(layer.axes), layer.epsilon, layer.num_groups
    by_channel = getattr(layer, "is_v2", False)  # The first version scales whole groups.

    def standardize(x: Array, axes: tuple[int, ...]) -> Array:
        if not x.size:
            return x
        centred = x - x.mean(axes, np.float64, keepdims=True).astype(x.dtype)
        variance = np.square(centred).mean(axes, np.float64, keepdims=True).astype(x.dtype)
        return np.asarray(centred / np.sqrt(variance + epsilon))

    def run(x: Array, scale: Array, bias: Array) -> Array:
        if groups == 1:
            return np.asarray(standardize(x, axes) * scale + bias)
        if axes != tuple(range(2, x.ndim)):
            raise SimulationError("with groups, its axes must be all those after the channels")
        batch, channels, *rest = x.shape
        grouped = x.reshape(batch, groups, channels // groups, *rest)
        result = standardize(grouped, tuple(range(2, grouped.ndim)))
        if not by_channel:
            scale, bias = (each.repeat(channels // groups, 1) for each in (scale, bias))
        return np.asarray(result.reshape(x.shape) * scale + bias)

    return narrowing(run, node.operand(0).dtype)
