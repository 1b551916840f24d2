"""What the solvers share. A matrix is the last two axes, and a vector keeps both."""

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I32
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim


def rows_and_columns(matrix: Value) -> tuple[Value, Value]:
    return emit.iota(matrix.shape[-2], I32, 0, 2), emit.iota(matrix.shape[-1], I32)


def row(x: Value, index: Value) -> Value:
    return emit.take(x, emit.reshape(index, [1]), x.rank - 2)


def column(x: Value, index: Value) -> Value:
    return emit.take(x, emit.reshape(index, [1]), x.rank - 1)


def mirrored(x: Value) -> Value:
    return emit.move_axis(x, -1, -2)


def real(x: Value) -> Value:
    return emit.op(o.Real(), x) if x.dtype.kind == "c" else x


def imag(x: Value) -> Value:
    return emit.op(o.Imag(), x) if x.dtype.kind == "c" else emit.full(x.shape, 0, x.dtype)


def conjugate(x: Value) -> Value:
    return emit.op(o.Complex(), real(x), -imag(x)) if x.dtype.kind == "c" else x


def adjoint(x: Value) -> Value:
    return conjugate(mirrored(x))


def times(x: Value, factor: Value) -> Value:
    """By a real one."""
    if x.dtype.kind != "c":
        return x * factor
    return emit.elementwise(o.Complex(), real(x) * factor, imag(x) * factor)


def over(x: Value, divisor: Value) -> Value:
    """By a real one."""
    if x.dtype.kind != "c":
        return x / divisor
    return emit.elementwise(o.Complex(), real(x) / divisor, imag(x) / divisor)


def rough_size(x: Value) -> Value:
    """The sum of its parts' sizes."""
    return abs(real(x)) + abs(imag(x)) if x.dtype.kind == "c" else abs(x)


def scale_of(x: Value, axes: list[int]) -> Value:
    """A positive number near the largest size, by which no square overflows."""
    largest = emit.reduce(o.Maximum, rough_size(x), axes, any_nan=True)
    return emit.select(largest > 0, largest, 1)


def inner_products(a: Value, b: Value) -> Value:
    """Of columns."""
    return emit.reduce(o.Add, conjugate(a) * b, [a.rank - 2])


def sqrt(x: Value) -> Value:
    return emit.elementwise(o.Sqrt(), x)


def identity(like: Value, rows: Dim, columns: Dim) -> Value:
    ones = emit.iota(rows, I32, 0, 2).equals(emit.iota(columns, I32))
    return emit.broadcast(emit.convert(ones, like.dtype), (*like.shape[:-2], rows, columns))


def diagonal(x: Value) -> Value:
    """As a row."""
    rows, columns = rows_and_columns(x)
    return emit.reduce(o.Add, emit.select(rows.equals(columns), x, 0), [x.rank - 2])


def first_failure(failed: Value) -> Value:
    """LAPACK's `info`: the first place in a row that holds true, counted from 1, or else 0."""
    none = np.iinfo(I32).max
    places = emit.select(failed, emit.iota(failed.shape[-1], I32) + 1, none)
    first = emit.reduce(o.Minimum, places, [failed.rank - 1])
    return emit.select(first.equals(none), 0, first)
