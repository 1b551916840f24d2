import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, bf16, edge_floats, every_pair, f32, normal

FLOATS = [np.float32, np.float16, bf16]
EXACT = [lax.floor, lax.ceil, lax.round, jnp.rint, lax.sign, lax.abs, lax.neg, lax.is_finite]
CLOSE = [lax.log1p, lax.expm1, lax.cbrt, lax.log, lax.exp, lax.sqrt, lax.rsqrt, lax.tanh]
CLOSE += [lax.logistic, lax.erf, lax.erfc, lax.asin, lax.acos, lax.atan, lax.asinh, lax.acosh]
CLOSE += [lax.atanh, lax.sinh, lax.cosh]


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_and_signs_are_exact(dtype):
    odd = 2 ** jnp.finfo(dtype).nmant + 1  # adding a half to it would round
    values = np.append(edge_floats(dtype), np.array([0.49999997, odd, -0.5]).astype(dtype))
    assert_matches_xla(lambda x: [function(x) for function in EXACT], values, rtol=0)


@pytest.mark.parametrize("function", CLOSE)
def test_functions_are_accurate_near_zero_and_at_the_extremes(function):
    values = np.concatenate([edge_floats(), f32([1e-9, -1e-6, 0.24, 0.26, -0.29, 0.31, -0.999])])
    assert_matches_xla(function, values, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    "function", [lax.lgamma, lax.digamma, lax.erf_inv, lax.bessel_i1e, lax.tan]
)
def test_special_functions(function):
    assert_matches_xla(function, np.linspace(-0.95, 7.3, 40, dtype=np.float32), rtol=1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_extremes_and_comparisons_heed_nan(dtype):
    functions = lax.max, lax.min, lax.lt, lax.le, lax.eq, lax.ne, lax.ge, lax.gt
    pairs = every_pair(edge_floats(dtype))
    assert_matches_xla(lambda a, b: [function(a, b) for function in functions], *pairs, rtol=0)


def test_a_lone_relu_or_clip_keeps_nan():
    assert_matches_xla(lambda x: (jnp.maximum(x, 0), jnp.clip(x, -1, 6)), edge_floats())


@pytest.mark.parametrize("dtype", FLOATS)
def test_remainder_is_exact_for_any_ratio(dtype):
    assert_matches_xla(lax.rem, *every_pair(edge_floats(dtype)), rtol=0, atol=2e-38)


@pytest.mark.parametrize("function", [lax.atan2, lax.pow])
def test_two_argument_functions_in_every_quadrant(function):
    assert_matches_xla(function, *every_pair(edge_floats()), atol=1e-37)


@pytest.mark.parametrize("dtype", FLOATS)
def test_bits_of_floats(dtype):
    word = f"uint{np.dtype(dtype).itemsize * 8}"
    values = np.concatenate(
        [
            edge_floats(dtype)[1:],
            normal(200, dtype=dtype),
            (2.0 ** np.arange(-14, 15)).astype(dtype),
        ]
    )
    values = np.concatenate([values, (values[-29:].view(word) - 1).view(dtype)])

    def function(x, bits):
        return lax.bitcast_convert_type(x, word), lax.bitcast_convert_type(bits, dtype)

    assert_matches_xla(function, values, values.view(word), rtol=0)


def test_next_after():
    values = f32([-3, -1, 0.5, 1, 1e30, np.inf, np.nan])
    assert_matches_xla(lax.nextafter, *every_pair(values), rtol=0)


@pytest.mark.parametrize(("exponent", "mantissa"), [(5, 10), (8, 7), (4, 3), (3, 0), (8, 23)])
def test_reduce_precision(exponent, mantissa):
    values = np.concatenate([edge_floats(), normal(100) * 50])
    assert_matches_xla(lambda x: lax.reduce_precision(x, exponent, mantissa), values, rtol=0)


def test_half_precision_sums_accumulate_in_f32():
    x = np.full((2, 4096), 30, np.float16)
    built = assert_matches_xla(lambda x: jnp.mean(x, 1), x)
    assert built.model(x)[0].tolist() == [30, 30]
