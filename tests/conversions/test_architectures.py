"""Whole JAX programs of kinds that users bring, each with a dynamic batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from tests.harness import assert_matches_xla, normal, small

TABLE, W, WIDE = normal(20, 8), normal(8, 8) / 3, normal(16, 24) / 4
EXPERTS, KERNEL = normal(4, 8, 8) / 3, normal(3, 8, 8) / 5


def gru(x):
    def step(h, item):
        reset, update, new = jnp.split(jnp.concatenate([h, item], -1) @ WIDE, 3, -1)
        h = nn.sigmoid(update) * h + (1 - nn.sigmoid(update)) * jnp.tanh(new * nn.sigmoid(reset))
        return h, h

    return [lax.scan(step, x[:, 0], x.swapaxes(0, 1), reverse=back)[1] for back in (False, True)]


def beam_search(x):
    def step(position, state):
        tokens, scores = state
        query = jnp.asarray(TABLE)[tokens[:, :, position]]
        logits = nn.log_softmax((nn.softmax(query @ x.mT) @ x + query) @ TABLE.T)
        scores, best = lax.top_k((scores[..., None] + logits).reshape(-1, 60), 3)
        tokens = jnp.take_along_axis(tokens, (best // 20)[..., None], 1)
        return tokens.at[:, :, position + 1].set(best % 20), scores

    tokens = jnp.zeros((x.shape[0], 3, 5), "int32").at[:, :, 0].set(np.arange(3, dtype="int32"))
    return lax.fori_loop(0, 4, step, (tokens, jnp.zeros((x.shape[0], 3), "float32")))


def non_maximum_suppression(x):
    def one_image(rows):
        boxes = rows[jnp.argsort(-rows[:, 4])]
        low, high = boxes[:, :2], boxes[:, :2] + jnp.exp(boxes[:, 2:4])
        sides = jnp.minimum(high[:, None], high) - jnp.maximum(low[:, None], low)
        overlaps = jnp.triu(jnp.clip(sides, 0).prod(-1) > 0.1, 1)
        keep = lax.fori_loop(
            0, 6, lambda i, keep: keep & ~(overlaps[i] & keep[i]), jnp.ones(6, bool)
        )
        return jnp.nonzero(keep, size=6, fill_value=-1)[0]

    return jax.vmap(one_image)(x)


def mixture_of_experts(x):
    weights, chosen = lax.top_k(x @ W[:, :4], 2)
    outputs = jnp.einsum("bsd,bskde->bske", x, jnp.asarray(EXPERTS)[chosen])
    return (nn.softmax(weights)[..., None] * outputs).sum(2), jnp.bincount(chosen.ravel(), length=4)


def int8_model(x):
    def quantized(y):
        return jnp.clip(jnp.round(y / 0.05), -128, 127).astype("int8")

    weights = small(3, 8, 8, dtype="int8", low=-127, high=128)
    layout = ("NWC", "WIO", "NWC")
    y = lax.conv_general_dilated(
        quantized(x),
        weights,
        (1,),
        "SAME",
        dimension_numbers=layout,
        preferred_element_type="int32",
    )
    return jnp.matmul(
        (y >> 8).clip(-128, 127).astype("int8"), weights[0], preferred_element_type="int32"
    )


def training_step(x):
    ids = (x[..., 0] * 3).astype("int32") % 20

    def loss(params):
        table, kernel = params
        y = lax.conv_general_dilated(
            table[ids] + x, kernel, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")
        )
        y = lax.reduce_window(
            nn.gelu(nn.standardize(y)), -np.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID"
        )
        return -jnp.take_along_axis(nn.log_softmax(y @ table.T), ids[:, :3, None], -1).mean()

    params = jnp.asarray(TABLE), jnp.asarray(KERNEL)
    value, gradients = jax.value_and_grad(loss)(params)
    return value, jax.tree.map(lambda p, g: p - 0.1 * g, params, gradients)


def state_space_model(x):
    def compose(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    return lax.associative_scan(compose, (jnp.exp(-nn.softplus(x @ W)), x), axis=1)[1]


def diffusion_sampler(x):
    def step(y, key):
        return y - 0.1 * nn.silu(y @ W) + 0.05 * jax.random.normal(key, (6, 8), "float32"), None

    return lax.scan(step, x, jax.random.split(jax.random.key(0), 3))[0]


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [None, ["b, 6, 8"]], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "model",
    [
        gru,
        beam_search,
        non_maximum_suppression,
        mixture_of_experts,
        int8_model,
        training_step,
        state_space_model,
        diffusion_sampler,
    ],
)
def test_it_is_one_engine(model, shapes):
    others = [(normal(batch, 6, 8),) for batch in (1, 3)] if shapes else []
    assert_matches_xla(model, normal(2, 6, 8), shapes=shapes, also=others, rtol=1e-4)
