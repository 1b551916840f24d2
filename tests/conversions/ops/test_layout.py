"""Moves that merge, and slices that move ahead of the work that made them."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn

from tests.harness import assert_matches_xla, normal

W, X = normal(8, 8) / 3, normal(2, 8, 8)
SHAPES = [(2, 3, 4, 6), (6, 24), (4, 6, 6), (3, 2, 2, 12), (12, 1, 12), (9, 16), (2, 2, 2, 2, 9)]


@pytest.mark.parametrize("shapes", [None, ["b, 144"]], ids=["static", "dynamic"])
@pytest.mark.parametrize("seed", range(12))
def test_a_chain_of_reshapes_and_transposes_moves_each_element_as_written(seed, shapes):
    def function(x):
        rng, batch = np.random.default_rng(seed), x.shape[0]
        for index in rng.integers(len(SHAPES), size=3):
            x = x.reshape(batch, *SHAPES[index])
            x = x.transpose(rng.permutation(x.ndim))
        return x

    others = [(normal(1, 144),), (normal(3, 144),)] if shapes else []
    assert_matches_xla(function, normal(2, 144), shapes=shapes, also=others)


def test_only_the_row_that_is_taken_is_computed():
    built = assert_matches_xla(lambda x: (jnp.tanh(nn.standardize(x) @ W) @ W)[:, -1], X)
    assert [x.flops for x in built.kernels.kernels if x.kind == "matmul"] == [2 * 2 * 8 * 8] * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (W @ x)[:, 3],
        lambda x: (x @ x)[:, 3],
        lambda x: (x @ x.mT)[1],
        lambda x: (x @ W)[..., 3],
        lambda x: nn.standardize(x @ W, (1, 2))[:, 3],
        lambda x: (nn.softmax(x, 1) @ W)[:, 3],
        lambda x: ((y := x @ W) + y.mT)[:, 3],
        lambda x: (x @ W + W)[:, 3],
    ],
)
def test_a_row_still_gets_all_that_it_depends_on(function):
    assert_matches_xla(function, X)
