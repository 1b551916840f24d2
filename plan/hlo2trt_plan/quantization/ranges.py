"""What calibration remembers of an activation, and the range and smoothing that follow from it."""

from collections.abc import Sequence

import numpy as np

from hlo2trt.options import Options
from hlo2trt.quantization import InputScales
from hlo2trt_plan.graph.types import F32, I8, Array
from hlo2trt_plan.quantization.layers import Layer
from hlo2trt_plan.quantization.weights import LARGEST

_DROPPED_BITS = 20
"""Of an f32, which leaves 8 bins in an octave."""
_BINS = 256
_ROOM_ABOVE = 2.0**10
"""The bins end this far above the first peak that is seen."""
_FAINTEST = 1 / 256
"""A channel that calibration found quieter than this share of the loudest may yet speak."""
_FLOAT_ROOM = 2
"""A float type loses nothing by a larger range, and other inputs will go further."""


class Histogram:
    """Of each channel's magnitudes, in logarithmic bins. Its size does not grow with the data."""

    def __init__(self, channels: int) -> None:
        self.peaks = np.zeros(channels, F32)
        self.counts = np.zeros((channels, _BINS), F32)
        self._first = 0

    def add(self, values: Array) -> None:
        """Finite ones, with the channels last."""
        sizes = np.abs(values, dtype=F32).reshape(-1, len(self.peaks))
        peaks = sizes.max(0, initial=0)
        if not self.peaks.any():
            self._first = max(int(_bin(peaks.max() * np.float32(_ROOM_ABOVE))) - _BINS, 0)
        self.peaks = np.maximum(self.peaks, peaks)
        bins = np.clip(_bin(sizes) - self._first, 0, _BINS - 1)
        bins += np.arange(len(peaks), dtype=np.int32) * _BINS
        self.counts += np.bincount(bins.ravel(), minlength=self.counts.size).reshape(-1, _BINS)

    @property
    def sizes(self) -> Array:
        """The magnitude that each count stands for. A channel's last is its very peak."""
        bits = (np.arange(_BINS, dtype=np.int32) + self._first) << _DROPPED_BITS
        middles = (bits + (1 << _DROPPED_BITS - 1)).view(F32) * (np.arange(_BINS) > 0)
        last = np.minimum(_bin(self.peaks) - self._first, _BINS - 1)
        return np.where(np.arange(_BINS) >= last[:, None], self.peaks[:, None], middles)


def _bin(sizes: Array) -> Array:
    return np.asarray(sizes, F32).view(np.int32) >> _DROPPED_BITS


def input_scales(seen: Histogram, readers: Sequence[Layer], options: Options) -> InputScales:
    peaks, energies = _of_channels(readers)
    factors = _smoothing(seen.peaks, peaks, options.smoothing) if _smooths(readers, options) else 1
    sizes, peak = seen.sizes / np.reshape(factors, (-1, 1)), float((seen.peaks / factors).max())
    used = seen.counts > 0
    if options.calibration_method == "max":
        found = peak
    elif options.calibration_method == "percentile":
        found = _percentile(sizes[used], seen.counts[used], options.calibration_percentile) or peak
    elif options.quantize == "int8":
        costs = seen.counts * (energies * np.square(factors))[:, None]
        found = _least_error(sizes[used] / peak, costs[used]) * peak
    else:
        found = peak * _FLOAT_ROOM
    return InputScales(
        weights=readers[0].digest,
        range=np.clip(found, 1e-30, 1e30),
        smoothing=factors.tolist() if isinstance(factors, np.ndarray) else None,
    )


def _smooths(readers: Sequence[Layer], options: Options) -> bool:
    """For classic TensorRT, the factors would keep a convolution from writing int8 itself."""
    is_free = options.backend == "tensorrt-rtx" or not any(x.is_convolution for x in readers)
    return options.quantize == "int8" and options.smoothing > 0 and is_free


def _of_channels(readers: Sequence[Layer]) -> tuple[Array, Array]:
    """For each input channel: its largest weight, and the sum of their squares.

    Peaks are relative to each output's own, since each output has a scale.
    """
    peaks, energies = [], []
    for layer in readers:
        sizes = np.abs(layer.by_channel, dtype=F32)
        sizes /= sizes.max() or 1
        squares = np.square(sizes).sum((1, 3)).ravel()
        energies.append(squares / (squares.sum() or 1))
        of_outputs = sizes.max((2, 3), keepdims=True)
        peaks.append((sizes / np.where(of_outputs > 0, of_outputs, 1)).max((1, 3)).ravel())
    return np.max(peaks, 0), np.sum(energies, 0)


def _smoothing(inputs: Array, weights: Array, strength: float) -> Array:
    """SmoothQuant's factors, normalised so that the input's peak stays as it is."""
    loud, heavy = (np.maximum(x / (x.max() or 1), _FAINTEST) for x in (inputs, weights))
    factors = loud**strength / heavy ** (1 - strength)
    return np.asarray(factors * (loud / factors).max())


def _percentile(sizes: Array, counts: Array, percent: float) -> float:
    order = np.argsort(sizes)
    total = np.cumsum(counts[order], dtype=np.float64)
    return float(sizes[order][np.searchsorted(total, total[-1] * (percent / 100))])


def _least_error(sizes: Array, costs: Array) -> float:
    """The share of the peak that gives int8 the least squared error, weighted by `costs`."""
    cells = np.rint(np.log2(np.maximum(sizes, 2.0**-24)) * -32).astype(np.int64)
    costs = np.bincount(cells, costs)
    sizes = 2.0 ** (np.arange(len(costs)) / -32)
    ends = sizes[: 8 * 32, None]
    rounding = np.minimum(sizes**2, (ends / LARGEST[I8]) ** 2 / 12)
    errors = np.where(sizes > ends, (sizes - ends) ** 2 + rounding, rounding)
    return float(ends[np.argmin(errors @ costs), 0])
