"""What calibration remembers of an activation. Its size does not grow with the data."""

import numpy as np

from hlo2trt_plan.graph.types import F32, Array

_DROPPED_BITS = 20
"""Of an f32, which leaves 8 bins in an octave."""
_BINS = 256
_ROOM_ABOVE = 2**10
"""The bins end this far above the first peak that is seen."""


class Histogram:
    """Of each channel's magnitudes, in logarithmic bins."""

    def __init__(self, channels: int) -> None:
        self.peaks, self.lows = np.zeros((2, channels), F32)
        """`lows` are the least values, or 0."""
        self.sums, self.rows = np.zeros(channels), 0
        self.counts = np.zeros((channels, _BINS), F32)
        self._first = 0

    def add(self, rows: Array) -> None:
        """Of finite f32, with a column for each channel."""
        sizes = np.abs(rows)
        peaks = sizes.max(0, initial=0)
        if not self.peaks.any():
            self._first = max(int(_bin(min(float(peaks.max()) * _ROOM_ABOVE, 3e38))) - _BINS, 0)
        self.peaks = np.maximum(self.peaks, peaks)
        self.lows = np.minimum(self.lows, rows.min(0, initial=0))
        self.sums += rows.sum(0, dtype=np.float64)
        self.rows += len(rows)
        bins = np.clip(_bin(sizes) - self._first, 0, _BINS - 1)
        bins += np.arange(len(peaks), dtype=np.int32) * _BINS
        self.counts += np.bincount(bins.ravel("K"), minlength=self.counts.size).reshape(-1, _BINS)

    def cells(self) -> tuple[Array, Array, Array]:
        """Each used bin's channel, magnitude and count. A channel's last is at its very peak."""
        channels, bins = np.nonzero(self.counts)
        bits = (bins + self._first << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)
        middles = bits.astype(np.int32).view(F32) * (bins > 0)
        is_last = np.append(channels[1:] != channels[:-1], True)
        sizes = np.where(is_last, self.peaks[channels], middles)
        return channels, sizes.astype(np.float64), self.counts[channels, bins].astype(np.float64)


def _bin(sizes: Array | float) -> Array:
    return np.asarray(sizes, F32).view(np.int32) >> _DROPPED_BITS
