import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, normal, small

SHAPE = (2, 3, 2, 2, 2, 3, 2, 2, 2, 2)
EVEN, ODD = (
    tuple(size if axis % 2 == kept else 1 for axis, size in enumerate(SHAPE)) for kept in (0, 1)
)


def part(x, shape):
    return x.ravel()[: np.prod(shape)].reshape(shape)


CASES = {
    "reversed axes": lambda x: x.T,
    "alternating broadcasts": lambda x: jnp.where(part(x, EVEN) > 0, x, part(x, ODD)),
    "broadcast": lambda x: jnp.broadcast_to(part(x, ODD), SHAPE),
    "sum": lambda x: x.sum((0, 2, 4, 6, 8)),
    "unit axes": lambda x: x.reshape(1, 6, 1, 1, 8, 1, 1, -1, 1, 1).max(4, keepdims=True),
    "argmax": lambda x: x.argmax(5),
    "softmax": lambda x: jax.nn.softmax(x, 1),
    "norm": lambda x: jax.nn.standardize(x, (1, 8, 9), algorithm="stable"),
    "cumulative sum": lambda x: jnp.cumsum(x, 5),
    "sort": lambda x: jnp.sort(x, 1),
    "top-k": lambda x: lax.top_k(x, 1)[1],
    "flip": lambda x: jnp.flip(x, (1, 3, 5, 7, 9)),
    "slice": lambda x: x[:, 1:, ..., ::2, :],
    "slice of every axis": lambda x: x[(slice(1, None),) * 10],
    "pad of every axis": lambda x: jnp.pad(x, (1, 0), constant_values=7),
    "concatenate": lambda x: jnp.concatenate([x, -x[:, :, :1]], 2),
    "gather": lambda x: jnp.take(x, (part(x, (2, 2)) > 0).astype(int), 5),
    "scatter": lambda x: x.at[(part(x, (3,)) > 0).astype(int)].add(1),
    "product": lambda x: x @ jnp.swapaxes(x, -1, -2),
    "window": lambda x: lax.reduce_window(
        x, -np.inf, lax.max, (1, 2, *[1] * 8), (1,) * 10, "VALID"
    ),
    "constant": lambda x: x * normal(*SHAPE) + normal(*ODD),
    "loop": lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.sin(y) + y.sum(3, keepdims=True), x),
    "branch": lambda x: lax.cond(x.sum() > 0, lambda: x @ x, lambda: -x),
    "complex": lambda x: abs(jnp.fft.fft(x, axis=1)),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_on_ten_axes(name):
    assert_matches_xla(lambda x: CASES[name](x.reshape(SHAPE)).ravel(), normal(np.prod(SHAPE)))


@pytest.mark.parametrize("seed", range(4))
def test_any_transpose_with_a_dynamic_batch(seed):
    order = np.random.default_rng(seed).permutation(12)

    def shuffled(x):
        return x.reshape(-1, 1, *SHAPE).transpose(order).ravel()

    first, second = (normal(count, np.prod(SHAPE)) for count in (3, 1))
    assert_matches_xla(shuffled, first, shapes=["b, _"], also=[[second]])


def test_axes_that_move_together_need_one_layer():
    def patches(x):
        return x.reshape(SHAPE).transpose(0, 1, 5, 6, 7, 2, 3, 4, 8, 9).reshape(6, -1)

    assert assert_matches_xla(patches, normal(np.prod(SHAPE))).layers["SHUFFLE"] <= 2


def test_an_emulation_may_add_a_ninth_axis():
    assert_matches_xla(lax.bitwise_xor, small(*SHAPE[:8]), small(*SHAPE[:8], seed=1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.tanh(x.reshape(6, -1)).sum(0),
        lambda x: jnp.sort(x.ravel()).reshape(SHAPE).T + 1,
    ],
)
def test_a_signature_of_ten_axes_goes_through_xla(function):
    built = assert_matches_xla(function, normal(*SHAPE), whole=False)
    assert built.backends[:2] == ["xla", "tensorrt"]
