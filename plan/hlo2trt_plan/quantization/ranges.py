"""Chooses an activation's range and smoothing, from histograms of two halves of the calibration.

What is fitted to one half is scored on the other. A channel whose peak is still growing thus gets
room, where a fit to all the data would clip it on the next input.
"""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from hlo2trt.options import Options
from hlo2trt.quantization import InputScales
from hlo2trt_plan.graph.types import F32, I8, Array
from hlo2trt_plan.quantization.histogram import Histogram
from hlo2trt_plan.quantization.layers import Layer
from hlo2trt_plan.quantization.weights import LARGEST

_STRENGTHS = 0, 0.35, 0.5, 0.65, 0.8, 1
_ENDS = 2 ** np.arange(2, -8, -1 / 8)
"""The ranges that are tried, as multiples of the peak."""
_CELLS_IN_AN_OCTAVE = 32
_FAINTEST = 1 / 256
"""A channel that calibration found quieter than this share of the loudest may yet speak."""
_FLOAT_ROOM = 2
"""A float type loses nothing by a larger range, and other inputs will go further."""
_SHARE_NOISE = 3 * 0.045
"""A shift's share of a result is rounded as a sum, scaled and as a bias. In squared epsilons."""


def input_scales(
    halves: Sequence[Histogram], readers: Sequence[Layer], digest: str, options: Options
) -> InputScales:
    """Each of the one or two halves has a value that is not 0."""
    peaks, factors, share = np.max([x.peaks for x in halves], 0), None, float(_FLOAT_ROOM)
    found, shifts = InputScales(weights=digest, range=1), False
    if options.quantize == "int8":
        costs, can_shift = _Costs(readers), all(_can_shift(x, options) for x in readers)
        tried = _STRENGTHS if len(halves) == 2 else [0]
        strengths = tried if options.smoothing is None else [options.smoothing]
        strengths = strengths if all(_is_free(x, options) for x in readers) else [0]
        errors = np.array([costs.of_halves(halves, x, can_shift) for x in strengths])
        best, shifted, end = np.unravel_index(errors.argmin(), errors.shape)
        factors, share = costs.smoothing(peaks, strengths[best]), _ENDS[end]
        found.smoothing, shifts = factors.tolist() if strengths[best] else None, bool(shifted)
    # In a product that has no bias, a correction would cost fp8 its single kernel.
    if options.quantize == "int8" or all(x.is_convolution for x in readers):
        rows = sum(x.rows for x in halves)
        found.means = np.sum([x.sums / rows for x in halves], 0).tolist()
    factors = np.ones_like(peaks) if factors is None else factors
    largest = peak = float((peaks / factors).max())
    if options.calibration_method == "percentile":
        largest = _percentile(halves, factors, options.calibration_percentile) or peak
    elif options.calibration_method == "least-error":
        largest = share * peak
    found.range = float(np.clip(largest, 1e-30, 1e30))
    if shifts:
        found.lowest = _lowest(halves, factors, found.range, max(largest / peak, 1))
    return found


def _is_free(layer: Layer, options: Options) -> bool:
    """Whether to compute on the input. Classic TensorRT could then not write it as int8 at once."""
    return options.backend == "tensorrt-rtx" or not layer.is_convolution


def _can_shift(layer: Layer, options: Options) -> bool:
    return _is_free(layer, options) and not layer.pads


def _lowest(
    halves: Sequence[Histogram], factors: Array, largest: float, room: float = 1
) -> float | None:
    """If the values are mostly positive, as after ReLU or GELU, so that a shift gains steps."""
    lowest = room * min(float((x.lows / factors).min()) for x in halves)
    return lowest if lowest > -largest / 2 else None


def _percentile(halves: Sequence[Histogram], factors: Array, percent: float) -> float:
    channels, sizes, counts = map(np.concatenate, zip(*(x.cells() for x in halves)))
    order = np.argsort(sizes := sizes / factors[channels])
    total = np.cumsum(counts[order])
    return float(sizes[order][np.searchsorted(total, total[-1] * (percent / 100))])


