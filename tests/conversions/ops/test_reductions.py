import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, edge_floats, edge_integers, f32, normal, small

TIES = f32([[1, 3, 3, -0.0, 0, 1], [np.nan, 2, np.nan, 5, -np.inf, 5], [-np.inf] * 6])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_reductions_wrap(dtype):
    def function(x):
        logical = [lax.reduce_and, lax.reduce_or, lax.reduce_xor]
        return [
            f(x, (1,))
            for f in (lax.reduce_sum, lax.reduce_prod, lax.reduce_max, lax.reduce_min, *logical)
        ]

    values = edge_integers(dtype)
    assert_matches_xla(function, np.stack([values, values[::-1] // 3])[:, 3:])


def test_nan_and_ties_in_extremes():
    def function(x):
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1), x.argmax(0)

    assert assert_matches_xla(function, TIES).patterns["argmax"] == 3


def test_any_body_and_initial_value():
    def function(x, y):
        def larger_sum(a, b):
            return a[0] + b[0], jnp.maximum(a[1], b[1])

        return lax.reduce((x, y), (np.float32(0), np.int32(7)), larger_sum, (0, 2))

    samples = [(normal(n, 2, 3), small(n, 2, 3, high=9)) for n in (5, 1, 12)]
    assert_matches_xla(function, *samples[0], shapes=["n, 2, 3"] * 2, also=samples[1:])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "scan", [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp]
)
def test_the_cumulative_family(scan, reverse):
    samples = [(normal(2, n),) for n in (9, 1, 40)]
    assert_matches_xla(
        lambda x: scan(x, 1, reverse), *samples[0], shapes=["2, n"], also=samples[1:]
    )


@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable_with_nan_and_signed_zeros(descending):
    assert_matches_xla(
        lambda x: (jnp.sort(x, descending=descending), jnp.argsort(x, descending=descending)), TIES
    )


def test_sort_by_several_keys_of_dynamic_length():
    samples = [
        (small(n, 2, high=3), small(n, 2, dtype="int64", seed=1, high=3), normal(n, 2))
        for n in (11, 1, 37)
    ]

    def function(*operands):
        return lax.sort(operands, 0, True, num_keys=2)

    assert_matches_xla(function, *samples[0], shapes=["n, 2"] * 3, also=samples[1:])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint32", "int64", "uint64"])
def test_top_k_takes_the_first_of_equals(dtype):
    values = edge_floats(dtype) if "float" in dtype else edge_integers(dtype)
    assert_matches_xla(lambda x: lax.top_k(x, 19), np.tile(values, 2))


def test_top_k_beyond_the_layer_s_limit():
    assert_matches_xla(lambda x: lax.top_k(x, 3900), small(4001, dtype="float32", high=500))


def test_fast_top_k_is_the_bare_layer():
    built = assert_matches_xla(lambda x: lax.top_k(x, 3), normal(2, 9), fast_top_k=True)
    assert built.layers == {"TOPK": 1}
    assert "any order" in built.plan.departures[0].message


def test_pooling_with_same_padding_and_unknown_sizes():
    def function(x):
        window = (1, 3, 3, 1), (1, 2, 2, 1), "SAME"
        return lax.reduce_window(x, -np.inf, lax.max, *window), lax.reduce_window(
            x, 0.0, lax.add, *window
        )

    samples = [(normal(1, h, w, 2),) for h, w in ((8, 9), (3, 3), (11, 12))]
    built = assert_matches_xla(function, *samples[0], shapes=["1, h, w, 2"], also=samples[1:])
    assert built.layers["POOLING"] == 2


def test_argmax_of_a_constant_is_folded():
    built = assert_matches_xla(lambda: jnp.argmin(jnp.ones((3, 2, 2), bool), 0))
    assert "REDUCE" not in built.layers
