"""Eigenvalues of symmetric matrices, and singular values, by rotating disjoint pairs at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I32, Array
from hlo2trt_plan.lowering.solvers import householder
from hlo2trt_plan.lowering.solvers import matrices as m
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import select
from hlo2trt_plan.simplify.signs import is_finite
from hlo2trt_plan.sizes.expressions import Dim

LARGEST = 128
_MOST_SWEEPS = 40
"""About ten are needed. A matrix that is not done by then reports a failure, as LAPACK would."""


@dataclass(frozen=True)
class _Rotation:
    """Each column becomes `cosine` times itself plus `sine` times its partner."""

    partners: Value
    cosine: Value
    sine: Value
    is_active: Value

    @staticmethod
    def clearing(partners: Value, weights: Value, coupling: Value, tolerance: float) -> "_Rotation":
        """Of a Hermitian matrix with `weights` on its diagonal and `coupling` between partners."""
        here, theirs = emit.iota(partners.shape[0], I32), emit.take(weights, partners, 2)
        leads = here < partners
        coupling = select(leads, coupling, m.conjugate(emit.take(coupling, partners, 2)))
        size, gap = abs(coupling), theirs - weights
        noise = m.sqrt(abs(weights)) * m.sqrt(abs(theirs)) * tolerance
        is_active = (size > noise) & (size > tolerance**4) & ~here.equals(partners)
        ratio = abs(gap) / (size * 2)
        tangent = select(is_active, 1 / (ratio + m.sqrt(ratio * ratio + 1)), 0)
        tangent = select((gap > 0) | (gap.equals(0) & leads), -tangent, tangent)
        cosine = 1 / m.sqrt(tangent * tangent + 1)
        phase = m.over(m.conjugate(coupling), select(is_active, size, 1))
        return _Rotation(partners, cosine, m.times(phase, tangent * cosine), is_active)

    def of_columns(self, x: Value) -> Value:
        return m.times(x, self.cosine) + emit.take(x, self.partners, 2) * self.sine

    def of_rows(self, x: Value) -> Value:
        theirs = emit.take(x, self.partners, 1)
        return m.times(x, m.mirrored(self.cosine)) + theirs * m.adjoint(self.sine)


def eigen(a: Value, *, lower: bool) -> list[Value]:
    """Vectors, values in ascending order, and `info`."""
    (count, size, _), (rows, columns) = a.shape, m.rows_and_columns(a)
    a = select(rows > columns if lower else rows < columns, a, m.adjoint(a))
    scale = m.scale_of(a, [1, 2])

    def entries(x: Value, places: Value) -> Value:
        return emit.take(emit.reshape(x, (count, 1, size * size)), columns * size + places, 2)

    def step(partners: Value, x: Value) -> tuple[_Rotation, Value]:
        weights, coupling = m.real(entries(x, columns)), entries(x, partners)
        turn = _Rotation.clearing(partners, weights, coupling, _epsilon(a) / 2)
        is_cleared = turn.is_active & rows.equals(partners)
        return turn, select(is_cleared, 0, turn.of_rows(turn.of_columns(x)))

    x, vectors, info = _until_diagonal(m.over(a, scale), step)
    values, vectors = _in_order(m.real(entries(x, columns)), "LT", vectors)
    return [vectors, values * scale, info]


def singular(a: Value, left_count: Dim, right_count: Dim) -> list[Value]:
    """Values in descending order, that many left and right vectors as columns, and `info`."""
    _, height, width = a.shape
    assert isinstance(height, int) and isinstance(width, int)
    if height < width:
        values, right, left, info = singular(m.adjoint(a), right_count, left_count)
        return [values, left, right, info]
    scale = m.scale_of(a, [1, 2])

    def step(partners: Value, x: Value) -> tuple[_Rotation, Value]:
        weights = m.real(m.inner_products(x, x))
        coupling = m.inner_products(x, emit.take(x, partners, 2))
        turn = _Rotation.clearing(partners, weights, coupling, _epsilon(a) * math.sqrt(height))
        return turn, turn.of_columns(x)

    x, right, info = _until_diagonal(m.over(a, scale), step)
    values, x, right = _in_order(m.sqrt(m.real(m.inner_products(x, x))), "GT", x, right)
    # The columns are orthogonal but may be 0. Q has their directions, and completes them.
    vectors, factors = householder.factored(x)
    flips = emit.pad_axis(m.real(m.diagonal(vectors)) < 0, False, 2, 0, left_count - width)
    left = householder.basis(vectors, factors, left_count)
    return [values * scale, select(flips, -left, left), right, info]


def _until_diagonal(
    a: Value, step: Callable[[Value, Value], tuple[_Rotation, Value]]
) -> Sequence[Value]:
    """The rotated matrix, the product of the rotations, and whether that failed."""
    count, _, size = a.shape
    assert isinstance(size, int)
    rounds = len(schedule := _tournament(size))

    def goes_on(index: Value, idle: Value, *_: Value) -> Value:
        return (emit.reduce(o.Minimum, idle, [0]) < rounds) & (index < rounds * _MOST_SWEEPS)

    def advance(index: Value, idle: Value, x: Value, vectors: Value) -> list[Value]:
        now = emit.clamped(index - index / rounds * rounds, rounds - 1)
        turn, x = step(emit.look_up(schedule, now, I32), x)
        idle = select(emit.reduce(o.Or, turn.is_active, [2]), 0, idle + 1)
        return [index + 1, idle, x, turn.of_columns(vectors)]

    counters = emit.full((), 0, I32), emit.full((count, 1, 1), 0, I32)
    _, idle, x, vectors = emit.loop(goes_on, advance, [*counters, a, m.identity(a, size, size)])
    is_sound = emit.reduce(o.And, is_finite(m.rough_size(a)), [1, 2])
    return x, vectors, emit.convert((idle < rounds) | ~is_sound, I32)


def _tournament(size: int) -> Array:
    """For each round, each index's partner, or itself. Every two meet once."""
    odd = size - 1 + size % 2
    rounds, players = np.ogrid[:odd, :odd]
    partners = (2 * rounds - players) % odd
    if odd == size:
        return np.asarray(partners)
    return np.hstack([np.where(partners == players, odd, partners), rounds])


def _in_order(values: Value, direction: str, *matrices: Value) -> list[Value]:
    """Sorts a row of values, and columns with them."""
    count, _, size = values.shape
    places = emit.broadcast(emit.iota(size, I32), values.shape)
    comes_first = emit.comparing(
        [values.dtype, I32], lambda a, b, *_: [emit.op(o.Compare(direction), a, b)]
    )
    values, places = emit.sort([values, places], 2, comes_first)
    places = emit.reshape(places, (count, size)) + emit.iota(count, I32, 0, 2) * size
    tables = (emit.reshape(m.mirrored(x), (count * size, x.shape[1])) for x in matrices)
    return [values, *(m.mirrored(emit.take(table, places)) for table in tables)]


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)
