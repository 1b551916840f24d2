"""QR by reflections, in LAPACK's form and with its signs."""

from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I32
from hlo2trt_plan.lowering.solvers import matrices as m
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import select
from hlo2trt_plan.simplify.signs import with_sign_of
from hlo2trt_plan.sizes.expressions import Dim, minimum


def factored(a: Value) -> list[Value]:
    """R with the reflections' vectors below it, and a row of their factors."""
    (count, height, width), (rows, columns) = a.shape, m.rows_and_columns(a)
    steps = minimum(height, width)

    def step(index: Value, x: Value, factors: Value) -> list[Value]:
        column = select(rows < index, 0, m.column(x, index))
        scale = m.scale_of(column, [1])
        column = m.over(column, scale)
        head, tail = m.row(column, index), select(rows > index, column, 0)
        rest = m.real(m.inner_products(tail, tail))
        is_done = rest.equals(0) & m.imag(head).equals(0)
        length = -with_sign_of(m.sqrt(m.real(m.conjugate(head) * head) + rest), m.real(head))
        gap = head - emit.convert(length, a.dtype)
        factor = select(is_done, 0, m.over(-gap, length))
        vector = select(rows.equals(index), 1, tail / select(is_done, 1, gap))

        corner = select(is_done, m.column(x, index), emit.convert(length * scale, a.dtype))
        stored = select(rows > index, vector, select(rows < index, x, corner))
        x = select(columns > index, _reflected(x, vector, m.conjugate(factor)), x)
        is_now = emit.iota(steps, I32).equals(index)
        return [select(columns.equals(index), stored, x), select(is_now, factor, factors)]

    return [*emit.repeat(steps, step, [a, emit.full((count, 1, steps), 0, a.dtype)])]


def applied(vectors: Value, factors: Value, x: Value, *, adjoint: bool) -> Value:
    """Q x, or that of Q's adjoint."""
    steps, (rows, _) = factors.shape[-1], m.rows_and_columns(vectors)

    def step(index: Value, x: Value) -> list[Value]:
        index = index if adjoint else emit.clamped(-index + (steps - 1), steps - 1)
        factor, is_head = m.column(factors, index), emit.convert(rows.equals(index), x.dtype)
        vector = select(rows > index, m.column(vectors, index), is_head)
        return [_reflected(x, vector, m.conjugate(factor) if adjoint else factor)]

    return emit.repeat(steps, step, [x])[0]


def basis(vectors: Value, factors: Value, width: Dim) -> Value:
    """The first columns of Q."""
    return applied(vectors, factors, m.identity(vectors, vectors.shape[1], width), adjoint=False)


def _reflected(x: Value, vector: Value, factor: Value) -> Value:
    return x - vector * (factor * m.inner_products(vector, x))
