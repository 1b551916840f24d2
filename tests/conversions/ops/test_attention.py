"""Attention becomes one kernel however it is spelt, and what only resembles it stays right."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from tests.conversions import attention_spellings as spelt
from tests.conversions.attention_spellings import SPELLINGS, arguments, symbolic_shapes
from tests.harness import HALF, as_text, assert_matches_xla, bf16, build, normal, read, small

f16 = np.float16
ROUNDING = {f16: 6e-3, bf16: 5e-2}
"""A few units in the last place: scores, weights and the result are each rounded."""


def fused(built):
    return built.kernels.totals.fused_attentions


def qkv(dtype=f16, **sizes):
    return arguments("q k v", dtype, **sizes)


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_fused(name, dtype):
    function, kinds = SPELLINGS[name]
    built = assert_matches_xla(function, *arguments(kinds, dtype), rtol=ROUNDING[dtype])
    assert (fused(built), built.kernels.totals.f32_products) == (1, 0)


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.slow
def test_each_spelling_is_fused_and_right_at_every_size(name):
    function, kinds = SPELLINGS[name]
    first, *others = (arguments(kinds, f16, b, t) for b, t in [(2, 24), (1, 1), (3, 4), (4, 33)])
    shapes = symbolic_shapes(kinds)
    built = assert_matches_xla(function, *first, shapes=shapes, also=others, rtol=ROUNDING[f16])
    assert fused(built) == 1


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.slow
def test_each_spelling_in_f32_is_exact_unless_the_options_round_it(name):
    function, kinds = SPELLINGS[name]
    arrays = arguments(kinds, np.float32)
    assert fused(assert_matches_xla(function, *arrays)) == 0
    assert fused(assert_matches_xla(function, *arrays, rtol=ROUNDING[f16], **HALF)) == 1


@pytest.mark.parametrize("name", ["einsum", "tril", "jax.nn, causal", "jax.nn, grouped"])
def test_long_attention_never_stores_its_scores_or_a_causal_mask(name):
    function, kinds = SPELLINGS[name]
    arrays = arguments(kinds, f16, batch=1, length=4096, heads=4, width=16)
    assert build(read(as_text(function, *arrays))).kernels.totals.bytes < 4096**2 / 2


@pytest.mark.parametrize(
    "weights",
    [
        lambda s: nn.softmax(s, -2),
        lambda s: nn.softmax(jnp.tanh(s)),
        lambda s: nn.softmax(s).mT,
        lambda s: nn.softmax(s) * 2 + 1,
        lambda s: nn.softmax(s.astype(np.int32).astype(s.dtype)),
        lambda s: nn.softmax(s.astype(bool).astype(s.dtype)),
        lambda s: nn.softmax(s * s),
        lambda s: nn.softmax(1 - s),
        lambda s: nn.softmax(s.reshape(2, 2, 2, 8)).reshape(s.shape),
        lambda s: nn.softmax(s.reshape(2, 2, 8, 2)).reshape(s.shape),
    ],
)
def test_what_is_no_softmax_over_the_keys_is_not_raised(weights):
    arrays = [normal(2, 2, 4, 4, seed=seed) for seed in range(3)]
    built = assert_matches_xla(lambda q, k, v: weights(q @ k.mT) @ v, *arrays)
    assert "attention" not in built.patterns


POSITIONS = np.arange(16)
ROWS, COLUMNS = POSITIONS[:, None], POSITIONS
ODD_STEPS = {
    "swapped batch and heads": lambda s: s.transpose(1, 0, 2, 3),
    "swapped queries and keys": lambda s: s.mT,
    "shuffled rows": lambda s: s.reshape(2, 2, 4, 4, 16).swapaxes(2, 3).reshape(s.shape),
    "shuffled keys": lambda s: s.reshape(2, 2, 16, 4, 4).swapaxes(3, 4).reshape(s.shape),
    "a mild filler": lambda s: jnp.where(small(16, 16, high=2) > 0, s, -3.0),
    "a filler that scores pass": lambda s: jnp.where(COLUMNS <= ROWS, s * 1e4, -1e4),
    "a bias beyond f16": lambda s: s + (COLUMNS % 2 * 1e5 + 1e5).astype(np.float32),
    "a bias finer than f16": lambda s: s + (2048 + normal(16, 16)),
    "a scale below f16": lambda s: s * 1e-9,
    "a negative scale": lambda s: s * -0.5,
    "a scale for each head": lambda s: s * np.float32([0.1, 0.7])[:, None, None],
    "a scale after the mask": lambda s: jnp.where(COLUMNS <= ROWS, s, -1e30) * -1e-30,
    "no diagonal": lambda s: jnp.where(COLUMNS < ROWS, s, -1e30),
    "one key ahead": lambda s: jnp.where(COLUMNS <= ROWS + 1, s, -np.inf),
    "later keys only": lambda s: jnp.where(COLUMNS >= ROWS, s, -np.inf),
    "a window": lambda s: jnp.where((COLUMNS <= ROWS) & (COLUMNS > ROWS - 4), s, -np.inf),
    "rows of NaN": lambda s: jnp.where(COLUMNS < ROWS - 2, s, -np.inf),
}


@pytest.mark.parametrize("name", ODD_STEPS)
def test_odd_steps_on_f32_scores_keep_their_meaning(name):
    def function(q, k, v):
        scores = spelt.scores(q, k, preferred_element_type=np.float32)
        return spelt.mixed(nn.softmax(ODD_STEPS[name](scores)), v)

    assert_matches_xla(function, *qkv(length=16, heads=2), rtol=ROUNDING[f16])


@pytest.mark.parametrize(
    "seen",
    [
        lambda i, j: j <= i,
        lambda i, j: (j <= i) & (j > i - 8),
        lambda i, j: (j <= i) | (j < 2),
        lambda i, j: j <= i % 16,
        lambda i, j: j.astype(np.int8) <= i.astype(np.int8),
    ],
    ids=["causal", "window", "prefix", "periodic", "wrapping"],
)
def test_a_mask_that_is_causal_at_some_lengths_is_right_at_the_others(seen):
    def function(q, k, v):
        at = jnp.arange(q.shape[1], dtype=np.int32)
        return nn.dot_product_attention(q, k, v, mask=seen(at[:, None], at)[None, None])

    first, *others = (qkv(batch=1, length=t, heads=1) for t in (2, 7, 140))
    shapes = ["1, t, _, _"] * 3
    assert_matches_xla(function, *first, shapes=shapes, also=others, rtol=ROUNDING[f16])


def test_f32_scores_beyond_the_range_of_f16_stay_finite():
    q, k, v = qkv()
    built = assert_matches_xla(nn.dot_product_attention, q * 300, k * 300, v, rtol=ROUNDING[f16])
    assert fused(built) == 1


def test_a_bias_that_half_precision_cannot_hold_says_which_flag_would_fuse_it():
    bias = normal(1, 1, 24, 24)

    def function(q, k, v):
        return nn.dot_product_attention(q, k, v, bias)

    built = assert_matches_xla(function, *qkv(), rtol=ROUNDING[f16])
    assert not fused(built)
    assert any("--fp16" in note.message for note in built.plan.notes)
    assert fused(assert_matches_xla(function, *qkv(), rtol=ROUNDING[f16], **HALF)) == 1


def test_pytorchs_softmax_gives_zeros_for_a_row_with_no_key():
    def function(q, k, v, mask):
        scores = spelt.scores(q, k) * 0.25 + jnp.where(mask, f16(0), f16(-np.inf))
        empty = (scores == -np.inf).all(-1, keepdims=True)
        return spelt.mixed(jnp.where(empty, 0, nn.softmax(scores)), v)

    arrays = arguments("q k v key_mask", f16)
    built = assert_matches_xla(function, *arrays, rtol=ROUNDING[f16])
    assert fused(built) == 1
    assert not built.model(*arrays)[0][-1].any()


@pytest.mark.parametrize(("width", "fuses"), [(4, True), (20, True), (264, False)])
def test_heads_of_a_width_that_the_builder_does_not_fuse_are_padded(width, fuses):
    arrays = qkv(batch=1, length=64, heads=2, width=width)
    built = assert_matches_xla(spelt.einsum, *arrays, rtol=ROUNDING[f16])
    assert fused(built) == fuses
    assert fuses or f"{width} wide" in built.plan.notes[0].message


attend = nn.dot_product_attention
CONSTANT = normal(2, 24, 4, 16, dtype=f16, seed=9)
COMPANY = {
    "one tensor for all three": lambda q, k, v: attend(q, q, q),
    "shared keys and values": lambda q, k, v: attend(q, k, v) + attend(v, k, v),
    "a residual in f32": lambda q, k, v: attend(q, k, v) + q.astype(np.float32),
    "a mean of the values": lambda q, k, v: attend(q, k, v) + v.mean(1, keepdims=True),
    "constant queries": lambda q, k, v: attend(CONSTANT, k, v),
    "constant keys and values": lambda q, k, v: attend(q, CONSTANT, CONSTANT),
    "repeated keys": lambda q, k, v: attend(q, jnp.broadcast_to(k[:1], k.shape), v),
    "keys from integers": lambda q, k, v: attend(q, k.astype(np.int8).astype(f16), v),
    "before a loop": lambda q, k, v: lax.fori_loop(0, 3, lambda i, x: x / 2 + q, attend(q, k, v)),
    "after a loop": lambda q, k, v: attend(lax.fori_loop(0, 3, lambda i, x: x / 2, q), k, v),
    "in a loop": lambda q, k, v: lax.fori_loop(0, 2, lambda i, x: attend(x, k, v), q),
    "in a branch": lambda q, k, v: lax.cond(q.max() > 0, attend, lambda *x: x[0], q, k, v),
}


@pytest.mark.parametrize("name", COMPANY)
def test_company_that_would_crash_the_attention_layer_builds_whole(name):
    assert_matches_xla(COMPANY[name], *qkv(), rtol=ROUNDING[f16])


@pytest.mark.parametrize("name", ["before a loop", "after a loop", "in a loop"])
def test_attention_near_a_loop_is_fused_with_fp16(name):
    assert fused(assert_matches_xla(COMPANY[name], *qkv(), rtol=ROUNDING[f16], **HALF)) == 1


WIDTH = 64
MATRICES = [normal(WIDTH, WIDTH, seed=seed) / 8 for seed in range(4)]
BIASES = [normal(WIDTH, seed=seed) for seed in range(4)]


def layer(x, weigh=nn.softmax, biases=BIASES):
    y = nn.standardize(x)
    q, k, v = ((y @ w + b).reshape(*x.shape[:2], 4, 16) for w, b in zip(MATRICES[:3], biases))
    heads = spelt.mixed(weigh(spelt.scores(q, k) / 4), v)
    return x + heads.reshape(x.shape) @ MATRICES[3] + biases[3]


@pytest.mark.parametrize("batch", [1, 3])
def test_only_the_queries_bias_lies_between_attention_and_its_projections(batch):
    def kernels(layers):
        def function(x):
            for _ in range(layers):
                x = layer(x)
            return nn.standardize(x)

        return assert_matches_xla(function, normal(batch, 32, WIDTH), rtol=2e-2, **HALF).kernels

    added = kernels(3).totals.kernels - kernels(2).totals.kernels
    assert added == len(["norm", "projections", "bias of the queries", "attention", "output"])


@pytest.mark.parametrize(
    "how",
    [
        {"biases": [normal(16, WIDTH, seed=seed) for seed in range(4)]},
        {"weigh": lambda s: nn.softmax(jnp.where(COLUMNS <= ROWS, s, 0.5))},
        {"weigh": lambda s: nn.softmax(s * np.linspace(0.5, 2, 16, dtype=np.float32))},
        {"weigh": lambda s: jnp.where(ROWS > 3, nn.softmax(s), 0)},
    ],
    ids=["a bias for each position", "a filler that counts", "a scale for each key", "zero rows"],
)
def test_a_projections_bias_stays_where_it_counts(how):
    assert_matches_xla(lambda x: layer(x, **how), normal(2, 16, WIDTH), rtol=2e-2, **HALF)
