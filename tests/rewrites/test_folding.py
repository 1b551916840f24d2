"""Ops on constants become constants with XLA's values, unless that would cost memory."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from hlo2trt_plan.limits import Limits
from tests.harness import bf16, f32, i32, normal, plan_of, small
from tests.rewrites.trials import assert_right, case, table, varying

X, N = f32([-2.5, 0.3, -0.0, 300.7, np.nan]), i32([-7, 7, 0, -(2**31), 5])
M, LARGE = normal(3, 4), normal(70, 70)
Z, NIBBLES = np.array([1 + 2j, 3j], np.complex64), np.array([7, -8, 3, 1], ml_dtypes.int4)
convert = lax.convert_element_type


def of_constants(function, ops="", **how):
    return case(lambda x: function(), X, ops=ops, **how)


def staged(array):
    """Neither JAX nor XLA folds what is done to this."""
    return lax.optimization_barrier(array)


test_values = table(
    {
        "arithmetic": of_constants(lambda: [lax.exp(X / 99), lax.mul(N, N), lax.lt(X, X[::-1])]),
        "a select": of_constants(lambda: lax.select(N > 0, X, -X)),
        "division by 0 and -1": of_constants(
            lambda: [op(staged(N), staged(i32([2, 0, 0, -1, -2]))) for op in (lax.div, lax.rem)]
        ),
        "shifts": of_constants(lambda: lax.shift_left(N, i32(3)), ops=None),
        "f64 stays exact": of_constants(lambda: convert(lax.add(2.0**40, 1.0), np.int64)),
        "halves round once": of_constants(lambda: lax.logistic(f32([-12, 3]).astype(np.float16))),
        "floats saturate": of_constants(lambda: [convert(staged(X), t) for t in (np.int8, bool)]),
        "floats beyond i64": of_constants(lambda: convert(staged(f32([1e30, 1])), np.int64), None),
        "floats beyond i32": of_constants(lambda: convert(staged(f32([1e30, 1])), np.int32)),
        "integers wrap": of_constants(lambda: convert(staged(np.int64([2**60 + 1])), np.int8)),
        "floats keep fractions": of_constants(lambda: convert(staged(X), bf16)),
        "between small types": of_constants(
            lambda: [
                convert(staged(NIBBLES), np.int32),
                convert(staged(X.astype(bf16)), np.float16),
            ]
        ),
        "bits": of_constants(lambda: lax.bitcast_convert_type(X[:4], np.int32)),
        "bits of nibbles": of_constants(
            lambda: convert(lax.bitcast_convert_type(NIBBLES, jnp.uint4), np.int32), None
        ),
        "nibbles": of_constants(lambda: convert(lax.div(NIBBLES, NIBBLES[::-1]), np.int32), None),
        "complex numbers": of_constants(lambda: [lax.div(Z, Z[::-1]), lax.abs(Z)], None),
        "total order": of_constants(lambda: lax.lt_to_p.bind(staged(X), staged(abs(X))), None),
        "moves": of_constants(
            lambda: lax.rev(jnp.concatenate([staged(M).T[1:, ::2], staged(M)[:, :2]]), [0]).ravel()
        ),
        "a gather": of_constants(lambda: staged(M)[i32([2, 0, 1])]),
        "reductions": of_constants(lambda: [jnp.sum(M, 1), jnp.max(N), jnp.any(N > 0)]),
        "a sum of halves": of_constants(
            lambda: lax.reduce(np.arange(40, dtype=bf16), bf16(0), lax.add, [0]), None
        ),
        "a reducer of two steps": of_constants(
            lambda: lax.reduce(abs(N[:3]), i32(0), lambda a, b: a + b + a * b, [0]), None
        ),
        "two results": of_constants(lambda: lax.sort([N, X]), None),
        "a slice from a size": case(
            lambda x: lax.slice(M, (x.size - 4, 0), (x.size - 3, 4)),
            X,
            given=["n >= 4", "n <= 6"],
            **varying("n", n=(4, 6)),
        ),
        "a repeat by a size": case(
            lambda x: jnp.broadcast_to(M[0], (x.size, 4)).sum(0), X, **varying("n", n=(1, 6))
        ),
    }
)

COLUMN, WEIGHTS = normal(70, 1), small(20, 20, dtype=np.int8)

test_memory = table(
    {
        "as large as its operand": of_constants(lambda: lax.neg(LARGE)),
        "small, though it grows": of_constants(lambda: lax.mul(COLUMN[:8], COLUMN[:8].T)),
        "an outer product": of_constants(lambda: lax.mul(COLUMN, COLUMN.T), "multiply"),
        "a sum of two large ones": of_constants(
            lambda: lax.add(normal(70, 70, 1), normal(70, 70, 1).reshape(70, 70, 1)[:, :, [0]] + 1)
        ),
        "large ones joined": of_constants(lambda: lax.concatenate([LARGE, -LARGE], 0)),
        "two that make a larger one": of_constants(
            lambda: lax.add(normal(50, 2, 1, 25), normal(50, 1, 2, 25)), "add"
        ),
        "beyond the limit": of_constants(
            lambda: lax.neg(LARGE), "negate", limits=Limits(folded_bytes=1000)
        ),
        "a view beyond the limit": of_constants(
            lambda: staged(LARGE).T, limits=Limits(folded_bytes=1000)
        ),
        "a repeated row": of_constants(lambda: jnp.broadcast_to(M[0], (3, 4)), "broadcast_in_dim"),
        "a repeated row, reshaped": of_constants(
            lambda: jnp.broadcast_to(M[0], (3, 4)).reshape(2, 6), "broadcast_in_dim reshape"
        ),
        "quantized weights": of_constants(lambda: convert(staged(WEIGHTS), np.float32), "convert"),
        "what is no quantized weight": of_constants(
            lambda: [
                convert(staged(WEIGHTS), np.int32),
                *(convert(staged(x), np.float32) for x in (WEIGHTS > 3, WEIGHTS[0], i32(WEIGHTS))),
            ]
        ),
        "small weights joined": of_constants(
            lambda: lax.concatenate([staged(M.astype(jnp.float8_e4m3fn))] * 2, 0)
        ),
        "a copy of what is read once": of_constants(lambda: staged(LARGE).T.ravel()),
    }
)


def test_a_vast_repetition_is_left_to_the_engine():
    def repeated(rows):
        return jnp.broadcast_to(staged(M[0]), (rows, 2**15, 4))

    assert "reduce" not in plan_of(lambda: repeated(1).sum()).module
    assert "reduce" in plan_of(lambda: repeated(2**14).sum()).module


@pytest.mark.slow
def test_a_constant_beyond_f32_stays_finite_when_f64_is_narrowed():
    def function(x):
        return (x.astype(np.float64) * 0 * 1e300).astype(np.float32)

    assert_right(function, X[:4])
