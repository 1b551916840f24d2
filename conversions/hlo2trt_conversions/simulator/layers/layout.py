"""Layers that make tensors, or rearrange them by position."""

from collections.abc import Sequence

import numpy as np

from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, convert


def _dimensions(node: Node, name: str, position: int) -> list[int] | None:
    """A list of dimensions, unless it is unset or the input at `position` stands for it."""
    dims = node.attribute(name, position)
    return None if dims is None else list(dims)


@simulates("CONSTANT")
def constant(node: Node) -> Kernel:
    value = node.weights("weights", node.layer.name).reshape(tuple(node.layer.shape))
    return lambda: value


@simulates("SHAPE")
def shape(node: Node) -> Kernel:
    return lambda x: np.array(x.shape, np.int64)


@simulates("FILL")
def fill(node: Node) -> Kernel:
    layer, dtype = node.layer, node.outputs[0].dtype
    fixed_shape = _dimensions(node, "shape", 0)
    alpha, beta = np.array(node.attribute("alpha", 1)), np.array([node.attribute("beta", 2)])

    random = np.random.default_rng(node.index)

    def drawn(sizes: Array | None = None, a: Array = alpha, b: Array = beta) -> Array:
        """From the same distribution as TensorRT's, but not the same numbers."""
        draw = random.normal if layer.operation.name == "RANDOM_NORMAL" else random.uniform
        wanted = fixed_shape or [] if sizes is None else sizes.tolist()
        return convert(np.asarray(draw(a.item(), b.item(), wanted)), dtype)

    def run(
        sizes: Array | None = None, start: Array | None = None, deltas: Array | None = None
    ) -> Array:
        wanted = fixed_shape or [] if sizes is None else sizes.tolist()
        steps = convert(beta if deltas is None else deltas, dtype)
        if steps.shape != (len(wanted),):
            raise SimulationError(f"it has {steps.size} deltas for {len(wanted)} dimensions")
        total = np.full(wanted, convert(alpha if start is None else start, dtype))
        for positions, step in zip(np.indices(wanted, sparse=True), steps):
            total += positions.astype(dtype) * step
        return total

    return run if layer.operation.name == "LINSPACE" else drawn


@simulates("SHUFFLE")
def shuffle(node: Node) -> Kernel:
    layer = node.layer
    first, second = list(layer.first_transpose), list(layer.second_transpose)
    fixed, copies_zero = _dimensions(node, "reshape_dims", 1), layer.zero_is_placeholder

    def run(x: Array, dims: Array | None = None) -> Array:
        x = x.transpose(first[: x.ndim])
        sizes = fixed if dims is None else dims.tolist()
        if sizes is not None:
            if min(sizes, default=0) < -1:
                raise SimulationError(f"it reshapes to {sizes}")
            if copies_zero and 0 in sizes:
                sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
            x = x.reshape(sizes)
        return x.transpose(second[: x.ndim])

    return run


@simulates("SQUEEZE")
def squeeze(node: Node) -> Kernel:
    return lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes.flat))


@simulates("UNSQUEEZE")
def unsqueeze(node: Node) -> Kernel:
    return lambda x, axes: np.expand_dims(x, tuple(axes.flat))


@simulates("CONCATENATION")
def concatenation(node: Node) -> Kernel:
    axis = node.layer.axis
    return lambda *parts: np.concatenate(parts, axis, casting="no")


@simulates("SLICE")
def slice_(node: Node) -> Kernel:
    mode = node.layer.mode.name
    positions = {"start": 1, "shape": 2, "stride": 3, "axes": 5}
    fixed = [_dimensions(node, name, position) for name, position in positions.items()]

    def run(
        x: Array,
        start: Array | None = None,
        size: Array | None = None,
        stride: Array | None = None,
        filler: Array | None = None,
        axes: Array | None = None,
    ) -> Array:
        starts, sizes, strides, chosen = (
            default or [] if given is None else given.tolist()
            for default, given in zip(fixed, (start, size, stride, axes))
        )
        windows = zip(chosen or range(x.ndim), starts, sizes, strides, strict=True)
        return _slice(x, list(windows), mode, filler)

    return run


def _slice(
    x: Array, windows: Sequence[tuple[int, int, int, int]], mode: str, filler: Array | None
) -> Array:
    """A view where it can be, so that a broadcast (stride 0) takes no memory."""
    result_shape = list(x.shape)
    for axis, _, size, _ in windows:
        if size < 0:
            raise SimulationError(f"its size along axis {axis} is {size}")
        result_shape[axis] = size
    if 0 in result_shape:
        return np.empty(result_shape, x.dtype)
    index = [slice(None)] * x.ndim
    for axis, start, size, stride in windows:
        length, last = x.shape[axis], start + (size - 1) * stride
        if 0 <= start < length and 0 <= last < length:
            stop = last + (-1 if stride < 0 else 1)
            index[axis] = slice(start, None if stop < 0 else stop, stride or 1)
        elif mode == "STRICT_BOUNDS" or (length == 0 and mode != "FILL"):
            raise SimulationError(f"it reads {start} to {last} of axis {axis}, of size {length}")
        else:
            x = _sample(x, axis, start + stride * np.arange(size), mode, filler)
    x = np.asarray(x[tuple(index)])
    return x if list(x.shape) == result_shape else np.broadcast_to(x, result_shape)


def _sample(x: Array, axis: int, positions: Array, mode: str, filler: Array | None) -> Array:
    length = x.shape[axis]
    if mode == "FILL":
        edge_shape = list(x.shape)
        edge_shape[axis] = 1
        value = 0 if filler is None else filler.reshape(())
        x = np.concatenate([x, np.full(edge_shape, value, x.dtype)], axis)
        positions = np.where((positions >= 0) & (positions < length), positions, length)
    elif mode == "REFLECT":
        period = max(2 * length - 2, 1)
        positions = np.minimum(positions % period, -positions % period)
    elif mode == "WRAP":
        positions = positions % length
    return x.take(positions, axis, mode="clip")
