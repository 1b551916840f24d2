"""The ways in which models spell a quantized layer, in plain JAX.

Each takes float weights of [outputs, depth], and gives the arrays that a checkpoint would hold
and a function of those and an operand.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

BLOCK = 32
int4, fp8 = ml_dtypes.int4, ml_dtypes.float8_e4m3fn


class Spelling(NamedTuple):
    stored: Callable
    """From the weights and the model's type to named arrays."""
    weights: Callable
    """From those arrays to the floats that they stand for."""
    product: Callable | None = None
    """From an operand and those arrays, if it is not a product with those floats."""

    def times(self, x, arrays):
        return self.product(x, **arrays) if self.product else x @ self.weights(**arrays).T


def symmetric(storage, most, block=None, scale_type=None):
    def stored(w, dtype):
        blocks = w.reshape(len(w), -1, block or w.shape[1])
        s = (abs(blocks).max(2) / most).astype(scale_type or dtype)
        steps = np.clip(blocks / s.astype(np.float32)[..., None], -most, most).reshape(w.shape)
        arrays = {"q": (steps if storage == fp8 else np.rint(steps)).astype(storage), "s": s}
        return arrays | ({"like": np.zeros(1, dtype)} if scale_type else {})

    return stored


def asymmetric(storage, levels, block=None):
    def stored(w, dtype):
        blocks = w.reshape(len(w), -1, block or w.shape[1])
        s = (np.ptp(blocks, 2) / levels).astype(dtype)
        z = np.clip(np.rint(-blocks.min(2) / s.astype(np.float32)), 0, levels)
        q = np.clip(np.rint(blocks / s.astype(np.float32)[..., None]) + z[..., None], 0, levels)
        return {"q": q.reshape(w.shape).astype(storage), "s": s, "z": z.astype(storage)}

    return stored


def packed(stored, word, bias=0):
    """Neighbours along the depth share a word, the first in its lowest bits."""

    def packing(w, dtype):
        arrays, count = stored(w, dtype), 2 * np.dtype(word).itemsize
        nibbles = ((arrays["q"].astype(np.int64) + bias) & 15).reshape(len(w), -1, count)
        return arrays | {"q": (nibbles << 4 * np.arange(count)).sum(2).astype(word)}

    return packing


def scaled(q, s, z=None, like=None):
    blocks = q.astype(s.dtype).reshape(*s.shape, -1)
    blocks = blocks if z is None else blocks - z.astype(s.dtype)[..., None]
    return (blocks * s[..., None]).reshape(q.shape).astype((s if like is None else like).dtype)


def by_channel(q, s):
    return q.astype(s.dtype) * s


def repeated(q, s):
    return q.astype(s.dtype) * jnp.repeat(s, q.shape[1] // s.shape[1], 1)


def of_nibbles(q, s):
    return scaled(jnp.stack([q & 15, q >> 4], -1).reshape(len(q), -1).astype(np.int8) - 8, s)


def of_bitcast(q, s):
    return scaled(lax.bitcast_convert_type(q, jnp.int4).reshape(len(q), -1), s)


def of_words(q, s, z):
    shifts = jnp.arange(0, 32, 4, dtype=np.int32)
    return scaled(((q[..., None] >> shifts) & 15).reshape(len(q), -1), s, z)


def scaled_after(x, q, s):
    return x @ q.T.astype(x.dtype) * s[:, 0]


def with_dynamic_scales(x, q, s):
    most, sums = (448, np.float32) if q.dtype == fp8 else (127, np.int32)
    step = jnp.maximum(abs(x).max(-1, keepdims=True).astype(np.float32), 1e-6) / most
    steps = jnp.clip(x / step, -most, most)
    codes = (steps if q.dtype == fp8 else jnp.round(steps)).astype(q.dtype)
    found = jnp.matmul(codes, q.T, preferred_element_type=sums)
    return (found.astype(np.float32) * step * s[:, 0]).astype(x.dtype)


def fake_quantized(x, step, zero=0, storage=np.int8):
    """As PT2E decomposes a quantize and a dequantize."""
    info = np.iinfo(storage)
    codes = jnp.clip(jnp.round(x * (1 / step)) + zero, info.min, info.max).astype(storage)
    return (codes.astype(x.dtype) - zero) * step


def with_fixed_scales(zero=0, storage=np.int8):
    return lambda x, q, s: fake_quantized(x, 2**-4, zero, storage) @ by_channel(q, s).T


_INT8, _FP8, _INT4 = symmetric(np.int8, 127), symmetric(fp8, 448), symmetric(int4, 7, BLOCK)
PLAIN = Spelling(lambda w, dtype: {"w": w.astype(dtype)}, lambda w: w)
SPELLINGS = {
    "int8 weights": Spelling(_INT8, by_channel),
    "int8, scales after the product": Spelling(_INT8, by_channel, scaled_after),
    "int8, f32 scales and a cast": Spelling(symmetric(np.int8, 127, None, np.float32), scaled),
    "uint8 with zero points": Spelling(asymmetric(np.uint8, 255), scaled),
    "int8 in blocks": Spelling(symmetric(np.int8, 127, BLOCK), scaled),
    "fp8 weights": Spelling(_FP8, by_channel),
    "int4 in blocks": Spelling(_INT4, repeated),
    "int4, scales after the product": Spelling(symmetric(int4, 7), by_channel, scaled_after),
    "int4, f32 scales and a cast": Spelling(symmetric(int4, 7, BLOCK, np.float32), scaled),
    "int4 held in int8": Spelling(symmetric(np.int8, 7, BLOCK), scaled),
    "int4 as packed nibbles": Spelling(packed(_INT4, np.uint8, 8), of_nibbles),
    "int4 as bitcast bytes": Spelling(packed(_INT4, np.uint8), of_bitcast),
    "int4 in words, with zero points": Spelling(
        packed(asymmetric(np.uint8, 15, BLOCK), np.int32), of_words
    ),
    "int8 x int8, dynamic scales": Spelling(_INT8, by_channel, with_dynamic_scales),
    "fp8 x fp8, dynamic scales": Spelling(_FP8, by_channel, with_dynamic_scales),
    "int8 x int8, fixed scales": Spelling(_INT8, by_channel, with_fixed_scales()),
    "uint8 x int8, a zero point": Spelling(_INT8, by_channel, with_fixed_scales(120, np.uint8)),
}
