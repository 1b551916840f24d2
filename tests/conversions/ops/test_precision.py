"""What `precision` and `activations` put in half precision, and what they leave in f32."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from tests.harness import (
    HALF,
    as_text,
    assert_matches_xla,
    bf16,
    build,
    normal,
    read,
    small,
)

f16, f32 = np.float16, np.float32
WIDTH, WORDS = 64, 512
W = [normal(WIDTH, WIDTH, seed=seed) / 8 for seed in range(14)]
TABLE, X = normal(WORDS, WIDTH), normal(2, 16, WIDTH)


def notes(built):
    return " ".join(note.message for note in built.plan.notes)


def rms_norm(x):
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


def rotated(x, positions):
    angles = positions[:, None, None] * 1e4 ** -np.linspace(0, 1, 8, dtype=f32)
    (a, b), sin, cos = jnp.split(x, 2, -1), jnp.sin(angles), jnp.cos(angles)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def llama(tokens, start, table=TABLE):
    x = jnp.asarray(table)[tokens]
    positions = (start + jnp.arange(tokens.shape[1])).astype(f32)
    for *projections, out, gate, up, down in (W[:7], W[7:]):
        y = rms_norm(x)
        q, k, v = ((y @ w).reshape(*x.shape[:2], 4, 16) for w in projections)
        q, k = rotated(q, positions), rotated(k, positions)
        x += nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
        y = rms_norm(x)
        x += (nn.silu(y @ gate) * (y @ up)) @ down
    return rms_norm(x) @ table.T / 8


PROMPT = small(2, 16, high=WORDS), np.int32(30001)
"""Half precision holds neither its positions nor their angles."""


@pytest.mark.parametrize("activations", ["fp32", "half"])
@pytest.mark.parametrize(("precision", "rtol"), [("fp16", 2e-2), ("bf16", 1e-1)])
def test_every_product_of_a_language_model_is_in_half(precision, rtol, activations):
    options = {"precision": precision, "activations": activations}
    totals = assert_matches_xla(llama, *PROMPT, rtol=rtol, **options).kernels.totals
    assert (totals.f32_products, totals.fused_attentions) == (0, 2)


def test_half_activations_move_fewer_bytes():
    between, only_products = (
        build(read(as_text(llama, *PROMPT), **options)).kernels.totals.bytes
        for options in (HALF, {"precision": "fp16"})
    )
    assert between < only_products


def test_precision_alone_leaves_what_is_no_product_in_f32():
    def function(x):
        return (x + 4096) - 4096 + x @ np.zeros_like(W[0]) + jnp.tanh(x @ W[0]) * 0

    assert_matches_xla(function, X, precision="fp16", rtol=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: nn.standardize(y * 2000),
        lambda y: rms_norm(y * 2000),
        lambda y: (y * 2000) ** 2 * 1e-6,
        lambda y: jnp.exp(y + 20) * 1e-10,
        lambda y: (jnp.tile(abs(y) * 100, 64).sum(-1, keepdims=True) + y) * 1e-5,
        lambda y: jnp.cumsum(abs(y) * 4000, -1) * 1e-5,
        lambda y: (y + np.full(WIDTH, 1e6, f32)) * 1e-6,
        lambda y: jnp.tanh(y * f32(1e-9) + y * f32(2e-9)) * 1e9,
        lambda y: nn.softmax(y + 4096),
        lambda y: jnp.sin(y + 4096),
    ],
    ids=["norm", "rms", "square", "exp", "sum", "cumsum", "huge", "tiny", "softmax", "angle"],
)
def test_what_half_precision_would_ruin_stays_f32(function):
    assert_matches_xla(lambda x: function(x @ W[0]), X, rtol=1e-2, **HALF)


def test_weights_beyond_f16_keep_their_product_in_f32_and_say_so():
    built = assert_matches_xla(lambda x: x @ (W[0] * 1e6) * 1e-6, X, **HALF)
    assert built.kernels.totals.f32_products == 1
    assert "outside the range of f16" in notes(built)


def two_products(x):
    hidden = jnp.tanh(x @ W[0])
    return hidden @ W[1]


FIRST = two_products.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("entry", "kept"),
    [
        (f"test_precision.py:{FIRST}", 1),
        (f"ops/test_precision.py:{FIRST}-{FIRST + 1}", 2),
        ("stablehlo.dot_general", 2),
        ("dot_general", 2),
        ("tanh", 0),
    ],
)
def test_keep_fp32_names_ops_and_lines(entry, kept):
    rtol = None if kept == 2 else 5e-3
    built = assert_matches_xla(two_products, X, keep_fp32=[entry], rtol=rtol, **HALF)
    assert built.kernels.totals.f32_products == kept
    assert f"stays f32: keep_fp32 names {entry}." in notes(built)


@pytest.mark.parametrize("entry", [f"precision.py:{FIRST}", "test_precision.py:1", "cosine"])
def test_an_entry_of_keep_fp32_that_names_nothing_is_told(entry):
    built = build(read(as_text(two_products, X), keep_fp32=[entry], **HALF))
    assert built.kernels.totals.f32_products == 0
    assert f"{entry}, which is no op or line" in notes(built)


def widening(a, b, **how):
    return jnp.matmul(a, b, preferred_element_type=f32, **how)


@pytest.mark.parametrize(("dtype", "rtol"), [(f16, 1e-3), (bf16, 8e-3)])
@pytest.mark.parametrize("size", [1e-3, 1, 1000])
def test_a_product_of_halves_that_gives_f32_runs_in_half_at_any_size(size, dtype, rtol):
    a, b = (X[0] * size).astype(dtype), (W[0] * size * 8).astype(dtype)
    built = assert_matches_xla(widening, a, b, rtol=rtol, atol=size**2 * rtol)
    assert built.kernels.totals.f32_products == 0
    assert any("result is rounded" in x.message for x in built.plan.departures)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a, b: widening(a, b, precision="highest"), "the module asks for f32"),
        (lambda a, b: a.astype(f32) @ b.astype(f32), "the module asks for f32"),
        (lambda a, b: jnp.sin(widening(a, b)), "needs its result unrounded"),
        (lambda a, b: widening(a, b) - widening(a + 1, b), "needs its result unrounded"),
    ],
)
def test_a_product_of_halves_stays_f32_where_rounding_would_count(function, reason):
    built = assert_matches_xla(function, X[0].astype(f16), W[0].astype(f16))
    assert reason in notes(built)


def test_an_odd_vocabulary_costs_no_kernel_that_only_cuts_the_result():
    weights = normal(WIDTH, 4099) / 8
    built = assert_matches_xla(lambda x: x @ weights, X.astype(f16), rtol=5e-3, **HALF)
    assert built.kernels.totals.kernels <= 2


@pytest.mark.parametrize("change", [0, 1], ids=["its transpose", "nearly"])
def test_a_constant_shares_storage_only_with_its_exact_transpose(change):
    table = normal(2048, WIDTH)
    head = table.T.copy()
    head[30, 1000] += change
    assert_matches_xla(lambda tokens: jnp.asarray(table)[tokens] @ head, PROMPT[0], rtol=1e-4)


def test_the_bias_of_a_convolution_of_an_image_is_not_rounded_and_costs_no_kernel():
    kernel, bias = normal(16, 3, 3, 3), np.linspace(1, 2, 16, dtype=f32)[:, None, None]

    def stem(image, bias):
        return nn.relu(lax.conv(image, kernel, (1, 1), "VALID") + bias)

    cancelling = np.zeros((1, 3, 8, 8), f32)
    kernel[:, 0] = 0
    kernel[:, 0, 0, 0], cancelling[:, 0] = -bias.astype(f16).ravel(), 1
    built = assert_matches_xla(lambda x: stem(x, bias), cancelling, atol=1e-6, rtol=1e-3, **HALF)
    unbiased = build(read(as_text(lambda x: stem(x, 0), cancelling), **HALF))
    assert built.kernels.totals.kernels == unbiased.kernels.totals.kernels
