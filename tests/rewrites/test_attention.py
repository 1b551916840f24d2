"""Attention at the edges of its precondition, and what is known of its masks."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from tests.harness import as_text, assert_matches_xla, bf16, f32, normal, read
from tests.rewrites import patterns as p
from tests.rewrites.trials import assert_right, case, table, trial_of, varying

f16 = np.float16
Q, K, V = HEADS = [normal(2, 2, 4, 4, seed=seed) for seed in range(3)]
SUMS = {"atol": 1e-5}


def raised(function, *arrays, **how):
    return case(function, *arrays or HEADS, has="attention", **SUMS | how)


def left(function, *arrays, **how):
    return case(function, *arrays or HEADS, lacks="attention", **SUMS | how)


def through(dtype, x):
    return x.astype(dtype).astype(x.dtype)


def weighed(weigh):
    return p.attention(weigh=weigh)


def in_many_axes(q, k, v):
    scores = (q @ k.mT).reshape(2, 2, 2, 2, 2, 2, 4) * normal(2, 1, 2, 1, 2, 1, 1)
    return nn.softmax(scores).reshape(2, 2, 16, 4) @ v


def guarded(axis):
    return lambda s: jnp.where((s == -np.inf).all(axis, keepdims=True), 0, nn.softmax(s))


test_chains = table(
    {
        "a subtracted bias": raised(p.attention(lambda s: s - p.BIAS)),
        "a filler first": raised(p.attention(lambda s: jnp.where(np.tri(4) == 0, -9, s))),
        "scores transposed": raised(lambda q, k, v: nn.softmax((k @ q.mT).mT) @ v),
        "weights on the right": raised(lambda q, k, v: v.mT @ nn.softmax(k @ q.mT, -2)),
        "no softmax": left(lambda q, k, v: q @ k.mT @ v),
        "no softmax, only a transpose": left(lambda q, k, v: (q @ k.mT).mT @ v),
        "values from a softmax": raised(
            lambda q, k, v: nn.softmax(v @ k.mT, -2) @ nn.softmax(k @ q.mT, -2)
        ),
        "keys in another order": left(
            weighed(lambda s: nn.softmax(s).reshape(2, 2, 4, 2, 2).mT.reshape(s.shape))
        ),
        "an empty row with no guard": case(
            p.attention(lambda s: s + p.NO_KEYS), *HEADS, ops="attention", **SUMS
        ),
        "no first product": left(lambda q, k, v: nn.softmax(q * 2) @ v),
        "two softmaxes": left(p.attention(nn.softmax)),
        "a step after the softmax": left(weighed(lambda s: nn.softmax(s) * 2)),
        "a select after the softmax": left(
            weighed(lambda s: jnp.where(np.tri(4) > 0, nn.softmax(s), 0))
        ),
        "squared scores": left(p.attention(lambda s: s * s)),
        "scores that a bias repeats": left(
            lambda q, k, v: nn.softmax(q[:, :, :1] @ k.mT + np.tri(4, dtype=np.float32)) @ v
        ),
        "very many steps": left(
            p.attention(lambda s: lax.fori_loop(0, 20, lambda _, x: x * 0.9, s, unroll=True))
        ),
        "in f64": left(p.attention(), *(x.astype(np.float64) for x in HEADS)),
        "weights through bf16": left(weighed(lambda s: through(bf16, nn.softmax(s))), atol=2e-2),
        "scores through bf16": left(p.attention(lambda s: through(bf16, s)), atol=5e-2),
        "a step in bf16": raised(
            p.attention(lambda s: (s.astype(bf16) * 0.5).astype(np.float32)), atol=5e-2
        ),
        "a softmax over the heads": left(weighed(lambda s: nn.softmax(s, 1))),
        "a softmax over the queries": left(weighed(lambda s: nn.softmax(s, 2))),
        "rows that are cut anew": left(
            lambda q, k, v: nn.softmax((q @ k.mT).reshape(2, 2, 6, 4)).reshape(2, 2, 4, 6) @ v,
            Q,
            normal(2, 2, 6, 4),
            normal(2, 2, 6, 4),
        ),
        "heads for queries": left(
            lambda q, k, v: nn.softmax(q @ k.mT).swapaxes(0, 1) @ v, *[normal(4, 4, 4)] * 3
        ),
        "weights for several batches": left(
            lambda q, k, v: jnp.broadcast_to(nn.softmax(q @ k.mT), v.shape) @ v,
            Q[0, :1],
            K[0, :1],
            V[0],
        ),
        "too many factors": left(in_many_axes, normal(2, 2, 16, 4), K, V),
        "a guard on columns": left(p.attention(p.causal, guarded(-2))),
    }
)


def repeated(x, tiled=False):
    x = x[:, None] if tiled else x[:, :, None]
    return jnp.broadcast_to(x, (2, 2, 2, *x.shape[3:])).reshape(2, 4, *x.shape[3:])


def cut_anew(x):
    return jnp.broadcast_to(x[:, :, :3, None], (2, 2, 3, 4, 4)).reshape(2, 4, 6, 4)


MANY = normal(2, 4, 4, 4)

test_shared_heads = table(
    {
        "repeated": case(p.shared_heads, MANY, K, V, ops="attention", **SUMS),
        "only keys": raised(lambda q, k, v: p.attention()(q, repeated(k), v), MANY, K, -MANY),
        "tiled": raised(
            lambda q, k, v: p.attention()(q, *(repeated(x, True) for x in (k, v))), MANY, K, V
        ),
        "cut anew": raised(lambda q, k, v: p.attention()(q, cut_anew(k), cut_anew(v)), MANY, K, V),
        "one for all": raised(
            lambda q, k, v: p.attention()(q, *(jnp.broadcast_to(x, q.shape) for x in (k, v))),
            Q,
            K[:, :1],
            V[:, :1],
        ),
    }
)


def rows_and_columns(scores, dtype=np.int32):
    return (lax.broadcasted_iota(dtype, scores.shape[-2:], axis) for axis in (0, 1))


def masked(seen, dtype=np.int32):
    return lambda s: jnp.where(seen(*rows_and_columns(s, dtype)), s, -np.inf)


def biased(bias):
    return lambda s: s + bias(*rows_and_columns(s)).astype(s.dtype)


def from_table(s, columns=0):
    """The corner of a mask that was made for the longest sequence."""
    n = s.shape[-1]
    seen = lax.slice(np.tri(9, dtype=bool)[None, None], (0, 0, 0, columns), (1, 1, n, columns + n))
    return jnp.where(seen, s, -np.inf)


def every_other(s):
    n = s.shape[-1]
    return jnp.where(
        lax.slice(np.tri(16, dtype=bool)[None, None], (0,) * 4, (1, 1, n, 2 * n), (1, 1, 1, 2)),
        s,
        -np.inf,
    )


def far(x):
    for _ in range(32):
        x = lax.optimization_barrier(x + (2**26 - 1))
    return x + 29


NEVER = np.float32(-np.inf)
CAUSAL = {
    "j <= i": masked(lambda i, j: j <= i),
    "i >= j": masked(lambda i, j: i >= j),
    "j < i + 1": masked(lambda i, j: j < i + 1),
    "not j > i": masked(lambda i, j: ~(j > i)),
    "j - i <= 0": masked(lambda i, j: j - i <= 0, np.int64),
    "a table": from_table,
    "a bias": biased(lambda i, j: jnp.where(j <= i, 0, NEVER).astype(np.float32)),
    "a bias, the other way round": p.causal_bias,
    "a bias in f16": biased(lambda i, j: jnp.where(j <= i, f16(0), f16(-np.inf))),
}
NOT_CAUSAL = {
    "j < i": masked(lambda i, j: j < i),
    "j > i": masked(lambda i, j: j > i),
    "j != i": masked(lambda i, j: j != i),
    "j == i + 1": masked(lambda i, j: j == i + 1),
    "many sums that wrap": masked(lambda i, j: far(j) <= far(i)),
    "j + i <= 0": masked(lambda i, j: j + i <= 0),
    "2 * j <= i - 1": masked(lambda i, j: 2 * j <= i - 1),
    "j + 1 <= 2 * i": masked(lambda i, j: j + 1 <= 2 * i),
    "j * j - i < 0": masked(lambda i, j: j * j - i < 0),
    "two tests": masked(lambda i, j: (j <= i) & (j > 0)),
    "a sum that wraps": masked(lambda i, j: j + (2**31 - 2) <= i + (2**31 - 2)),
    "a sum that wraps in i8": masked(lambda i, j: j + 126 <= i + 126, np.int8),
    "a table, off the diagonal": lambda s: from_table(s, columns=1),
    "a table with a stride": every_other,
    "a bias of two numbers": biased(lambda i, j: jnp.where(j <= i, NEVER, f32(1))),
    "a bias of positions": biased(
        lambda i, j: jnp.where(j <= i, f32(0), -1 / (0 * j.astype(np.float32)))
    ),
}
LENGTH = varying(*["2, 2, n, 4"] * 3, n=(2, 8)) | {"given": ["n <= 8"]}


@pytest.mark.parametrize("name", CAUSAL | NOT_CAUSAL)
@pytest.mark.slow
def test_pytorchs_guard_against_empty_rows_is_dropped_just_for_causal_masks(name):
    function = p.attention((CAUSAL | NOT_CAUSAL)[name], p.torch_softmax)
    trial = assert_right(function, *HEADS, **LENGTH, **SUMS)
    assert "attention" in trial.ops
    assert trial.ops.endswith("attention") == (name in CAUSAL), trial.ops


TRIANGLE = np.tri(4, dtype=bool)


def with_guard(steps, *arrays, dropped, **how):
    def function(q, k, v, *others):
        return p.torch_softmax(steps(q @ k.mT, *others)) @ v

    return case(
        function, *HEADS, *arrays, **SUMS, **how, **{"lacks" if dropped else "has": "select"}
    )


def overflowing_bias(q, k, v, seen):
    scores = q @ k.mT + jnp.where(seen, bf16(0), bf16(-1e30)).astype(f16)
    return p.torch_softmax(scores.astype(np.float32)).astype(f16) @ v


test_empty_rows = table(
    {
        "no mask": with_guard(lambda s: s * 2, dropped=True),
        "no steps": with_guard(lambda s: s, dropped=True),
        "a factor of two numbers": case(
            lambda q, k, v, m: p.torch_softmax(q @ k.mT * jnp.where(m, f32(0), f32(-5))) @ v,
            *HEADS,
            TRIANGLE,
            has="reduce",
            **SUMS,
        ),
        "a filler that f16 makes infinite": case(
            overflowing_bias, *(x.astype(f16) for x in HEADS), ~TRIANGLE, has="attention", atol=2e-2
        ),
        "a bias that is cut anew": case(
            lambda q, k, v, m: (
                p.torch_softmax(q @ k.mT + jnp.where(m, f32(0), NEVER).reshape(4, 6)) @ v
            ),
            Q,
            normal(2, 2, 6, 4),
            normal(2, 2, 6, 4),
            np.arange(24).reshape(6, 4) > 7,
            has="attention",
            **SUMS,
        ),
        "a finite filler": with_guard(lambda s, m: jnp.where(m, s, -9), ~TRIANGLE, dropped=True),
        "a constant triangle": with_guard(
            lambda s: s + f32(np.where(TRIANGLE, 0, NEVER)), dropped=True
        ),
        "a mask from data": with_guard(
            lambda s, m: jnp.where(m, s, NEVER), ~TRIANGLE, dropped=False
        ),
        "a filler from data": with_guard(
            lambda s, x: jnp.where(~TRIANGLE, s, x), np.full(4, NEVER), dropped=False
        ),
        "a bias from data": with_guard(lambda s, x: s + x, np.full(4, NEVER), dropped=False),
        "a scale from data": with_guard(
            lambda s, x: (s + NEVER) * x, f32([1, 2, 3, 4]), dropped=False
        ),
        "a bias of three numbers": with_guard(
            lambda s: s + f32(np.where(TRIANGLE, 0, NEVER) + np.eye(4, k=-1)), dropped=True
        ),
        "a triangle for one batch": with_guard(
            lambda s: jnp.where(np.stack([TRIANGLE, ~TRIANGLE])[:, None], s, NEVER), dropped=False
        ),
    }
)


def planned(steps, *others):
    """In f16 with f32 scores, the form for which masks are taken apart."""

    def function(q, k, v, *others):
        scores = steps(jnp.matmul(q, k.mT, preferred_element_type=np.float32), *others)
        return nn.softmax(scores).astype(f16) @ v

    arrays = [normal(1, 2, 8, 16, dtype=f16, seed=seed) for seed in range(3)]
    trial = assert_right(function, *arrays, *others, atol=6e-3)
    return next(line for line in trial.plan.module.splitlines() if "attention" in line).lower()


KEYS, EIGHT = np.arange(8) % 3 != 1, np.tri(8, dtype=bool)


def hidden(seen):
    return lambda s, *others: jnp.where(seen(*others), s, -1e30)


def added(bias):
    return lambda s, *others: s + bias(*others)


LAYERS = {
    "a triangle": (hidden(lambda: EIGHT), [], True),
    "a triangle and a key mask": (hidden(lambda m: EIGHT & m), [KEYS], False),
    "a triangle of fewer queries": (hidden(lambda: EIGHT[:1]), [], False),
    "a triangular bias": (added(lambda: f32(np.where(EIGHT, 0, NEVER))), [], True),
    "a triangle of slopes": (added(lambda: f32(np.where(EIGHT, np.arange(8), NEVER))), [], False),
    "a triangle of ones": (added(lambda: f32(np.where(EIGHT, np.eye(8, k=-1), NEVER))), [], False),
    "a bias that keeps by data": (
        added(lambda m, x: jnp.where(m, x, NEVER)),
        [KEYS, normal(8)],
        False,
    ),
    "a bias that hides by data": (
        added(lambda m, x: jnp.where(m, f32(0), x)),
        [KEYS, normal(8)],
        False,
    ),
    "a mask that is cut anew": (
        hidden(lambda a, b: (a & b).reshape(8, 8)),
        [np.ones((1, 4, 1), bool), np.arange(16).reshape(1, 1, 16) % 3 > 0],
        False,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_the_layer_is_told_that_a_mask_is_causal_only_if_it_is(name):
    steps, others, is_causal = LAYERS[name]
    assert ("causal" in planned(steps, *others)) == is_causal


POSITIONS = np.arange(70, dtype=np.int32)
"""So many that the comparison of two such constants is not folded."""
LINES = {
    "from 0": (POSITIONS, True),
    "from 1": (POSITIONS + 1, True),
    "that wrap": (POSITIONS + (2**31 - 9), False),
    "out of order": (POSITIONS[::-1], False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LINES)
def test_positions_that_are_constants(name):
    line, is_causal = LINES[name]

    def steps(scores):
        return jnp.where(lax.le(line[None], line[:, None]), scores, NEVER)

    trial = assert_right(p.attention(steps, p.torch_softmax), *[normal(1, 70, 2)] * 3, **SUMS)
    assert ("select" not in trial.ops) == is_causal


def test_positions_too_large_to_add_safely_are_not_taken_for_causal():
    function = p.attention(CAUSAL["j < i + 1"], p.torch_softmax)
    text = as_text(function, *[Q[0, 0]] * 3, shapes=["n, 4"] * 3)
    assert "select" in trial_of(read(text, dims={"n": f"1:{2**26 + 1}"})).ops


@pytest.mark.slow
def test_a_mask_of_two_conditions_is_read_as_two():
    def function(q, k, v, keys):
        return p.attention(lambda s: jnp.where(EIGHT & keys, s, -np.inf))(q, k, v)

    trial = assert_right(function, *[normal(1, 2, 8, 16, dtype=f16)] * 3, KEYS, atol=6e-3)
    assert trial.ops.split().count("and") == 0


@pytest.mark.slow
def test_shared_heads_are_fused_in_f16_and_never_copied_in_f32():
    arrays = [normal(2, heads, 8, 16, seed=seed) for seed, heads in enumerate([4, 2, 2])]
    assert "SLICE" not in assert_right(p.shared_heads, *arrays, **SUMS).plan.segments[0].layers
    built = assert_matches_xla(p.shared_heads, *(x.astype(f16) for x in arrays), rtol=2e-2)
    assert built.kernels.totals.fused_attentions == 1
