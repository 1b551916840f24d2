"""Triangular solves, and the Cholesky and LU factorisations."""

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I32
from hlo2trt_plan.lowering.solvers import matrices as m
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import select
from hlo2trt_plan.sizes.expressions import Dim, bounds, minimum


def solve(form: o.TriangularSolve, a: Value, b: Value) -> Value:
    """Forward substitution, after turning the problem into one on the left with a lower matrix."""
    left, turned = form.left_side, (form.transpose != "NO_TRANSPOSE") == form.left_side
    a = m.conjugate(a) if form.transpose == "ADJOINT" else a
    a, b = m.mirrored(a) if turned else a, b if left else m.mirrored(b)
    backward = [] if form.lower != turned else [a.rank - 2]
    a = emit.reverse(a, backward + [a.rank - 1] * len(backward))
    rows, _ = m.rows_and_columns(a)

    def step(index: Value, x: Value) -> list[Value]:
        column, solved = m.column(a, index), m.row(x, index)
        if not form.unit_diagonal:
            solved /= m.row(column, index)
        return [select(rows > index, x - column * solved, select(rows < index, x, solved))]

    x = emit.reverse(emit.repeat(a.shape[-1], step, [emit.reverse(b, backward)])[0], backward)
    return x if left else m.mirrored(x)


def cholesky(a: Value, *, lower: bool) -> Value:
    """As XLA: the other triangle is 0, and a matrix that is not positive definite gives NaN."""
    x, info = cholesky_in_place(a, lower=lower)
    rows, columns = m.rows_and_columns(a)
    x = select(rows >= columns if lower else rows <= columns, x, 0)
    return select(info > 0, complex(np.nan, np.nan) if a.dtype.kind == "c" else np.nan, x)


def cholesky_in_place(a: Value, *, lower: bool) -> tuple[Value, Value]:
    """As LAPACK: the other triangle stays as it is, and `info` tells of a failure."""
    rows, columns = m.rows_and_columns(a)

    def step(index: Value, x: Value) -> list[Value]:
        column = m.column(x, index)
        pivot = m.real(m.row(column, index))
        if a.dtype.kind == "c":
            column = select(rows.equals(index), emit.convert(pivot, a.dtype), column)
        column = m.over(column, m.sqrt(pivot))
        rest = select(columns > index, x - column * m.adjoint(column), x)
        return [select(columns.equals(index), column, rest)]

    given = a if lower else m.mirrored(a)
    (x,) = emit.repeat(a.shape[-1], step, [given])
    info = m.first_failure(emit.is_nan(m.diagonal(m.real(x))))
    x = select(rows >= columns, x, given)
    return x if lower else m.mirrored(x), info


def lu(a: Value) -> list[Value]:
    """Both factors in one matrix, the row that each step swapped in counted from 1, and `info`."""
    (count, height, width), (rows, columns) = a.shape, m.rows_and_columns(a)
    steps = minimum(height, width)

    def step(index: Value, x: Value, pivots: Value) -> list[Value]:
        sizes = m.rough_size(m.column(x, index))
        sizes = select(rows < index, -1, select(emit.is_nan(sizes), 0, sizes))
        is_largest = sizes.equals(emit.reduce(o.Maximum, sizes, [1], any_nan=True))
        chosen = emit.reduce(o.Minimum, select(is_largest, rows, height - 1), [1])
        top = _row_of_each(x, chosen)
        x = select(rows.equals(index), top, select(rows.equals(chosen), m.row(x, index), x))
        pivot = m.column(top, index)
        factors = m.column(x, index) / select(pivot.equals(0), 1, pivot)
        below = select(columns > index, x - factors * top, select(columns < index, x, factors))
        is_now = emit.iota(steps, I32).equals(index)
        return [select(rows > index, below, x), select(is_now, chosen + 1, pivots)]

    x, pivots = emit.repeat(steps, step, [a, emit.full((count, 1, steps), 0, I32)])
    return [x, pivots, m.first_failure(emit.narrow(m.diagonal(x), 2, 0, steps).equals(0))]


def permutation(pivots: Value, size: Dim) -> Value:
    """The order of rows after each is swapped in turn with the one that `pivots` names."""
    count, steps = pivots.shape
    rows = emit.iota(size, I32, 1, 3)

    def step(index: Value, order: Value) -> list[Value]:
        chosen = emit.reshape(m.column(pivots, index), (count, 1, 1))
        swapped = select(rows.equals(chosen), m.row(order, index), order)
        swapped = select(rows.equals(index), _row_of_each(order, chosen), swapped)
        return [select((chosen >= 0) & (chosen < size), swapped, order)]

    return emit.repeat(minimum(steps, size), step, [emit.broadcast(rows, (count, size, 1))])[0]


def _row_of_each(x: Value, chosen: Value) -> Value:
    count, height, width = x.shape
    dtype = emit.index_type(count * height)
    places = emit.convert(emit.clamped(emit.reshape(chosen, (count, 1)), height - 1), dtype)
    places = emit.assume(
        places + emit.iota(count, dtype, 0, 2) * height, 0, bounds(count * height).hi
    )
    return emit.take(emit.reshape(x, (count * height, width)), places)
