"""Ordinary ways to write one attention in JAX. Operands are [batch, positions, heads, width]."""

import jax.numpy as jnp
import numpy as np
from jax.nn import dot_product_attention, softmax

from tests.harness import normal


def scores(q, k, **how):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k, **how)


def mixed(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def scale(q):
    return q.shape[-1] ** -0.5


def einsum(q, k, v):
    return mixed(softmax(scores(q, k) * scale(q)), v)


def f32_softmax(q, k, v):
    return mixed(softmax(scores(q, k).astype(np.float32) * scale(q)), v)


def f32_scores(q, k, v):
    return mixed(softmax(scores(q, k, preferred_element_type=np.float32) * scale(q)), v)


def tril(q, k, v):
    seen = jnp.tril(jnp.ones((q.shape[1],) * 2, bool))
    return mixed(softmax(jnp.where(seen, scores(q, k) * scale(q), -jnp.inf)), v)


def flax_linen(q, k, v, mask):
    q = q / jnp.sqrt(q.shape[-1]).astype(q.dtype)
    return mixed(softmax(jnp.where(mask, scores(q, k), jnp.finfo(q.dtype).min)), v)


def grouped_einsum(q, k, v):
    grouped = q.reshape(*q.shape[:2], k.shape[2], -1, q.shape[3])
    weights = softmax(jnp.einsum("bqkgd,bskd->bkgqs", grouped, k) * scale(q))
    return jnp.einsum("bkgqs,bskd->bqkgd", weights, v).reshape(q.shape)


def repeated_heads(q, k, v):
    return einsum(q, *(jnp.repeat(x, q.shape[2] // k.shape[2], 2) for x in (k, v)))


def builtin(*names, **fixed):
    def attention(q, k, v, *others):
        return dot_product_attention(q, k, v, **dict(zip(names, others)), **fixed)

    return attention


SPELLINGS = {
    "einsum": (einsum, "q k v"),
    "f32 softmax": (f32_softmax, "q k v"),
    "f32 scores": (f32_scores, "q k v"),
    "tril": (tril, "q k v"),
    "grouped einsum": (grouped_einsum, "q few few"),
    "repeated heads": (repeated_heads, "q few few"),
    "Flax linen, key mask": (flax_linen, "q k v key_mask"),
    "jax.nn": (builtin(), "q k v"),
    "jax.nn, causal": (builtin(is_causal=True), "q k v"),
    "jax.nn, grouped": (builtin(), "q few few"),
    "jax.nn, key bias": (builtin("bias"), "q k v key_bias"),
    "jax.nn, key mask": (builtin("mask"), "q k v key_mask"),
    "jax.nn, key lengths": (builtin("key_value_seq_lengths"), "q k v lengths"),
    "jax.nn, both lengths": (
        builtin("query_seq_lengths", "key_value_seq_lengths"),
        "q k v lengths lengths",
    ),
    "jax.nn, square bias": (builtin("bias"), "q k v bias"),
    "jax.nn, square mask": (builtin("mask"), "q k v mask"),
}
"""Each with the kinds of its arguments."""

_SYMBOLIC = {"key": "b, 1, 1, t", "bias": "1, 1, t, t", "mask": "1, 1, t, t", "lengths": "b"}


def arguments(kinds, dtype, batch=2, length=24, heads=4, width=16):
    """The last of several sequences has no key that its mask lets through."""
    lengths = np.linspace(length * 3 // 4, 0, batch).astype(np.int32)

    def make(seed, kind):
        if kind == "lengths":
            return lengths
        if kind == "key_mask":
            return (np.arange(length) < lengths[:, None])[:, None, None]
        if kind == "mask":
            return normal(1, 1, length, length) > 0.5
        shapes = {
            "key_bias": (batch, 1, 1, length),
            "bias": (1, 1, length, length),
            "few": (batch, length, max(heads // 4, 2), width),
        }
        return normal(*shapes.get(kind, (batch, length, heads, width)), dtype=dtype, seed=seed)

    return [make(*each) for each in enumerate(kinds.split())]


def symbolic_shapes(kinds):
    return [_SYMBOLIC.get(kind.partition("_")[0], "b, t, _, _") for kind in kinds.split()]