class _Costs:
    """The squared error that int8 adds to the readers' results, if the errors are independent."""

    def __init__(self, readers: Sequence[Layer]) -> None:
        self._tops, energies, peaks = list[tuple[Array, float]](), [], []
        self._sums = list[tuple[Array, float]]()
        for layer in {x.name: x for x in readers}.values():
            signed = layer.by_channel.astype(F32)
            signed /= np.abs(signed).max() or 1
            sizes = np.abs(signed)
            squares = np.square(sizes).sum((1, 3)).ravel()
            energies.append(squares / (total := float(squares.sum()) or 1))
            self._tops.append((tops := sizes.max(3), sizes.shape[3] / total))
            epsilon = float(ml_dtypes.finfo(layer.weights.dtype).eps)
            self._sums.append((signed.sum(3), _SHARE_NOISE * epsilon**2 / total))
            of_outputs = tops.max(2, keepdims=True)  # each output has a scale of its own
            peaks.append((tops / np.where(of_outputs > 0, of_outputs, 1)).max(1).ravel())
        if any(x.shares_with_a_residual for x in readers):  # it reads every channel alike
            energies.append(np.full_like(energies[0], 1 / len(energies[0])))
            peaks.append(np.ones_like(peaks[0]))
        self._energies, self._weights = np.sum(energies, 0), np.max(peaks, 0)

    def smoothing(self, peaks: Array, strength: float) -> Array:
        """SmoothQuant's factors, normalised so that the input's peak stays as it is."""
        if not strength:
            return np.ones_like(peaks)
        loud, heavy = (np.maximum(x / (x.max() or 1), _FAINTEST) for x in (peaks, self._weights))
        factors = loud**strength / heavy ** (1 - strength)
        return np.asarray(factors * (loud / factors).max())

    def of_halves(self, halves: Sequence[Histogram], strength: float, can_shift: bool) -> Array:
        """For each of `_ENDS`, without a shift and then with one."""
        pairs = zip(halves, halves[::-1])
        return np.asarray(sum(self._of(*pair, strength, can_shift) for pair in pairs))

    def _of(self, fitted: Histogram, tried: Histogram, strength: float, can_shift: bool) -> Array:
        factors = self.smoothing(fitted.peaks, strength)
        peak = float((fitted.peaks / factors).max())
        lowest = _lowest([fitted], factors, peak) if can_shift else None
        spans = np.array([[2], [2 if lowest is None else 1 - lowest / peak]])
        steps, shifts = _ENDS * spans / (2 * LARGEST[I8]), _ENDS * (1 - spans / 2)
        channels, sizes, counts = tried.cells()
        sizes /= factors[channels] * peak
        of_weights = (counts * sizes**2) @ self._weight_noise(factors)[channels]
        sizes, costs = _gathered(sizes, counts * (self._energies * factors**2)[channels])
        rounding = np.minimum(sizes**2, steps[..., None] ** 2 / 12)
        clipping = np.maximum(sizes - _ENDS[:, None], 0) ** 2
        of_shifts = shifts**2 * (tried.rows * self._shift_noise(factors))
        return np.asarray(((rounding + clipping) @ costs + of_weights + of_shifts) * peak**2)

    def _shift_noise(self, factors: Array) -> float:
        """For a shift of 1. Weights of one sign give it a share far above the result itself."""
        shares = ((sums @ factors.reshape(len(sums), -1, 1), x) for sums, x in self._sums)
        return sum(float(np.square(each).sum()) * weight for each, weight in shares)

    def _weight_noise(self, factors: Array) -> Array:
        """What rounding the weights adds for each unit of a channel's energy."""
        noise = np.zeros(len(factors))
        for tops, weight in self._tops:
            steps = (tops * factors.reshape(len(tops), 1, -1)).max(2) / LARGEST[I8]
            noise += np.repeat(np.square(steps).sum(1) * weight / 12, tops.shape[2])
        return noise


def _gathered(sizes: Array, costs: Array) -> tuple[Array, Array]:
    """With the costs of nearly equal sizes added up."""
    cells = np.rint(np.log2(np.maximum(sizes, 2.0**-24)) * _CELLS_IN_AN_OCTAVE).astype(np.int64)
    costs = np.bincount(cells - cells.min(), costs)
    return 2 ** ((np.arange(len(costs)) + cells.min()) / _CELLS_IN_AN_OCTAVE), costs
