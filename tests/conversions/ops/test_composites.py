"""A composite means its decomposition, whatever its name."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, bf16, normal, small

X = np.tanh(normal(3, 5))


def named(name, body, **attributes):
    return lambda x: lax.composite(lambda x, **_: body(x), name)(x, **attributes)


def op_names(built):
    return [op.name for op in built.plan.segments[0].ops]


@pytest.mark.parametrize("dtype", [np.float32, bf16])
@pytest.mark.parametrize(
    ("name", "function"),
    [("erf", lax.erf), ("asin", jnp.arcsin), ("top_k", lambda x: lax.top_k(x, 2))],
)
def test_chlo_s_own_definition_becomes_its_op(name, function, dtype):
    built = assert_matches_xla(function, X.astype(dtype), shapes=["b, 5"], dims={"b": "1:3:4"})
    assert op_names(built) == [f"chlo.{name}"]


def smallest_two(x):
    places = lax.broadcasted_iota(np.int32, x.shape, 1)
    return [y[:, :2] for y in lax.sort((x, places))]


@pytest.mark.parametrize(
    "function", [named("chlo.erf", jnp.tanh), named("chlo.top_k", smallest_two, k=2)]
)
def test_another_body_under_a_chlo_name_is_computed_as_written(function):
    assert not any(name.startswith("chlo") for name in op_names(assert_matches_xla(function, X)))


SCALES = abs(normal(4, 6)) + 0.1
REPEATED = {
    "repeated in the module": (lambda: jnp.repeat(SCALES, 32, 0), True),
    "repeated beforehand": (lambda: np.repeat(SCALES, 32, 0), True),
    "tiled": (lambda: jnp.tile(SCALES, (32, 1)), False),
}


@pytest.mark.parametrize("name", REPEATED)
def test_block_scales_are_found_from_their_repeats(name):
    scales, in_blocks = REPEATED[name]
    weights = small(128, 6, dtype=jnp.int4, low=-7, high=8)
    built = assert_matches_xla(
        lambda x: x @ (jnp.asarray(weights).astype(np.float32) * scales()),
        normal(2, 128),
        atol=1e-4,
    )
    assert (op_names(built) == ["hlo2trt.dequantize", "stablehlo.dot_general"]) == in_blocks
