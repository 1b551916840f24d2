"""Layers that combine or rank the elements along axes."""

import math

import numpy as np

from conversions.simulator.layers.registry import axes_of, simulates
from conversions.simulator.nodes import Node, SimulationError
from conversions.simulator.numerics import DTYPES, Array, Kernel, is_integer, widen, widened

_LARGEST_K = 3840


def _mean(x: Array, axes: tuple[int, ...], keep: bool = True) -> Array:
    total = x.sum(axes, x.dtype, keepdims=keep)
    count = math.prod(x.shape[axis] for axis in axes)
    if is_integer(x.dtype):
        return np.asarray((total - np.fmod(total, count)) // count)
    return np.asarray(total / np.float32(count))


@simulates("REDUCE")
def reduce(node: Node) -> Kernel:
    operation, axes, keep = node.layer.op.name, axes_of(node.layer.axes), node.layer.keep_dims
    dtype = node.operand(0).dtype
    low, high = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer(dtype) else (-np.inf, np.inf)
    )
    kernels: dict[str, Kernel] = {
        "SUM": lambda x: x.sum(axes, x.dtype, keepdims=keep),
        "PROD": lambda x: x.prod(axes, x.dtype, keepdims=keep),
        "MAX": lambda x: np.fmax.reduce(x, axes, keepdims=keep, initial=low),
        "MIN": lambda x: np.fmin.reduce(x, axes, keepdims=keep, initial=high),
        "AVG": lambda x: _mean(x, axes, keep),
    }
    return widened(kernels[operation])


@simulates("CUMULATIVE")
def cumulative(node: Node) -> Kernel:
    exclusive, direction = node.layer.exclusive, -1 if node.layer.reverse else 1

    def run(x: Array, axis: Array) -> Array:
        x = np.moveaxis(x, axis.item(), 0)[::direction]
        sums = np.cumulative_sum(x, axis=0, dtype=x.dtype, include_initial=True)
        return np.moveaxis((sums[:-1] if exclusive else sums[1:])[::direction], 0, axis.item())

    return widened(run)


@simulates("TOPK")
def top_k(node: Node) -> Kernel:
    layer = node.layer
    largest, (axis,), static_k = layer.op.name == "MAX", axes_of(layer.axes), layer.k
    index_type = DTYPES[layer.indices_type.name if hasattr(layer, "indices_type") else "INT32"]

    def run(x: Array, dynamic_k: Array | None = None) -> tuple[Array, Array]:
        k, size = static_k if dynamic_k is None else dynamic_k.item(), x.shape[axis]
        if not 0 <= k <= min(size, _LARGEST_K):
            raise SimulationError(f"K is {k}; the axis has {size} and the limit is {_LARGEST_K}")
        # Neither order is promised, so NaN ranks as zero and ties put the highest index first.
        keys = np.moveaxis(widen(x), axis, -1)
        keys = np.where(np.isnan(keys), 0, keys)
        if largest:
            order = np.argsort(keys, kind="stable")[..., ::-1]
        else:
            order = size - 1 - np.argsort(keys[..., ::-1], kind="stable")
        indices = np.moveaxis(order[..., :k], -1, axis)
        return np.take_along_axis(x, indices, axis), indices.astype(index_type)

    return run


def softmax_along(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


@simulates("SOFTMAX")
def softmax(node: Node) -> Kernel:
    (axis,) = axes_of(node.layer.axes)
    return widened(lambda x: softmax_along(x, axis))


@simulates("NORMALIZATION")
def normalization(node: Node) -> Kernel:
    layer = node.layer
    axes, epsilon, groups = axes_of(layer.axes), layer.epsilon, layer.num_groups
    per_channel = getattr(layer, "is_v2", False)

    def standardize(x: Array, axes: tuple[int, ...]) -> Array:
        centred = x - _mean(x, axes)
        return np.asarray(centred / np.sqrt(_mean(centred * centred, axes) + epsilon))

    def run(x: Array, scale: Array, bias: Array) -> Array:
        if groups == 1:
            return np.asarray(standardize(x, axes) * scale + bias)
        if axes != tuple(range(2, x.ndim)):
            raise SimulationError("with groups, its axes must be all those after the channels")
        members = x.shape[1] // groups
        grouped = x.reshape(x.shape[0], groups, members, *x.shape[2:])
        result = standardize(grouped, tuple(range(2, grouped.ndim))).reshape(x.shape)
        if not per_channel:
            scale, bias = scale.repeat(members, 1), bias.repeat(members, 1)
        return np.asarray(result * scale + bias)

    return widened(run)
