"""Each spelling of each pattern. Axes have equal sizes, so that a change can mix them up."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from tests.harness import bf16, f32, normal

CUBE = (4, 4, 4)
SCALE, BIAS, KERNEL = normal(4, seed=1), normal(4, seed=2), normal(4, 4, 1, 1)
STEPS = f32([0.5, 0.25, 0.125, 2])
"""Quotients by these are exact, so ties are ties on both sides."""


class Base(NamedTuple):
    raised: str
    """The op that the plan must have."""
    function: Callable
    shapes: tuple = (CUBE,)
    dtype: type = np.float32
    atol: float = 1e-30
    """XLA flushes what is smaller to 0."""


def after_a_product(function):
    """ReLU and clip are raised only after a layer. This one is exact."""
    return lambda x: function(x @ np.eye(4, dtype=np.float32)[::-1])


def polynomial(x, coefficients):
    total = x * f32(coefficients[0]) + f32(coefficients[1])
    for coefficient in coefficients[2:]:
        total = total * x + f32(coefficient)
    return total


def rational_erf(x):
    """As CHLO is decomposed."""
    above = [-2.72614225801306e-10, 2.77068142495902e-08, -2.10102402082508e-06]
    above += [-5.69250639462346e-05, -7.34990630326855e-04, -2.95459980854025e-03]
    below = [-1.45660718464996e-05, -2.13374055278905e-04, -1.68282697438203e-03]
    below += [-7.37332916720468e-03, -1.42647390514189e-02]
    x = jnp.clip(x, -4, 4)
    quotient = x * polynomial(x * x, [*above, -1.60960333262415e-02]) / polynomial(x * x, below)
    return jnp.clip(quotient, -1, 1)


def mean(x, axes=-1):
    return x.mean(axes, keepdims=True)


def total(x, axes=-1):
    return lax.expand_dims(lax.reduce(x, np.array(0, x.dtype), lax.add, [axes % x.ndim]), [axes])


def pooled(x, combine=lax.add, initial=0.0):
    return lax.reduce_window(x, initial, combine, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def softmax_across_layouts(x):
    """As `vmap` writes it."""
    terms = jnp.exp(x.swapaxes(0, 2) - x.max(1, keepdims=True).swapaxes(0, 2))
    return terms / total(terms, 1)


def layer_norm(x, axes=-1):
    centered = x - mean(x, axes)
    return centered / jnp.sqrt(mean(centered * centered, axes) + 1e-3)


def flax_layer_norm(x):
    variance = jnp.maximum(0, mean(x * x) - mean(x) * mean(x))
    return (x - mean(x)) * (lax.rsqrt(variance + 1e-3) * SCALE) + BIAS


def torch_group_norm(x, scale=SCALE, bias=BIAS):
    batch, channels, width = x.shape
    groups = x.reshape(batch, 2, channels // 2, width)
    centre = mean(groups, (2, 3))
    root = lax.rsqrt(mean((groups - centre) * (groups - centre), (2, 3)) + 1e-3)

    def each_channel(y):
        return jnp.broadcast_to(y, (batch, 2, channels // 2, 1)).reshape(batch, channels, 1)

    factor = each_channel(root) * scale[..., None]
    return x * factor + (-each_channel(centre) * factor + bias[..., None])


def attention(steps=lambda scores: scores * 0.5, weigh=nn.softmax):
    return lambda q, k, v: weigh(steps(q @ k.mT)) @ v


def positions(scores, axis):
    return lax.broadcasted_iota(np.int32, scores.shape[-2:], axis)


def causal(scores):
    return jnp.where(positions(scores, 1) <= positions(scores, 0), scores, -np.inf)


def causal_bias(scores):
    later = positions(scores, 1) - positions(scores, 0) >= 1
    return scores + jnp.where(later, f32(-np.inf), f32(0))


def torch_softmax(scores):
    return jnp.where((scores == -np.inf).all(-1, keepdims=True), 0, nn.softmax(scores))


def older_torch_softmax(scores):
    return jnp.where((~(scores == -np.inf)).any(-1, keepdims=True), nn.softmax(scores), 0)


def shared_heads(q, k, v):
    def repeated(x):
        return jnp.broadcast_to(x[:, :, None], (x.shape[0], 2, 2, *x.shape[2:])).reshape(q.shape)

    return attention()(q, repeated(k), repeated(v))


def quantize(x, scale=STEPS):
    return lax.clamp(f32(-128), jnp.round(x / scale), f32(127)).astype(np.int8)


def composite(name, function, scale):
    def body(x, **_):
        return function(x)

    return lambda x: lax.composite(body, f"tensorrt.{name}")(x, scale=scale, axis=np.int32(2))


def convolution(x):
    return lax.conv(x, KERNEL, (1, 1), "VALID")


def resize(method):
    return lambda x: jax.image.resize(x, (*x.shape[:-1], 2 * x.shape[-1]), method)


LINEAR = f32([[1, 0.75, 0.25, 0], [0, 0.25, 0.75, 1]])
IMAGE, HEADS = ((2, 4, 4, 4),), ((2, 2, 4, 4),) * 3
GELU = {"atol": 1e-6}
"""The layer adds 1 to a function that is near -1."""
NO_KEYS = np.where(np.tri(4, k=-1), f32(0), f32(-np.inf))

BASES = {
    "logistic": Base("logistic", lambda x: 1 / (1 + jnp.exp(-x))),
    "silu": Base("silu", nn.silu),
    "silu by division": Base("silu", lambda x: x / (1 + jnp.exp(-x))),
    "gelu by tanh": Base("gelu", nn.gelu, **GELU),
    "gelu by erf": Base("gelu", lambda x: x * (1 + lax.erf(x / math.sqrt(2))) / 2, **GELU),
    "gelu by erfc": Base("gelu", lambda x: nn.gelu(x, approximate=False), **GELU),
    "erf": Base("erf", rational_erf),
    "erfc": Base("erfc", lax.erfc),
    "relu": Base("relu", after_a_product(lambda x: jnp.maximum(x, 0))),
    "clip": Base("clip", after_a_product(lambda x: jnp.minimum(jnp.maximum(x, 0), 6))),
    "clip from above": Base("clip", after_a_product(lambda x: jnp.maximum(jnp.minimum(x, 2), 1))),
    "mean": Base("mean", mean),
    "mean by a reciprocal": Base("mean", lambda x: total(x) * 0.25),
    "average pool": Base("average_pool", lambda x: pooled(x) / 4, IMAGE),
    "max pool": Base("reduce_window", lambda x: pooled(x, lax.max, -np.inf), IMAGE),
    "cumulative sum": Base("cumulative_sum", lambda x: jnp.cumsum(x, 1)),
    "cumulative sum backward": Base("cumulative_sum", lambda x: lax.cumsum(x, 1, reverse=True)),
    "softmax": Base("softmax", nn.softmax),
    "softmax in bf16": Base("softmax", nn.softmax, dtype=bf16),
    "softmax across layouts": Base("softmax", softmax_across_layouts),
    "log-softmax": Base("log_softmax", nn.log_softmax),
    "argmax": Base("argmax", lambda x: jnp.argmax(x, 1)),
    "argmin of integers": Base("argmax", lambda x: jnp.argmin(x, 1), dtype=np.int32),
    "layer norm": Base("layer_norm", layer_norm),
    "layer norm, scale and bias": Base("layer_norm", lambda x: (layer_norm(x) + 1) * SCALE + BIAS),
    "layer norm of Flax": Base("layer_norm", flax_layer_norm),
    "group norm of PyTorch": Base("layer_norm", torch_group_norm, ((2, 4, 4),)),
    "rms norm": Base("rms_norm", lambda x: x * lax.rsqrt(mean(x * x) + 1e-3)),
    "rms norm by a reciprocal": Base("rms_norm", lambda x: x * (1 / jnp.sqrt(mean(x**2) + 1e-3))),
    "attention": Base("attention", attention(), HEADS),
    "attention, causal": Base("attention", attention(causal), HEADS),
    "attention, shared heads": Base(
        "attention", shared_heads, ((2, 4, 4, 4), (2, 2, 4, 4), (2, 2, 4, 4))
    ),
    "attention of PyTorch, causal": Base("attention", attention(causal_bias, torch_softmax), HEADS),
    "attention of PyTorch, an empty row": Base(
        "attention", attention(lambda scores: scores + NO_KEYS, older_torch_softmax), HEADS
    ),
    "attention of jax.nn in f16": Base(
        "attention",
        lambda q, k, v: nn.dot_product_attention(q, k, v, is_causal=True),
        ((1, 2, 2, 16),) * 3,
        np.float16,
    ),
    "quantize": Base("quantize", quantize),
    "quantize to f8": Base(
        "quantize", lambda x: jnp.clip(x / STEPS, -448, 448).astype(jnp.float8_e4m3fn)
    ),
    "dequantize": Base("dequantize", lambda x: x.astype(np.float32) * STEPS, dtype=np.int8),
    "quantize composite": Base("quantize", composite("pc_q", quantize, STEPS)),
    "dequantize composite": Base(
        "dequantize",
        composite("pt_dq", lambda x: x.astype(np.float32) * f32(0.5), f32(0.5)),
        dtype=np.int8,
    ),
    "resize to the nearest": Base("resize", resize("nearest")),
    "resize linearly": Base("resize", lambda x: x @ LINEAR, ((2, 2, 2, 2),)),
    "convolution and batch norm": Base(
        "biased_convolution",
        lambda x: (convolution(x) - BIAS[:, None, None]) / 3 * SCALE[:, None, None] + 1,
        IMAGE,
    ),
}
