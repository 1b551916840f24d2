"""The limit on folded constants, whether the plan or TensorRT's builder would fold them."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import LimitExceededError
from hlo2trt_plan.limits import Limits
from tests.harness import as_text, build, normal, plan_of, read

N = 128
COLUMN, SQUARE = normal(N, 1), normal(N, N)
AT, BELOW = (Limits(folded_bytes=SQUARE.nbytes - less) for less in (0, 1))


def mask(size):
    return lax.sub(*(lax.broadcasted_iota(np.float32, (size, size), axis) for axis in (0, 1)))


def doubled(x, times):
    return doubled(lax.concatenate([x, x], 1), times - 1) if times else x


FOLDED = {
    "as large as its operand": lambda x: x * lax.neg(SQUARE),
    "an outer product": lambda x: x * lax.mul(COLUMN, COLUMN.T),
    "a matrix product": lambda x: x * lax.dot(COLUMN, COLUMN.T),
    "of iotas": lambda x: x * mask(N),
    "doubled": lambda x: x * doubled(lax.optimization_barrier(COLUMN), 7),
    "in a loop": lambda x: lax.fori_loop(0, 3, lambda _, y: y * lax.mul(COLUMN, COLUMN.T), x),
}


@pytest.mark.parametrize("name", FOLDED)
def test_a_folded_constant_past_the_limit_is_refused(name):
    text = as_text(FOLDED[name], SQUARE)
    assert plan_of(text, limits=AT).segments
    with pytest.raises(LimitExceededError, match=r"65,536 .* 65,535 \(HLO2TRT_MAX_FOLDED_BYTES"):
        plan_of(text, limits=BELOW)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * lax.transpose(SQUARE, (1, 0)),
        lambda x: x @ jnp.broadcast_to(COLUMN, (N, N)),
        lambda x: x * lax.exp(jnp.full((N, N), 2, np.float32)),
        lambda x: x * lax.pad(COLUMN, np.float32(0), [(0, 0, 0), (0, N - 1, 0)]),
    ],
    ids=["a weight", "a broadcast", "a splat", "padding"],
)
def test_what_is_not_folded_is_not_limited(function):
    assert plan_of(function, SQUARE, limits=BELOW).segments


def test_the_default_limit_stops_a_small_module_that_would_fill_the_memory():
    column = normal(50_000, 1)
    with pytest.raises(LimitExceededError, match="10,000,000,000 bytes"):
        plan_of(lambda x: x * lax.mul(column, column.T), column)
    with pytest.raises(LimitExceededError, match="17,179,869,184 bytes"):
        plan_of(lambda: doubled(lax.optimization_barrier(COLUMN), 30))


@pytest.mark.parametrize("size", [4097, 100_000])
def test_the_builder_leaves_a_long_mask_to_the_engine(size):
    text = as_text(lambda x: (x * mask(size)).sum(0), normal(1, size))
    assert build(read(text, limits=Limits(folded_bytes=2**20))).bytes < 2**20
