"""A quantized matrix as TensorRT takes it: int4, int8 or fp8, positive scales, no zero points."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hlo2trt_plan.graph.types import F8, F32, F64, I4, I8, Array, DType, full_range, is_integer
from hlo2trt_plan.precision.quantized.affine import Affine, packed_bits
from hlo2trt_plan.precision.quantized.unpacking import evaluated, ops_behind
from hlo2trt_plan.raising.quantization import without_runs
from hlo2trt_plan.sizes.expressions import bounds

_LARGEST_CODE = 256
"""Even bf16 holds every integer up to it."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """`codes * scales + offsets`. A row is an output's weights, in as many blocks as scales."""

    codes: Array
    scales: Array
    offsets: Array | None = None
    name: str | None = None

    @property
    def blocks(self) -> int:
        return int(self.scales.shape[1])

    def block_means(self) -> Array:
        rows = self.codes.reshape(len(self.codes), self.blocks, -1)
        means = np.stack([row.astype(F32).mean(1, F64) for row in rows])
        return np.asarray(means * self.scales + (0 if self.offsets is None else self.offsets))


def matrix_of(found: Affine, *, narrows: bool, widens: bool = False) -> Matrix | None:
    """Of constants. `narrows` lets other types become int4, and `widens` makes int4 int8."""
    names = (op.result.weight for op in ops_behind(found.codes) or ())
    matrix = _matrix(found, narrows, widens)
    return matrix and replace(matrix, name=next(filter(None, names), None))


def joined(parts: Sequence[Matrix]) -> Matrix | None:
    """One above the other, if they are alike."""
    if len({(x.codes.dtype, x.blocks) for x in parts}) > 1:
        return None

    def stacked(terms: Iterable[Array | int]) -> Array:
        shapes = ((len(x.codes), x.blocks) for x in parts)
        return np.concatenate([*map(np.broadcast_to, terms, shapes)])

    offsets = stacked(0 if x.offsets is None else x.offsets for x in parts)
    codes, scales = np.concatenate([x.codes for x in parts]), stacked(x.scales for x in parts)
    return Matrix(codes, scales, offsets if offsets.any() else None, parts[0].name)


def _matrix(found: Affine, narrows: bool, widens: bool) -> Matrix | None:
    codes, terms = evaluated(found.codes), _terms(found)
    if codes is None or terms is None:
        return None
    zeros, scales, biases = terms
    if codes.dtype == F8:
        is_plain = (scales > 0).all() and not zeros.any() and not biases.any()
        return Matrix(codes, scales) if is_plain else None
    is_small = codes.dtype == I4 or (
        narrows and (scales.shape[1] > 1 or packed_bits(found.codes) < 8)
    )
    types = [I4, I8] if is_small and not widens else [I8]
    if codes.dtype == types[0] and (scales > 0).all() and not zeros.any() and not biases.any():
        return Matrix(codes, scales)
    if (whole := _as_integers(codes)) is None:
        return None
    return _shifted(whole, scales, biases - zeros * scales, types)


def _terms(found: Affine) -> list[Array] | None:
    """The zero points, scales and biases, in the same blocks."""
    terms = []
    for x, default in ((found.zero, 0), (found.scale, 1), (found.bias, 0)):
        if (array := evaluated(x) if x else np.full((1, 1), default)) is None:
            return None
        terms.append(without_runs(array).astype(F64))
    rows, blocks = (math.lcm(*(x.shape[axis] for x in terms)) for axis in (0, 1))
    rows = 1 if rows == blocks == 1 else bounds(found.codes.shape[0]).hi
    if blocks == found.codes.shape[1] or not all(np.isfinite(x).all() for x in terms):
        return None
    return [x.repeat(rows // len(x), 0).repeat(blocks // x.shape[1], 1) for x in terms]


def _as_integers(codes: Array) -> Array | None:
    numbers = codes.astype(np.int16) if codes.dtype.itemsize == 1 else codes
    if not -_LARGEST_CODE <= float(numbers.min()) <= float(numbers.max()) <= _LARGEST_CODE:
        return None
    whole = numbers.astype(np.int16, copy=False)
    return whole if is_integer(codes.dtype) or (whole == codes).all() else None


def _shifted(codes: Array, scales: Array, offsets: Array, types: list[DType]) -> Matrix | None:
    """Each block takes in as much of its offset as leaves its codes within the type."""
    blocks = codes.reshape(len(scales), scales.shape[1], -1)
    if (scales <= 0).any():
        blocks = blocks * np.sign(scales).astype(np.int16)[..., None]
        scales = np.where(scales == 0, abs(scales).max() or 1, abs(scales))
    low, high = blocks.min(2), blocks.max(2)
    for dtype in types:
        least, most = full_range(dtype).lo - low, full_range(dtype).hi - high
        if (least <= most).all():
            shifts = np.clip(np.rint(offsets / scales), least, most)
            stored = (blocks + shifts.astype(np.int16)[..., None]).astype(I8)
            left = offsets - shifts * scales
            stored = stored.reshape(codes.shape).astype(dtype, copy=False)
            return Matrix(stored, scales, left if left.any() else None)
    return None
