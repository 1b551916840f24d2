"""Reshapes, transposes, broadcasts and slices merge and move, and each element keeps its place."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt_plan.simplify.layout import regrouped
from tests.harness import f32, i32, normal
from tests.rewrites import patterns as p
from tests.rewrites.trials import assert_right, case, table, varying

V, M, T = normal(6), normal(4, 6), normal(2, 3, 4)
spread = jnp.broadcast_to
SUMS = {"atol": 1e-5}


def take(x, indices, axis=0):
    return jnp.take(x, indices, axis, mode="clip")


def size_of(x, *more):
    return jnp.stack([jnp.asarray(x.size + k, np.int32) for k in (0, *more)])


test_reshapes = table(
    {
        "there and back": case(lambda m: m.reshape(3, 8).reshape(4, 6), M, ops=""),
        "after the work": case(
            lambda a, b: (a.reshape(3, 8) + b.reshape(3, 8) * 2).reshape(4, 6),
            M,
            -M,
            ops="multiply add",
        ),
        "past a constant": case(lambda m: (m.ravel() + normal(24)).reshape(4, 6), M, ops="add"),
        "of one number": case(
            lambda m, s: s.reshape(1, 1) + m.reshape(6, 4),
            M,
            f32([[[2]]]),
            ops="reshape reshape add",
        ),
        "of both": case(
            lambda t, v: (v.reshape(1, 4) + t.reshape(6, 4)).reshape(2, 3, 4),
            T,
            normal(1, 1, 4),
            ops="add",
        ),
        "not of a constant that would be copied": case(
            lambda m: m.reshape(2, 12) * jnp.reshape(normal(2), (2, 1)), M
        ),
        "of a repeat, cut across": case(lambda v: spread(v, (4, 6)).reshape(6, 4), V),
        "of a repeat, with a last axis": case(
            lambda v: spread(v, (4, 6)).reshape(4, 6, 1), V, ops="reshape broadcast_in_dim"
        ),
        "not past another value": case(
            lambda m, v: m.ravel() + v, M, normal(24), ops="reshape add"
        ),
        "not across a row": case(lambda m: m.reshape(6, 4) + normal(4), M, ops="reshape add"),
        "not from another shape": case(
            lambda m, t: m.ravel() + t.ravel(), M, T, ops="reshape reshape add"
        ),
        "of the smaller operand": case(lambda m, v: m + v, M, V, ops="reshape add"),
        "of a repeat": case(
            lambda v: spread(v, (4, 6)).reshape(2, 2, 2, 3), V, ops="reshape broadcast_in_dim"
        ),
        "across a repeat": case(lambda v: spread(v, (4, 6)).reshape(3, 8), V),
        "with axes of size 1": case(
            lambda v: spread(v, (4, 1, 6)).reshape(2, 1, 2, 6), V, ops="reshape broadcast_in_dim"
        ),
        "of a repeat in the middle": case(
            lambda t: spread(t[:, :, None], (2, 3, 5, 4)).reshape(6, 5, 2, 2),
            T,
            ops="reshape broadcast_in_dim",
        ),
        "of a repeated number": case(
            lambda s: spread(s, (4, 6)).reshape(3, 8), f32(2), ops="reshape broadcast_in_dim"
        ),
        "of sizes": case(
            lambda v: size_of(v, 1).astype(np.float32).reshape(2, 1), V, **varying("n", n=(1, 9))
        ),
        "of a reduction's operand": case(lambda m: m[:, None].sum(2), M, ops="reduce", **SUMS),
        "of a reduction's axes": case(lambda m: m.reshape(6, 4).sum(1), M, **SUMS),
        "of two reduced operands": case(
            lambda m: lax.reduce(
                (m[None], -m[None]), (f32(0), f32(0)), lambda a, b: (a[0] + b[0], a[1] + b[1]), [1]
            ),
            M,
            **SUMS,
        ),
    }
)

test_broadcasts = table(
    {
        "twice": case(
            lambda v: spread(spread(v, (1, 4, 6)), (2, 4, 6)), V, ops="reshape broadcast_in_dim"
        ),
        "after the work": case(
            lambda v: -spread(v, (4, 6)), V, ops="negate reshape broadcast_in_dim"
        ),
        "transposed": case(lambda v: spread(v, (4, 6)).T, V, ops="reshape broadcast_in_dim"),
        "reversed": case(lambda v: spread(v, (4, 6))[::-1], V, ops="reshape broadcast_in_dim"),
        "sliced": case(
            lambda v: spread(v, (4, 6))[1:3, 2:], V, ops="reshape slice broadcast_in_dim"
        ),
        "gathered": case(
            lambda v, i: take(spread(v, (4, 6)), i), V, i32([3, 1]), ops="reshape broadcast_in_dim"
        ),
    }
)

test_slices = table(
    {
        "of everything": case(lambda m: lax.slice(m, (0, 0), (4, 6)), M, ops=""),
        "of a slice": case(lambda v: lax.slice(v[1:], [1], [5], [2]), V, ops="slice"),
        "of one part": case(lambda a, b: jnp.concatenate([a, b])[6:], V, -V, ops=""),
        "across parts": case(lambda a, b: jnp.concatenate([a, b])[3:9], V, -V),
        "of every other": case(
            lambda a, b: lax.slice(jnp.concatenate([a, b]), [0], [12], [2]), V, -V
        ),
        "longer than a part": case(lambda a, b: jnp.concatenate([a, b])[:8], V, -V),
        "by padding": case(lambda v: lax.pad(v, f32(0), [(-1, -2, 0)]), V, ops="slice"),
        "with padding": case(lambda v: lax.pad(v, f32(0), [(-1, 2, 0)]), V, ops="pad"),
        "padding by a size": case(
            lambda v: lax.pad(v, f32(0), [(v.size, 0, 0)]), V, **varying("n", n=(1, 9))
        ),
        "padding of nothing": case(
            lambda v, s: lax.pad(v, s, [(1, 2, 0)]), V[:0], f32(3), ops="reshape broadcast_in_dim"
        ),
        "padding between": case(lambda m: lax.pad(m, f32(7), [(0, 0, 0), (0, 0, 1)]), M),
        "padding between one": case(lambda v: lax.pad(v, f32(7), [(0, 0, 2)]), V[:1], ops=""),
        "empty parts": case(lambda v: lax.concatenate([v, v[:0]], 0), V, ops=""),
        "some empty parts": case(lambda v: lax.concatenate([v, v[:0], v], 0), V, ops="concatenate"),
        "reversed twice": case(lambda m: lax.rev(lax.rev(m, [0]), [0, 1]), M, ops="reverse"),
        "one row reversed": case(lambda m: lax.rev(m, [0]), M[:1], ops=""),
    }
)

test_gathers = table(
    {
        "in even steps": case(lambda v: take(v, i32([1, 3, 5])), V, ops="slice"),
        "in uneven steps": case(lambda v: take(v, i32([1, 3, 4])), V),
        "backward": case(lambda v: take(v, i32([4, 2, 0])), V),
        "of a count": case(
            lambda v: take(v, lax.iota(np.int32, v.size - 1)),
            V,
            **varying("n", n=(2, 9)),
            ops="slice",
        ),
        "of repeated indices": case(
            lambda v, i: take(v, spread(i, (3, 2))),
            V,
            i32([4, 1]),
            ops="maximum minimum gather reshape broadcast_in_dim",
        ),
        "of flattened indices": case(
            lambda v, i: take(v, i.ravel()),
            V,
            i32([[4, 1], [0, 2]]),
            ops="maximum minimum reshape gather",
        ),
    }
)


def stored(rows, scatter=lax.scatter):
    def function(v, updates):
        indices = (rows(v) if callable(rows) else rows)[:, None]
        return scatter(v, indices, updates, lax.ScatterDimensionNumbers((), (0,), (0,)))

    return function


def every_row(v):
    return lax.iota(np.int32, v.size)


LONG = normal(5000)
"""A shorter count becomes a constant."""

test_scatters = table(
    {
        "past the end": case(stored(i32([9])), V, V[:1], ops=""),
        "to distinct rows": case(stored(i32([4, 1]), lax.scatter_add), V, V[:2]),
        "to one row twice": case(stored(i32([4, 1, 4]), lax.scatter_add), V, V[:3], **SUMS),
        "to rows from data": case(lambda v, i: v.at[i].add(v[:3]), V, i32([4, 1, 4]), **SUMS),
        "over every row": case(stored(every_row), LONG, -LONG, ops=""),
        "adding to every row": case(stored(every_row, lax.scatter_add), LONG, LONG),
        "over the first rows": case(lambda v, u: stored(every_row(u))(v, u), LONG, -LONG[1:]),
        "over every row, backward": case(stored(i32([5, 4, 3, 2, 1, 0])), V, -V),
    }
)

test_reductions = table(
    {
        "of nothing": case(
            lambda m: lax.reduce(m, f32(0), lax.add, [0]), M[:0], ops="broadcast_in_dim"
        ),
        "of one": case(lambda m: m.sum(0), M[:1], ops="reshape"),
        "of one, by a body with a vector": case(
            lambda i: lax.reduce(
                i, i32(0), lambda a, b: (a + b + jnp.zeros(2, np.int32)).max() + a * b, [0]
            ),
            i32([2]),
        ),
        "from another number": case(lambda v: lax.reduce(v, f32(1), lax.max, [0]), V * 0.1),
        "in a type with no infinity": case(
            lambda v: lax.reduce(v, v.dtype.type(0.5), lax.max, [0]), V.astype(jnp.float8_e4m3fn)
        ),
        "of complex numbers": case(
            lambda z: lax.reduce(z, np.complex64(2), lax.mul, [0]),
            np.complex64([1j, 2 + 1j]),
            ops="reduce reshape",
        ),
    }
)

A, B, W = normal(2, 3, 4, 5), normal(2, 3, 5, 2), normal(5, 2)

test_products = table(
    {
        "with merged batches": case(
            lambda a, b: (a.reshape(6, 4, 5) @ b.reshape(6, 5, 2)).reshape(2, 3, 4, 2),
            A,
            B,
            ops="dot_general",
            **SUMS,
        ),
        "with batches merged differently": case(
            lambda a, b: a.reshape(6, 4, 5) @ spread(b, (3, 2, 5, 2)).reshape(6, 5, 2),
            A,
            B[:1, :2],
            **SUMS,
        ),
        "with one batch for all": case(
            lambda a, b: spread(a.reshape(1, 4, 5), (6, 4, 5)) @ b,
            A[:1, :1],
            B.reshape(6, 5, 2),
            **SUMS,
        ),
        "with batches that do not line up": case(
            lambda a, b: spread(a, (2, 3, 1, 4, 5)).reshape(2, 3, 4, 5) @ b.reshape(2, 3, 5, 2),
            A[:, :, None],
            B.reshape(3, 2, 1, 5, 2),
            **SUMS,
        ),
        "with a batch for each row of batches": case(
            lambda a, b: a.reshape(2, 3, 4, 5) @ b, A.reshape(3, 2, 1, 4, 5), B[:, :1], **SUMS
        ),
        "with other matrices in a batch": case(
            lambda a, b: a.reshape(6, 4, 5) @ b,
            A.reshape(2, 3, 5, 4),
            B.reshape(6, 5, 2),
            ops="reshape dot_general",
            **SUMS,
        ),
        "with regrouped rows": case(
            lambda a, b: a.reshape(3, 8, 5) @ b, A, B[0], ops="reshape dot_general", **SUMS
        ),
        "with merged rows": case(
            lambda a: (a.reshape(24, 5) @ W).reshape(2, 3, 4, 2), A, ops="dot_general", **SUMS
        ),
        "with merged rows, by a value": case(
            lambda a, w: a.reshape(24, 5) @ w, A, W, ops="reshape dot_general", **SUMS
        ),
        "with rows that are cut anew": case(lambda a: a.reshape(8, 15) @ normal(15, 2), A, **SUMS),
        "with rows in three axes": case(lambda a: a.reshape(6, 1, 20) @ normal(20, 2), A, **SUMS),
        "with a repeated batch": case(
            lambda a, w: a @ spread(w, (3, 5, 2)), A[0], W, ops="reshape dot_general", **SUMS
        ),
    }
)


def turned(function):
    """Between two transposes that cancel."""
    return lambda t: function(t.transpose(1, 2, 0)).transpose(2, 0, 1)


def first_of_each_row(t):
    return lax.reduce(t.T, f32(0), lambda a, b: jnp.where(a == 0, b, a), [0, 1])


test_transposes = table(
    {
        "twice": case(lambda t: t.transpose(1, 2, 0).transpose(1, 2, 0), T, ops="transpose"),
        "of axes of size 1": case(lambda m: m.T, M[:1], ops="reshape"),
        "around arithmetic": case(turned(lambda t: -t + normal(4, 2)), T, ops="negate add"),
        "of the smaller operand": case(
            lambda t, u: t + u.transpose(0, 2, 1), T, normal(1, 4, 3), ops="transpose add"
        ),
        "of one operand": case(lambda m, u: m.T + u, M, M.T, ops="transpose add"),
        "around a join": case(
            turned(lambda t: jnp.concatenate([t, -t], 1)), T, ops="negate concatenate"
        ),
        "of a later part": case(
            lambda m: jnp.concatenate([normal(1, 4), m.T]), M, ops="transpose concatenate"
        ),
        "of one part": case(
            lambda m, u: jnp.concatenate([m.T, u]), M, M.T, ops="transpose concatenate"
        ),
        "around padding": case(
            turned(lambda t: jnp.pad(t, ((1, 0), (0, 0), (0, 2)))), T, ops="pad"
        ),
        "around a mean": case(turned(lambda t: p.mean(t, 0)), T, ops="mean", **SUMS),
        "around a norm of the last axis": case(
            turned(lambda t: p.layer_norm(t, 1)), T, ops="layer_norm", **SUMS
        ),
        "around a norm of another axis": case(
            turned(p.layer_norm), T, ops="transpose layer_norm transpose", **SUMS
        ),
        "before a reducer that minds the order": case(
            first_of_each_row, T, ops="transpose reduce reshape"
        ),
        "before two reduced operands": case(
            lambda m: lax.reduce(
                (m.T, -m.T), (f32(0), f32(0)), lambda a, b: (a[0] + b[0], a[1] + b[1]), [1]
            ),
            M,
            **SUMS,
        ),
    }
)

test_chains = table(
    {
        "a reshape first": case(
            lambda m: m.T.reshape(2, 3, 4).transpose(1, 0, 2), M, ops="reshape transpose"
        ),
        "a reshape last": case(
            lambda t: t.swapaxes(0, 1).reshape(6, 4).T, T, ops="transpose reshape"
        ),
        "a reshape on each side": case(
            lambda m: m.T.reshape(2, 3, 2, 2).transpose(0, 2, 1, 3).reshape(4, 6),
            M,
            ops="reshape transpose reshape",
        ),
        "factors that join": case(
            lambda t: t.swapaxes(0, 1).reshape(6, 4).T.reshape(24), T, ops="transpose reshape"
        ),
        "cut unevenly": case(lambda m: m.T.reshape(4, 6).T.reshape(2, 12).T, M),
        "across a factor": case(
            lambda m: m.T.reshape(4, 6).T, M, ops="transpose reshape transpose"
        ),
        "with a reader halfway": case(
            lambda m: ((y := m.T.reshape(2, 3, 4)), y.transpose(1, 0, 2)),
            M,
            ops="transpose reshape transpose",
        ),
    }
)

ROWS, SQUARE = normal(2, 4, 5), normal(5, 5)


def of_rows(function, ops):
    return case(function, ROWS, **SUMS, ops=ops)


test_one_row = table(
    {
        "of a product": of_rows(lambda x: (-(x @ SQUARE))[:, 1:2], "slice dot_general negate"),
        "of a norm": of_rows(lambda x: p.layer_norm(x)[:, 1:2], "slice layer_norm"),
        "of a norm across rows": of_rows(
            lambda x: p.layer_norm(x, (1, 2))[:, 1:2], "layer_norm slice"
        ),
        "of a batch of products": of_rows(
            lambda x: (x @ x.mT)[1:], "transpose slice slice dot_general"
        ),
        "of light work": of_rows(lambda x: (-x)[:, 1:2], "negate slice"),
        "of a reversal": of_rows(
            lambda x: (x @ SQUARE)[:, ::-1][:, 1:2], "dot_general reverse slice"
        ),
        "long after a product": of_rows(
            lambda x: lax.fori_loop(0, 6, lambda _, y: jnp.sin(y), x @ SQUARE, unroll=True)[:, 1:2],
            "dot_general" + " sine" * 6 + " slice",
        ),
        "of what another reads": of_rows(
            lambda x: ((y := x @ SQUARE)[:, 1:2], y), "dot_general slice"
        ),
        "two rows": of_rows(lambda x: (x @ SQUARE)[:, 1:3], "dot_general slice"),
        "a column": of_rows(lambda x: (x @ SQUARE)[..., 1:2], "dot_general slice"),
        "with a stride": of_rows(
            lambda x: lax.slice(x @ SQUARE, (0, 1, 0), (2, 3, 5), (1, 2, 1)), "dot_general slice"
        ),
        "of two axes": of_rows(lambda x: (x @ SQUARE)[1:, 1:2], "dot_general slice"),
    }
)


@pytest.mark.slow
def test_a_chain_stays_one_where_a_single_transpose_would_have_too_many_axes():
    def function(x):
        y = x.reshape(2, 2, 2, 2, 32).T.reshape(2, 2, 2, 2, 2, 16)
        return y.transpose(4, 3, 2, 1, 0, 5).ravel()

    segments = assert_right(function, normal(512)).plan.segments
    assert [segment.backend for segment in segments] == ["tensorrt"]


@pytest.mark.parametrize("target", [(4, 6, 2), (4,), (3, 6)])
def test_nothing_regroups_into_another_number_of_elements(target):
    assert regrouped((1, 6), (4, 6), (2, 2, 6)) == (1, 1, 6)
    assert regrouped((1, 6), (4, 6), target) is None
