import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import (
    INTEGERS,
    as_text,
    assert_matches_xla,
    build,
    edge_floats,
    edge_integers,
    every_pair,
    i32,
    normal,
    one_op,
    read,
    small,
)


def each(*functions):
    return lambda *xs: [function(*xs) for function in functions]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arithmetic_wraps_and_divides_as_xla_does(dtype):
    functions = each(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min)
    assert_matches_xla(functions, *every_pair(edge_integers(dtype)))


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_comparisons(dtype):
    values = np.array([False, True]) if dtype == "bool" else edge_integers(dtype)
    assert_matches_xla(each(lax.lt, lax.le, lax.eq, lax.ne, lax.ge, lax.gt), *every_pair(values))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bit_operations_and_shifts_by_any_amount(dtype):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    functions = each(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, *shifts)
    assert_matches_xla(functions, *every_pair(edge_integers(dtype)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bit_operations_with_constants(dtype):
    def function(x):
        masks = [x.dtype.type(mask) for mask in edge_integers(dtype)]
        rotated = (x << 3) | lax.shift_right_logical(x, x.dtype.type(x.dtype.itemsize * 8 - 3))
        return (
            rotated,
            [x & mask for mask in masks],
            [x ^ mask for mask in masks[:6]],
            x | masks[-1],
        )

    assert_matches_xla(function, edge_integers(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_unary_operations(dtype):
    functions = each(lax.neg, jnp.abs, lax.sign, lax.bitwise_not, lax.population_count, lax.clz)
    assert_matches_xla(functions, edge_integers(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_conversions_wrap_and_saturate(dtype):
    def function(x, y):
        return [x.astype(other) for other in [*INTEGERS, "bool", "float32"]], y.astype(dtype)

    limits = edge_integers(dtype).astype(np.float32)
    assert_matches_xla(function, edge_integers(dtype), np.append(edge_floats(), limits), rtol=0)


def test_remainder_takes_the_sign_of_the_dividend():
    built = assert_matches_xla(lax.rem, i32([7, -7, 7, -7]), i32([2, 2, -2, -2]))
    assert built.model(i32([7, -7, 7, -7]), i32([2, 2, -2, -2]))[0].tolist() == [1, -1, 1, -1]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_numbers_that_f32_would_round_stay_exact(dtype):
    def function(x):
        return x % 32, x // 32, x >> 5, x & 31, x & (x >> 1), x.astype("int8"), x**3

    large = np.array([18542495, 2**24 + 1, 2**31 - 33])
    assert_matches_xla(function, np.append(large, -large).astype(dtype))


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: (n * n * n * 4097 + 2**24) // 32 % 5,
        lambda n: (n * n * 18542495 - n * 2**27) // 32 % 5,
        lambda n: (n * 18542495) // (2 * n - 9) % 5,
    ],
    ids=["positive", "dividend of either sign", "divisor of either sign"],
)
def test_formulas_for_sizes_divide_exactly(formula):
    def function(x):
        return x + formula(x.shape[0])

    first, *others = (small(n) for n in range(1, 10))
    assert_matches_xla(function, first, shapes=["n"], also=[[x] for x in others])


def test_an_axis_too_long_for_f32_positions_is_resized_by_a_gather():
    def function(x):
        return x[..., np.repeat(np.arange(x.shape[-1]), 3)]

    for length, is_resized in ((2**18, True), (2**19, False)):
        built = assert_matches_xla(function, normal(1, 1, length), rtol=0)
        assert ("RESIZE" in built.layers) == is_resized


def test_constant_division_by_zero_does_not_reach_the_builder():
    text = as_text(lambda x: x + lax.div(i32([5, -(2**31)]), i32([0, -1])), i32([1, 2]))
    assert build(read(text)).model(i32([1, 2]))[0].tolist() == [0, 2 - 2**31]


@pytest.mark.parametrize("dtype", ["i8", "i32", "ui32"])
def test_power(dtype):
    module = one_op("power", [f"tensor<36x{dtype}>"] * 2)
    numbers = [0, 1, 2, 3, 5, 31] if dtype == "ui32" else [-3, -1, 0, 1, 2, 31]
    assert_matches_xla(module, *every_pair(np.array(numbers, dtype.replace("i", "int"))))


def test_bitcast_between_widths():
    def function(x):
        parts = lax.bitcast_convert_type(x, jnp.uint8)
        return parts, lax.bitcast_convert_type(parts[..., ::-1], jnp.int32)

    assert_matches_xla(function, edge_integers("int32"))


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_jax_random_numbers_match_bit_for_bit(implementation):
    def function(seed):
        return jax.random.uniform(jax.random.key(seed, impl=implementation), (3, 5), jnp.float32)

    assert_matches_xla(function, np.uint32(1234), rtol=0)


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 5), "uint32"), ((3, 4), "uint64"), ((5, 2), "uint16"), ((), "uint8")]
)
@pytest.mark.slow
def test_bit_generators(algorithm, shape, dtype):
    def function(state):
        return lax.rng_bit_generator(state, shape, dtype, lax.RandomAlgorithm[algorithm])

    assert_matches_xla(function, np.array([7, 9, 2**32 - 2, 2**32 - 1], np.uint32))


@pytest.mark.parametrize(
    ("dtype", "depth", "high"),
    [("int8", 2100, 128), ("int32", 7, 2**30), ("int64", 3, 2**62), ("bool", 5, 2)],
)
def test_integer_products_never_round(dtype, depth, high):
    a, b = (
        small(*shape, dtype=dtype, low=high // 2, high=high) for shape in ((2, depth), (depth, 3))
    )
    wide = "int32" if dtype == "int8" else dtype
    assert_matches_xla(lambda a, b: lax.dot(a, b, preferred_element_type=wide), a, b)
