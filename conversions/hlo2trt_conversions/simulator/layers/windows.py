"""Convolution, deconvolution and pooling, over the last two or three axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, narrowing, widen

Padding = list[tuple[int, int]]


class Window:
    """A layer's geometry, by the formulas of TensorRT's PaddingMode."""

    def __init__(self, layer: Any, size: Sequence[int], dilation: Sequence[int]) -> None:
        self.size, self.rank = tuple(size), len(size)
        self.strides, self.dilation = tuple(layer.stride_nd), tuple(dilation)
        self.spans = [(taps - 1) * gap + 1 for taps, gap in zip(self.size, self.dilation)]
        self._mode = layer.padding_mode.name
        self._explicit = list(zip(layer.pre_padding, layer.post_padding))

    def _padding(self, same_totals: list[int]) -> Padding:
        if not self._mode.startswith("SAME"):
            return self._explicit
        halves = [(max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in same_totals]
        return halves if self._mode == "SAME_UPPER" else [(more, less) for less, more in halves]

    def padding(self, sizes: Sequence[int]) -> Padding:
        axes = zip(sizes, self.strides, self.spans)
        return self._padding([(n - 1) // stride * stride + span - n for n, stride, span in axes])

    def cropping(self) -> Padding:
        return self._padding([span - stride for span, stride in zip(self.spans, self.strides)])

    def counts(self, sizes: Sequence[int]) -> list[int]:
        """How many windows fit along each axis."""
        counts = []
        for size, ends, stride, span in zip(sizes, self.padding(sizes), self.strides, self.spans):
            room = size + sum(ends) - span
            if room < 0:
                raise SimulationError(f"a window of {span} does not fit in {size + sum(ends)}")
            counts.append(-(-room // stride) if self._mode.endswith("UP") else room // stride)
        return [count + 1 for count in counts]

    def taps(self, counts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
        """For each place in the window, the index of the elements that it meets."""
        for place in np.ndindex(*self.size):
            starts = [each * gap for each, gap in zip(place, self.dilation)]
            axes = zip(starts, counts, self.strides)
            yield (..., *(slice(start, start + count * step, step) for start, count, step in axes))

    def views(self, x: Array, filler: float, overhang: float) -> list[Array]:
        """What each place in the window meets. Rounding up can reach past the padding."""
        sizes = x.shape[-self.rank :]
        counts = self.counts(sizes)
        x = _pad(x, self.padding(sizes), filler)
        axes = zip(x.shape[-self.rank :], counts, self.strides, self.spans)
        beyond = [(0, max((count - 1) * step + span - n, 0)) for n, count, step, span in axes]
        x = _pad(x, beyond, overhang)
        return [x[index] for index in self.taps(counts)]


def _pad(x: Array, padding: Padding, filler: float) -> Array:
    """Pads the last axes; a negative amount crops."""
    sizes = x.shape[-len(padding) :]
    kept: Any = (..., *(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(sizes, padding)))
    x = x[kept]
    widths = [(0, 0)] * (x.ndim - len(padding)) + [(max(a, 0), max(b, 0)) for a, b in padding]
    return np.pad(x, widths, constant_values=filler) if any(map(any, widths)) else x


@simulates("CONVOLUTION", "DECONVOLUTION")
def convolution(node: Node) -> Kernel:
    layer = node.layer
    window = Window(layer, layer.kernel_size_nd, layer.dilation_nd)
    apply = _convolve if node.kind == "CONVOLUTION" else _deconvolve
    maps, groups = layer.num_output_maps, layer.num_groups
    own_kernel, own_bias = (node.weights(n, f"{layer.name}/{n}") for n in ("kernel", "bias"))

    def run(x: Array, kernel: Array | None = None, bias: Array | None = None) -> Array:
        kernel = widen(own_kernel) if kernel is None else kernel
        bias = widen(own_bias) if bias is None else bias
        batch, (channels, *sizes) = x.shape[: -window.rank - 1], x.shape[-window.rank - 1 :]
        grouped = x.reshape(math.prod(batch), groups, channels // groups, *sizes)
        result = apply(window, grouped, kernel, maps // groups)
        result = result.reshape(*batch, maps, *result.shape[3:])
        return result + bias.reshape(maps, *[1] * window.rank) if bias.size else result

    return narrowing(run, node.operand(0).dtype)


def _convolve(window: Window, x: Array, kernel: Array, maps: int) -> Array:
    """One matrix product for each image, which bounds the memory that the patches take."""
    batch, groups, channels = x.shape[:3]
    views, counts = window.views(x, 0, 0), window.counts(x.shape[3:])
    filters = kernel.reshape(groups, maps, channels * len(views))
    result = np.empty((batch, groups, maps, math.prod(counts)), x.dtype)
    for image in range(batch):
        patches = np.stack([view[image] for view in views], 2)
        result[image] = filters @ patches.reshape(groups, filters.shape[2], result.shape[3])
    return result.reshape(batch, groups, maps, *counts)


def _deconvolve(window: Window, x: Array, kernel: Array, maps: int) -> Array:
    batch, groups, channels, *sizes = x.shape
    filters = kernel.reshape(groups, channels, maps, math.prod(window.size))
    pixels = x.reshape(batch, groups, channels, math.prod(sizes))
    full = [(n - 1) * step + span for n, step, span in zip(sizes, window.strides, window.spans)]
    result = np.zeros((batch, groups, maps, *full), x.dtype)
    for place, index in enumerate(window.taps(sizes)):
        result[index] += (filters[..., place].mT @ pixels).reshape(batch, groups, maps, *sizes)
    return _pad(result, [(-before, -after) for before, after in window.cropping()], 0)


@simulates("POOLING")
def pooling(node: Node) -> Kernel:
    layer = node.layer
    window = Window(layer, layer.window_size_nd, [1] * len(layer.window_size_nd))
    blend, padding_weight = layer.blend_factor, not layer.average_count_excludes_padding

    def fold(combine: np.ufunc, views: list[Array]) -> Array:
        total = views[0].copy()
        for view in views[1:]:
            combine(total, view, out=total)
        return total

    def largest(x: Array) -> Array:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(np.int8).min
        return fold(np.fmax, window.views(x, lowest, lowest))

    def average(x: Array) -> Array:
        counted = window.views(np.ones(x.shape[-window.rank :]), padding_weight, 0)
        sums = fold(np.add, window.views(x.astype(np.float64), 0, 0))
        return np.asarray(sums / fold(np.add, counted), x.dtype)

    kernels: dict[str, Kernel] = {
        "MAX": largest,
        "AVERAGE": average,
        "MAX_AVERAGE_BLEND": lambda x: (1 - blend) * largest(x) + blend * average(x),
    }
    return narrowing(kernels[layer.type.name], node.operand(0).dtype)
