import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.fuzz import operations
from tests.harness import assert_matches_xla, f32, i32, normal, small


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["gather", "scatter", "pad", "window", "convolution", "dot"])
def test_random_attributes(name, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 6, random.integers(3, 5))
    x = small(*shape, dtype=["float32", "int32"][seed % 3 == 2], low=-9)

    def function(x):
        return getattr(operations, name)(operations.Dice(seed), x)

    assert_matches_xla(function, x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_indices_of_any_type_are_clamped(dtype):
    info = np.iinfo(dtype)
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))

    def function(x, indices):
        return lax.gather(x, indices[:, None], numbers, (3,), mode="promise_in_bounds")

    assert_matches_xla(function, normal(300), np.array([info.min, 0, 5, 126, info.max], dtype))


def test_starts_from_data_are_clamped_and_stay_on_the_device():
    def function(x, update, i):
        options = {"allow_negative_indices": False}
        window = lax.dynamic_slice(x, (i, i), (2, 3), **options)
        return window, lax.dynamic_update_slice(x, update, (i, i), **options)

    x, update = normal(5, 6), normal(2, 3)
    built = assert_matches_xla(
        function, x, update, i32(1), also=[(x, update, i32(i)) for i in (-4, 99)]
    )
    assert not any(spec.host for spec in built.model.manifest.segments[0].inputs)


@pytest.mark.parametrize("method", ["add", "multiply", "min", "max", "set", "subtract"])
def test_duplicate_and_outlying_scatter_indices(method):
    def function(x, indices, updates):
        return getattr(x.at[indices], method)(updates, mode="drop")

    indices = i32([3, 0, 3, 9, 3, -1, 0, -20, 1])
    assert_matches_xla(function, normal(5, 2), indices, normal(9, 2))


def test_a_scatter_body_that_is_not_associative_sees_updates_in_order():
    def function(x, indices):
        return x.at[indices].apply(lambda old: old * 2 - 1)

    assert_matches_xla(function, f32([3, 4, 5]), i32([2, 2, 0, 2]))


def test_scatter_add_with_dynamic_sizes():
    def function(x, indices):
        return jax.ops.segment_sum(x, indices, x.shape[0])

    samples = [(normal(n, 2), small(n, high=n + 1)) for n in (5, 1, 33)]
    assert_matches_xla(function, *samples[0], shapes=["n, 2", "n"], also=samples[1:])


def test_unique_indices_use_the_layer_alone():
    def function(x, update):
        return x.at[np.array([4, 1])].set(update)

    assert set(assert_matches_xla(function, normal(5, 3), normal(2, 3)).layers) <= {
        "SCATTER",
        "CONSTANT",
        "SHUFFLE",
    }


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("stride", [1, 3])
def test_select_and_scatter_through_the_gradient_of_pooling(padding, stride):
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, stride, 2), padding).sum()

    assert_matches_xla(jax.grad(pooled), small(2, 7, 6, dtype="float32", high=4))


def test_empty_tensors_and_scalars():
    def function(x, y):
        return jnp.concatenate([x, x + y]), x.sum(0), jnp.pad(x, 1), x.T @ x, y, y

    assert_matches_xla(function, normal(0, 3), f32(2))


def test_nothing_is_read_from_a_tensor_that_turns_out_empty():
    samples = [(normal(n),) for n in (4, 1)]
    assert_matches_xla(lambda x: x[1:][:1], *samples[0], shapes=["n"], also=samples[1:])


def test_updates_at_fixed_places_that_overlap_earlier_ones():
    def function(x, y):
        for start, rows in [(1, 3), (5, 2), (2, 4), (0, 1), (7, 1), (3, 1)]:
            x = lax.dynamic_update_slice(x, y[:rows] + start, (start, 0))
        return x

    built = assert_matches_xla(function, normal(8, 2), normal(4, 2))
    assert built.layers["CONCATENATION"] == 1


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
@pytest.mark.parametrize(("height", "is_sorted"), [(8, False), (2**18, True)])
def test_a_tally_into_few_rows_needs_no_sort(dtype, height, is_sorted):
    def tally(table, rows, updates):
        return table.at[rows].add(updates, mode="drop")

    most = np.iinfo(dtype).max
    samples = [
        (small(height, 2, dtype=dtype), small(n, low=-12, high=12), most - small(n, 2, dtype=dtype))
        for n in (40, 1)
    ]
    built = assert_matches_xla(tally, *samples[0], shapes=["...", "n", "n, 2"], also=samples[1:])
    assert ("TOPK" in built.layers) == is_sorted
