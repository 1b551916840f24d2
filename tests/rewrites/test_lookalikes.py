"""Programs that agree with a pattern on ordinary numbers, or at some sizes, and are not it."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from tests.harness import as_text, bf16, f32, i32, normal, read, small
from tests.rewrites import patterns as p
from tests.rewrites.trials import assert_right, trial_of

f16 = np.float16
FAR = f32([-3e4, -900, -80, -25, -9.5, -3, -1e-7, 0, 1e-7, 0.4, 3, 9.5, 25, 80, 900, 3e4])


def coarse(x):
    """Rounds to multiples of 1/128. The barrier stops XLA from cancelling the constants."""
    return lax.optimization_barrier(x + 98304) - 98304


CURVES = {
    "a sigmoid with a floor": lambda x: (1 + 3e-8 * jnp.exp(-x / 1e3)) / (1 + jnp.exp(-x)),
    "a sigmoid of a sum that absorbs": lambda x: 1 / (1 + jnp.exp(-coarse(x))),
    "a sigmoid with a leak": lambda x: (jnp.exp(x) + 2e-8) / (jnp.exp(x) + 1),
    "a silu that bends far out": lambda x: x * nn.sigmoid(x) / (1 + (x / 3e3) ** 4),
    "a silu with an offset": lambda x: (x + 5e-8) * nn.sigmoid(x),
    "a silu of a clipped gate": lambda x: x * nn.sigmoid(jnp.clip(x, -70, 70)),
    "a gelu that grows far out": lambda x: nn.gelu(x) * (1 + x * 1e-8),
    "an erf that grows far out": lambda x: p.rational_erf(x) / (1 + x * x * 1e-10),
    "an erf held closer": lambda x: jnp.clip(lax.erf(x), -1, 0.9999),
    "an erf held on one side": lambda x: jnp.clip(lax.erf(x), 0, 1),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_that_parts_from_an_activation_in_its_tails(name):
    assert_right(CURVES[name], FAR, atol=1e-4 if "gelu" in name else 1e-36)


def best(value, index):
    """An argmax along axis 1. Each argument gets both values, then both indices."""

    def function(x):
        def body(left, right):
            (a, i), (b, j) = left, right
            return value(a, b, i, j), index(a, b, i, j)

        places = lax.broadcasted_iota(np.int32, x.shape, 1)
        return lax.reduce((x, places), (i32(-(2**31)), i32(0)), body, [1])

    return function


def larger(a, b, i, j):
    return lax.max(a, b)


def tied(choose):
    return lambda a, b, i, j: lax.select(a > b, i, lax.select(b > a, j, choose(i, j)))


REDUCERS = {
    "the last of equals": best(larger, tied(lax.max)),
    "the common bits of tied places": best(larger, tied(lax.bitwise_and)),
    "the largest place": best(larger, lambda a, b, i, j: lax.max(i, j)),
}


@pytest.mark.parametrize("name", REDUCERS)
def test_a_reducer_that_is_no_argmax(name):
    assert_right(REDUCERS[name], i32([[1, 6, 6, 0, 2, 6], [0, 1, 2, 9, 9, 4], [3, 3, 3, 3, 3, 3]]))


def test_a_reducer_that_joins_bits_is_no_maximum():
    function = best(lambda a, b, i, j: a | b, tied(lax.min))
    assert_right(lambda x: function(x)[0], i32([[1, 2, 4], [8, 1, 0]]))


@pytest.mark.parametrize("rows", [(4, 1), (1, 1), (1, 2)])
def test_groups_that_do_not_follow_the_batch(rows):
    def function(x):
        groups = x.reshape(*rows, -1)
        centre = p.mean(groups)
        root = lax.rsqrt(p.mean((groups - centre) * (groups - centre)) + 1e-3)
        root, centre = (
            jnp.broadcast_to(y, (*rows, 8 // np.prod(rows))).reshape(2, 4, 1)
            for y in (root, centre)
        )
        factor = root * p.SCALE[:, None]
        return x * factor + (-centre * factor + p.BIAS[:, None])

    assert_right(function, normal(2, 4, 3), atol=1e-6)


def test_two_scales_of_a_convolution_whose_product_vanishes():
    def function(x):
        return lax.optimization_barrier(p.convolution(x) * 1e-25) * 1e-25

    assert_right(function, abs(normal(1, 4, 2, 2)) * 1e30, rtol=1e-4)


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_a_quotient_in_half_precision_is_rounded_before_it_is_quantized(dtype):
    """NumPy is the judge, as XLA multiplies by the reciprocal."""

    def function(x, xp=jnp):
        return xp.clip(xp.round(x / dtype(0.037)), -128, 127).astype(np.int8)

    x = np.linspace(-4.7, 4.7, 2000).astype(dtype)
    (got,) = trial_of(read(as_text(function, x))).model(x)
    np.testing.assert_array_equal(got, function(x, np))


BODIES = {
    "a symmetric range": lambda x: jnp.clip(jnp.round(x / 0.5), -127, 127),
    "another scale": lambda x: jnp.clip(jnp.round(x / 0.25), -128, 127),
    "a zero point": lambda x: jnp.clip(jnp.round(x / 0.5) + 3, -128, 127),
    "ties away from zero": lambda x: jnp.clip(lax.round(x / 0.5), -128, 127),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_quantize_composite_means_what_its_body_says(name):
    function = p.composite("pt_q", lambda x: BODIES[name](x).astype(np.int8), f32(0.5))
    assert_right(function, f32([-100, -1.25, 0.25, 0.75, 3, 100]))


def test_a_dequantize_composite_means_what_its_body_says():
    function = p.composite("pt_dq", lambda x: (x.astype(np.float32) - 3) * 0.5, f32(0.5))
    assert_right(function, small(8, dtype=np.int8))


def test_a_small_weight_beside_those_of_a_resize_counts():
    weights = p.LINEAR + f32([[0, 0, 0, 5e-7], [0, 0, 0, 0]])
    assert_right(lambda x: x @ weights, f32([[1e7, 1], [3, 2]]))


HEADS = [normal(2, 2, 4, 4, seed=seed) for seed in range(3)]
SEEN = np.tri(4, k=-1, dtype=bool)
EMPTYING = {
    "a filler that is negated": lambda s: jnp.where(SEEN, s, np.inf) * -1,
    "a filler that overflows": lambda s: jnp.where(SEEN, s, -3e38) * 2,
    "two biases that overflow": lambda s: (
        s + f32(~SEEN * -3e38) + f32(~SEEN.T * -2e38 - ~SEEN * 1e38)
    ),
    "a finite filler": lambda s: jnp.where(SEEN, s, -3e38),
    "a causal mask and another": lambda s: jnp.where(SEEN.T, p.causal(s), -np.inf),
}


@pytest.mark.parametrize("name", EMPTYING)
def test_pytorchs_softmax_gives_zeros_just_where_every_score_is_minus_infinity(name):
    assert_right(p.attention(EMPTYING[name], p.torch_softmax), *HEADS, atol=1e-6)


@pytest.mark.parametrize("combine", [lax.add, lax.max, lax.min, lax.mul])
def test_the_range_of_a_window_includes_its_initial_value(combine):
    def function(x):
        windows = lax.reduce_window(x.astype(np.int32), i32(3), combine, (2,), (1,), "VALID")
        return jnp.minimum(windows, 2), jnp.maximum(windows, 3)

    assert_right(function, np.array([0, 0, 1, 1, 0], bool))
