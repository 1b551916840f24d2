"""Attention over [batch, positions, width], in random spellings and with random masks."""

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from tests.fuzz.blocks import linear, over, probabilities, times, usually


def _seen(dice, mask):
    """Which keys each query sees, and whether that can be none."""
    length = mask.shape[1]
    rows, columns = (lax.broadcasted_iota("int32", (1, 1, length, length), axis) for axis in (2, 3))
    causal = dice.pick(rows >= columns, jnp.tril(jnp.ones((1, 1, length, length), bool)))
    keys = mask[:, None, None, :]
    return dice.pick(
        (None, False),
        (usually(dice, causal, rows <= columns, rows + 1 >= columns), False),
        (causal & (rows - columns < 2), False),
        (keys | (rows == columns), False),
        (keys, True),
        (usually(dice, causal & keys, rows > columns, mask[:, None, :, None]), True),
    )


def _hidden(dice, scores, seen, may_be_empty):
    fillers = [-1e4 if scores.dtype == "float16" else -1e9, float(jnp.finfo(scores.dtype).min)]
    filler = usually(dice, dice.pick(*fillers, *[-np.inf] * (not may_be_empty)), -4.0)
    # The lowest number overflows when a score is added to it.
    added = filler / 2
    return dice.pick(
        lambda: jnp.where(seen, scores, filler),
        lambda: jnp.where(~seen, filler, scores),
        lambda: scores + jnp.where(seen, 0, added).astype(scores.dtype),
        lambda: scores + (1 - seen.astype(scores.dtype)) * fillers[0],
    )()


def _spelt_out(dice, q, k, v, seen, may_be_empty):
    k, v = (jnp.repeat(x, q.shape[2] // k.shape[2], 2) for x in (k, v))
    scale, place = usually(dice, q.shape[-1] ** -0.5, 1.0, -0.25), dice.number(0, 2)
    q, k = (q * scale, k) if place == 0 else (q, k)
    how = dice.pick({}, {}, {"preferred_element_type": "float32"})
    scores = dice.pick(
        lambda: jnp.einsum("bqhd,bkhd->bhqk", q, k, **how),
        lambda: jnp.matmul(q.transpose(0, 2, 1, 3), k.transpose(0, 2, 3, 1), **how),
    )()
    scores = scores.astype(dice.pick(scores.dtype, scores.dtype, "float32"))
    if place:
        scores = times(dice, scores, scale) if place == 1 else over(dice, scores, 1 / scale)
    scores = usually(dice, lambda: scores, lambda: jnp.tanh(scores / 4) * 4)()
    if dice.number(0, 3) == 0:
        scores += lax.broadcasted_iota(scores.dtype, (1, 1, 1, scores.shape[3]), 3) / 4
    if seen is not None:
        scores = _hidden(dice, scores, seen, may_be_empty)
    shares = probabilities(dice, scores, usually(dice, -1, -1, -2)).astype(v.dtype)
    return dice.pick(
        lambda: jnp.einsum(usually(dice, "bhqk,bkhd->bqhd", "bhkq,bkhd->bqhd"), shares, v),
        lambda: (shares @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3),
    )()


def attention(dice, x, mask):
    heads, size = dice.pick(1, 2, 2), dice.pick(4, 16, 16)
    groups = dice.pick(1, heads, heads)
    q, k, v = (
        linear(dice, x, count * size).reshape(*x.shape[:2], count, size)
        for count in (heads, groups, groups)
    )
    seen, may_be_empty = _seen(dice, mask)
    if dice.number(0, 2):
        y = _spelt_out(dice, q, k, v, seen, may_be_empty)
    else:
        y = nn.dot_product_attention(q, k, v, mask=seen, is_causal=dice.number(0, 2) == 0)
    return linear(dice, y.reshape(*x.shape[:2], heads * size), x.shape[-1])
