"""Fourier transforms: one product for a short length, and stages of them for a long one."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, Array
from hlo2trt_plan.lowering.pairs.pair import Pair
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.layout import unbroadcast
from hlo2trt_plan.sizes.expressions import product

_LONGEST_PRODUCT, _LONGEST_REAL_PRODUCT = 256, 512
"""Their matrices take a megabyte. Below that, the work costs less than a stage's traffic."""
_LARGEST_RADIX = 64
_FORWARD, _BACKWARD = -1, 1


def transform(kind: o.Fft, x: Pair) -> Pair | Value:
    *others, length = kind.lengths
    rank, sign = x.real.rank, _BACKWARD if kind.direction[0] == "I" else _FORWARD

    def along_the_others(x: Pair) -> Pair:
        for axis, size in enumerate(others, rank - len(kind.lengths)):
            x = _along(x, axis, partial(_scaled_dft, length=size, sign=sign))
        return x

    if kind.direction == "IRFFT":
        return _along(along_the_others(x), rank - 1, partial(_of_half_spectrum, length=length)).real
    if kind.direction == "RFFT":
        return along_the_others(_along(x, rank - 1, partial(_half_spectrum, length=length)))
    return along_the_others(_along(x, rank - 1, partial(_scaled_dft, length=length, sign=sign)))


def _along(x: Pair, axis: int, of_rows: Callable[[Pair], Pair]) -> Pair:
    x = x.map(emit.move_axis, axis, -1)
    *batch, length = x.real.shape
    rows = of_rows(x.map(emit.reshape, (product(batch), length)))
    return rows.map(emit.reshape, (*batch, rows.real.shape[1])).map(emit.move_axis, -1, axis)


def _scaled_dft(x: Pair, length: int, sign: int) -> Pair:
    return _dft(x, length, sign, 1 / length if sign == _BACKWARD else 1)


def _half_spectrum(x: Pair, length: int) -> Pair:
    kept = length // 2 + 1
    if length <= _LONGEST_REAL_PRODUCT:
        return _product(x, _roots(length, kept, length, _FORWARD))
    return _dft(x, length, _FORWARD).map(emit.narrow, 1, 0, kept)


def _of_half_spectrum(x: Pair, length: int) -> Pair:
    """Only its real part is of use. Each frequency counts for its mirror image too."""
    frequencies = np.arange(length // 2 + 1)
    weights = np.where(2 * frequencies % length, 2, 1) / length
    if length <= _LONGEST_REAL_PRODUCT:
        matrix = _roots(len(weights), length, length, _BACKWARD) * weights[:, None]
        return Pair.of_real(_sum_of_products(x, matrix.real, -matrix.imag))
    x = x.map(Value.__mul__, emit.constant(weights.astype(F32)))
    return _dft(x.map(emit.pad_axis, 0, 1, 0, length - len(weights)), length, _BACKWARD)


def _dft(x: Pair, length: int, sign: int, scale: float = 1) -> Pair:
    """Of each row."""
    if length <= _LONGEST_PRODUCT:
        return _product(x, _roots(length, length, length, sign) * scale)
    if (radix := _radix(length)) == length:
        return _as_convolution(x, length, sign, scale)
    # Cooley and Tukey: a row is a matrix, transformed down its columns and then along its rows.
    rows, rest = x.real.shape[0], length // radix
    x = x.map(emit.reshape, (rows, radix, rest))
    x = _along(x, 1, partial(_dft, length=radix, sign=sign))
    x *= Pair.constant(_roots(radix, rest, length, sign))
    x = _along(x, 2, partial(_dft, length=rest, sign=sign, scale=scale))
    return x.map(emit.move_axis, 1, 2).map(emit.reshape, (rows, length))


def _radix(length: int) -> int:
    """The divisor that makes the stages most alike; the length itself if it is prime."""
    small = [each for each in range(2, math.isqrt(length) + 1) if length % each == 0]
    stages = max(math.ceil(math.log(length, _LARGEST_RADIX)), 2)
    return min(small, key=lambda x: abs(math.log(x) * stages - math.log(length)), default=length)


def _as_convolution(x: Pair, length: int, sign: int, scale: float) -> Pair:
    """Bluestein: jk = (j² + k² - (k - j)²) / 2, and a convolution may have any longer period."""
    period = next(filter(_has_small_factors, itertools.count(2 * length - 1)))
    chirp = _turns(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.concatenate([chirp, np.zeros(period - 2 * length + 1), chirp[:0:-1]]).conj()
    x = (x * Pair.constant(chirp)).map(emit.pad_axis, 0, 1, 0, period - length)
    x = _dft(x, period, _FORWARD) * Pair.constant(np.fft.fft(kernel) * (scale / period))
    return _dft(x, period, _BACKWARD).map(emit.narrow, 1, 0, length) * Pair.constant(chirp)


def _has_small_factors(number: int) -> bool:
    return pow(2 * 3 * 5, number.bit_length(), number) == 0


def _product(x: Pair, matrix: Array) -> Pair:
    """Two real products, which each give both parts."""
    a, b, count = matrix.real, matrix.imag, matrix.shape[1]
    both = _sum_of_products(x, np.hstack([a, b]), np.hstack([-b, a]))
    return Pair(emit.narrow(both, 1, 0, count), emit.narrow(both, 1, count, count))


def _sum_of_products(x: Pair, for_real: Array, for_imag: Array) -> Value:
    total = emit.matmul(x.real, emit.constant(for_real.astype(F32)))
    if unbroadcast(x.imag).scalar == 0:
        return total
    return total + emit.matmul(x.imag, emit.constant(for_imag.astype(F32)))


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    return _turns(np.outer(np.arange(rows), np.arange(columns)), length, sign)


def _turns(steps: Array, period: int, sign: int) -> Array:
    """exp(±2πi steps / period), exact at each quarter turn so that zeros are zeros."""
    quarters, rest = np.divmod(4 * (steps % period), period)
    turns = np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / period)
    return np.asarray(turns if sign == _BACKWARD else turns.conj())
