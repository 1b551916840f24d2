"""Rounds the rows of a matrix to a narrow type. Scales are rounded first, so the error is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from hlo2trt_plan.graph.ops import FP4_BLOCK
from hlo2trt_plan.graph.types import F4, F8, F32, I4, I8, Array, DType

LARGEST = {I8: 127.0, F8: 448.0, F4: 6.0}
_CLIPPINGS = np.linspace(1, 0.6, 9, dtype=F32)
"""The shares of a block's range that the search tries."""
_FP8_SPREAD = 32
"""Rows whose peaks are within this of each other lose nothing by sharing an fp8 scale."""
_AT_ONCE = 2**16
"""Weights, so that the search stays in the processor's cache."""


@dataclass(frozen=True)
class Rounded:
    codes: Array
    """[rows, depth]."""
    scales: Array
    """[rows, blocks], or [1, 1]."""
    error: float
    outer: float = 1
    """NVFP4's scale of the scales."""


def by_row(matrix: Array, dtype: DType, half: DType, shared_peak: float = 0) -> Rounded:
    """In fp8, the rows share one scale if they can: that for `shared_peak`, or else their own."""
    peaks = np.abs(matrix).max(1, keepdims=True)
    for peak in (max(shared_peak, peaks.max()), peaks.max()) if dtype == F8 else ():
        if (peaks[peaks > 0] * _FP8_SPREAD >= peak).all():
            peaks = np.full((1, 1), peak, F32)
            break
    peaks = np.where(peaks > 0, peaks, peaks.max() or 1)
    scales = usable(peaks / LARGEST[dtype], half)
    return _rounded(matrix, scales, dtype)


def in_blocks(matrix: Array, width: int, half: DType) -> Rounded:
    """int4, with the clipping that gives each block the least squared error."""

    def candidates(blocks: Array) -> Iterator[Array]:
        whole = np.maximum(blocks.max(0) / 7, blocks.min(0) / -8)
        return (usable(whole * share, half) for share in _CLIPPINGS)

    return _rounded(matrix, _searched(matrix, width, I4, candidates).astype(half), I4)


def in_fp4(matrix: Array) -> Rounded:
    """A block's peak may become 6 or, where the numbers are closer together, 4."""
    outer = np.float32(np.abs(matrix).max() / (4 * LARGEST[F8]) or 1)

    def candidates(blocks: Array) -> Iterator[Array]:
        peaks = np.abs(blocks).max(0) / outer
        return (usable(peaks / end, F8).astype(F32) * outer for end in (6.5, 6, 4))

    scales = (_searched(matrix, FP4_BLOCK, F4, candidates) / outer).astype(F8)
    return _rounded(matrix, scales, F4, float(outer))


def usable(scales: Array, dtype: DType) -> Array:
    """Positive and finite in that type, as TensorRT requires."""
    limits = ml_dtypes.finfo(dtype)
    least = max(float(limits.smallest_subnormal), float(np.finfo(F32).tiny))
    wanted = np.clip(scales, least, float(limits.max))
    nearest = np.asarray(wanted.astype(dtype))
    # Among the subnormal numbers, the nearest may be far too small, and would clip.
    is_short = nearest.astype(F32) < wanted * (1 - float(limits.eps))
    return (
        np.where(is_short, (wanted + least).astype(dtype), nearest) if is_short.any() else nearest
    )


def _steps(quotients: Array, dtype: DType) -> Array:
    """The nearest numbers of the type, in f32."""
    if dtype in (I8, I4):
        limits = ml_dtypes.iinfo(dtype)
        return np.asarray(np.clip(np.rint(quotients), limits.min, limits.max))
    return np.asarray(np.clip(quotients, -LARGEST[dtype], LARGEST[dtype]).astype(dtype), F32)


def _searched(
    matrix: Array, width: int, dtype: DType, candidates: Callable[[Array], Iterator[Array]]
) -> Array:
    """Of the candidate scales for each block, the one with the least error."""
    flat, found = matrix.reshape(-1, width), []
    for start in range(0, len(flat), step := _AT_ONCE // width):
        blocks = np.ascontiguousarray(flat[start : start + step].T)
        scales = np.array([*candidates(blocks)], F32)
        errors = [np.square(_steps(blocks / x, dtype) * x - blocks).sum(0) for x in scales]
        found.append(np.take_along_axis(scales, np.argmin(errors, 0)[None], 0)[0])
    return np.concatenate(found).reshape(len(matrix), -1)


def _rounded(matrix: Array, scales: Array, dtype: DType, outer: float = 1) -> Rounded:
    blocks = matrix.reshape(len(matrix), scales.shape[1], -1)
    each = scales.astype(F32)[..., None] * np.float32(outer)
    steps = _steps(blocks / each, dtype)
    error = np.linalg.norm(steps * each - blocks) / (np.linalg.norm(blocks) or 1)
    return Rounded(steps.reshape(matrix.shape).astype(dtype), scales, float(error), outer)
