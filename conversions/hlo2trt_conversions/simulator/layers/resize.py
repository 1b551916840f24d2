"""Resizing, one axis at a time."""

import numpy as np

from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node
from hlo2trt_conversions.simulator.numerics import Array, Kernel, convert, narrowing

_ROUND: dict[str, Kernel] = {
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "HALF_UP": lambda x: np.floor(x + 0.5),
    "HALF_DOWN": lambda x: np.ceil(x - 0.5),
}


def _sources(before: int, after: int, transformation: str) -> Array:
    """Where in the input each position of the output lies."""
    positions = np.arange(after)
    if transformation == "ALIGN_CORNERS":
        return np.asarray(positions * (before - 1) / max(after - 1, 1))
    centre = 0.5 if transformation == "HALF_PIXEL" else 0
    return np.asarray((positions + centre) * before / after - centre)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.where(distance <= 1, near, far))


@simulates("RESIZE")
def resize(node: Node) -> Kernel:
    layer = node.layer
    mode, transformation = layer.resize_mode.name, layer.coordinate_transformation.name
    nearest, coefficient = _ROUND[layer.nearest_rounding.name], layer.cubic_coeff
    lone_pixel_is_first = layer.selector_for_single_pixel.name == "UPPER"
    excludes_outside, scales = layer.exclude_outside, layer.scales
    fixed = layer.shape

    def along(x: Array, axis: int, size: int) -> Array:
        length = x.shape[axis]
        sources = _sources(length, size, transformation)
        if size == 1 and lone_pixel_is_first:
            sources = np.zeros(1)
        if mode == "NEAREST":
            return np.asarray(x.take(nearest(sources).astype(int), axis, mode="clip"))
        offsets = [0, 1] if mode == "LINEAR" else [-1, 0, 1, 2]
        taps = np.floor(sources).astype(int)[:, None] + offsets
        distance = np.abs(taps - sources[:, None])
        shares = 1 - distance if mode == "LINEAR" else _cubic(distance, coefficient)
        if excludes_outside:
            shares *= (taps >= 0) & (taps < length)
            shares /= shares.sum(1, keepdims=True)
        neighbours = np.moveaxis(x, axis, -1).take(taps, -1, mode="clip")
        return np.moveaxis(convert((neighbours * shares).sum(-1), x.dtype), -1, axis)

    def run(x: Array, shape: Array | None = None) -> Array:
        if shape is not None:
            sizes = shape.tolist()
        elif fixed is not None:
            sizes = list(fixed)
        else:
            sizes = (np.array(x.shape, np.float32) * np.array(scales, np.float32)).tolist()
        for axis, size in enumerate(map(int, sizes)):
            if size != x.shape[axis]:
                x = along(x, axis, size)
        return x

    return narrowing(run, node.operand(0).dtype)
