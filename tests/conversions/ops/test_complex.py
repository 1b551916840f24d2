import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import (
    HALF,
    assert_matches_xla,
    assert_same,
    build,
    normal,
    one_op,
    read,
    small,
)

PAIRS = {"complex_as_pairs": True}


def c64(*shape, seed=0):
    return normal(*shape, dtype=np.complex64, seed=seed)


def grid(*sizes):
    signed = [sign * size for size in sizes for sign in (1, -1)]
    return np.array([complex(*pair) for pair in itertools.product(signed, signed)], np.complex64)


def applied(name, *arrays):
    """JAX would spell several of these ops out itself."""
    given = f"tensor<{len(arrays[0])}xcomplex<f32>>"
    result = given.replace("complex<f32>", "f32") if name == "abs" else given
    built = build(read(one_op(name, [given] * len(arrays), results=[result]), **PAIRS))
    assert built.backends == ["tensorrt"]
    return built.model(*arrays)


def assert_near_exact(name, exact, *arrays, rtol=2e-6):
    """Wherever the result fits, its error is small beside its size."""
    (got,) = applied(name, *arrays)
    with np.errstate(all="ignore"):
        want = exact(*(x.astype(np.complex128) for x in arrays))
        fits = (abs(want) < 3e38) & (abs(want) > 1e-37)
        errors = (abs(got - want) / abs(want))[fits]
    assert fits.mean() > 0.25
    worst = np.argmax(errors)
    assert errors[worst] < rtol, (
        [x[fits][worst] for x in arrays],
        got[fits][worst],
        want[fits][worst],
    )


WIDE = grid(0.0, 1e-30, 1e-10, 1e-3, 0.3, 0.99, 1, 2.5, 1e10, 1e30, 2e38)
MODERATE = grid(0.0, 1e-30, 1e-5, 0.3, 1, 2.5, 30, 88.9)


def log_plus_one(z):
    return 0.5 * np.log1p(z.real * (2 + z.real) + z.imag**2) + 1j * np.arctan2(z.imag, 1 + z.real)


@pytest.mark.parametrize(
    ("name", "exact", "values"),
    [
        ("abs", abs, WIDE),
        ("sign", lambda z: z / abs(z), WIDE),
        ("sqrt", np.sqrt, WIDE),
        ("rsqrt", lambda z: np.sqrt(z).conj() / abs(z), WIDE),
        ("log", np.log, WIDE),
        ("log_plus_one", log_plus_one, grid(0.0, 1e-30, 1e-10, 1e-3, 0.3, 2.5, 1e10, 2e38)),
        ("exponential", np.exp, MODERATE),
        ("exponential_minus_one", np.expm1, MODERATE),
        ("sine", np.sin, MODERATE),
        ("cosine", np.cos, MODERATE),
        ("tan", np.tan, MODERATE),
        ("tanh", np.tanh, MODERATE),
    ],
)
def test_a_function_is_right_over_the_whole_range(name, exact, values):
    assert_near_exact(name, exact, values)


def test_a_quotient_is_right_where_squares_would_overflow_or_vanish():
    values = grid(0.0, 1e-30, 0.3, 7, 1e25, 2e38)
    assert_near_exact("divide", np.divide, *(x.ravel() for x in np.meshgrid(values, values)))


def test_a_power_is_right_where_the_size_of_its_base_would_overflow():
    bases, exponents = np.meshgrid(grid(1e-30, 0.5, 3, 1e30), np.complex64([0.5, -1, 0.25 + 0.1j]))
    assert_near_exact("power", np.power, bases.ravel(), exponents.ravel(), rtol=2e-5)


@pytest.mark.parametrize(
    ("name", "arguments", "want"),
    [
        (
            "abs",
            [[complex(np.inf, np.nan), complex(np.nan, -np.inf), complex(np.nan, 1), 0]],
            [np.inf, np.inf, np.nan, 0],
        ),
        (
            "sqrt",
            [[complex(-4, 0.0), complex(-4, -0.0), 0, complex(1, np.inf), -np.inf]],
            [2j, -2j, 0, complex(np.inf, np.inf), complex(0, np.inf)],
        ),
        ("log", [[0, complex(-1, -0.0), np.inf]], [-np.inf, -np.pi * 1j, np.inf]),
        ("exponential", [[np.inf, complex(-np.inf, np.inf), 200]], [np.inf, 0, np.inf]),
        ("tanh", [[complex(np.inf, np.nan), -200 + 1j]], [1, -1]),
        ("power", [[0, 0, 1, np.nan], [0, 2.5 + 1j, np.nan, 0]], [1, 0, 1, 1]),
        (
            "divide",
            [[1 - 1j, 1, complex(np.inf, np.inf)], [0, complex(np.inf, np.inf), 1]],
            [complex(np.inf, -np.inf), 0, complex(np.inf, np.inf)],
        ),
    ],
)
def test_zeros_and_infinities_are_as_in_c(name, arguments, want):
    arrays = [np.array(x, np.complex64) for x in arguments]
    (got,) = applied(name, *arrays)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(np.array(want, np.complex64)), 1e-6)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("logistic", lambda z: 1 / (1 + np.exp(-z))),
        ("cbrt", lambda z: z ** (1 / 3)),
        ("atan2", lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))),
    ],
)
def test_the_functions_that_jax_does_not_emit(name, exact):
    arrays = [c64(32, seed=seed) for seed in range(exact.__code__.co_argcount)]
    assert_same(applied(name, *arrays), [exact(*arrays)])


def recurrence(x, y):
    return lax.scan(lambda h, row: (h * y[0] + row, h), y[1], x)


CASES = {
    "product": lambda x, y: x @ y.conj().T,
    "convolution": lambda x, y: lax.conv(x[None], y[None, :, :3], (1,), "SAME"),
    "moves": lambda x, y: jnp.pad(
        jnp.concatenate([x.T[::-1], y.T[1:4]]), 1, constant_values=1 - 2j
    ),
    "gather": lambda x, y: x[jnp.argsort(y.real[:, 0])],
    "scatter": lambda x, y: (
        x.at[np.array([0, 2, 0, 1])].add(y),
        x.at[1].set(y[0]),
        x.at[np.array([1, 3, 1, 1])].mul(y),
    ),
    "reductions": lambda x, y: (x.sum(0), x.prod(1), y.mean(), jnp.cumsum(x, 1), jnp.cumprod(y, 0)),
    "sort": lambda x, y: lax.sort((jnp.round(x), y.real, y), dimension=1),
    "loop": recurrence,
    "branch": lambda x, y: lax.cond(x.real.sum() > 0, lambda: x @ y.T, lambda: y @ x.T + 1j),
    "conversions": lambda x, y: (
        x.real.astype(jnp.int32).astype(x.dtype),
        x == y,
        x != x,
        jnp.angle(y),
    ),
    "constants": lambda x, y: (
        x * jnp.exp(1j * jnp.arange(6, dtype="float32")) + abs(jnp.asarray(c64(6)))
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_on_complex_numbers_is_one_engine(name):
    assert_matches_xla(CASES[name], c64(4, 6), c64(4, 6, seed=1), **PAIRS)


def test_complex_numbers_inside_need_no_option_and_their_constants_fold():
    turns = np.exp(1j * np.outer(np.arange(5), [1, 0.1])).astype(np.complex64)

    def rotary(x):
        turned = lax.complex(x[..., ::2], x[..., 1::2]) * (jnp.asarray(turns) * 2j)
        return jnp.stack([turned.real, turned.imag], -1)

    built = assert_matches_xla(
        rotary, normal(2, 5, 4), shapes=["b, 5, 4"], also=[[normal(1, 5, 4)]]
    )
    assert built.layers["ELEMENTWISE"] <= 6 + 2  # the product, and two for sizes
    assert built.model.manifest.format_version == 1


def test_the_manifest_says_that_the_engine_has_pairs():
    function = lambda z, scale, x: (z * scale, abs(z) + x, z.sum())  # noqa: E731
    arrays = [c64(3, 4), c64(), normal(4)]
    also = [[c64(1, 4), *arrays[1:]]]
    built = assert_matches_xla(function, *arrays, shapes=["b, 4", "", "4"], also=also, **PAIRS)
    manifest = built.model.manifest
    assert manifest.format_version == 3
    assert [(x.dtype, x.engine_dtype, x.shape, x.pairs) for x in manifest.inputs] == [
        ("complex64", "float32", ["b", 4], True),
        ("complex64", "float32", [], True),
        ("float32", "float32", [4], False),
    ]
    assert [x.shape for x in manifest.segments[0].outputs] == [["b", 4, 2], ["b", 4], [2]]
    strided = [c64(4, 3).T, *arrays[1:]]
    assert_same(built.model(*strided), [np.asarray(x) for x in function(*strided)])


def test_without_the_option_a_complex_signature_stays_in_xla_and_the_plan_says_why():
    def function(z, x):
        return z * z + 1j, abs(jnp.fft.fft(x) * 1j)

    built = assert_matches_xla(function, c64(4), normal(8), whole=False)
    assert sorted(built.backends) == ["tensorrt", "xla"]
    assert built.model.manifest.format_version == 1
    assert "pairs" not in built.model.manifest.model_dump_json(exclude={"options"})
    assert any("complex_as_pairs" in note.message for note in built.plan.notes)
    (in_xla,) = (x for x in built.plan.segments if x.backend == "xla")
    assert "stablehlo.fft" not in [op.name for op in in_xla.ops]


def test_the_option_changes_nothing_for_a_real_signature():
    assert assert_matches_xla(jnp.sin, normal(3), **PAIRS).model.manifest.format_version == 1


def test_pairs_pass_through_what_only_xla_computes():
    z = c64(3, 4)
    forced = assert_matches_xla(jnp.fft.fft, z, whole=False, force_fallback=["fft"], **PAIRS)
    assert "stablehlo.fft" in [op.name for segment in forced.plan.segments for op in segment.ops]
    wide = assert_matches_xla(lambda z: z.astype(np.complex128) * z, z, whole=False, **PAIRS)
    assert [x.pairs for x in wide.plan.inputs + wide.plan.outputs] == [True, False]


def test_complex128_becomes_pairs_when_it_is_narrowed():
    z = normal(5, dtype=np.complex128)
    assert_matches_xla(lambda z: (z / (z + 1), z), z, narrow_f64=True, **PAIRS)


def test_half_precision_leaves_complex_numbers_in_f32():
    def function(x, w, z):
        return jnp.fft.rfft(x @ w) @ z

    arrays = small(4, 32).astype(np.float32), small(32, 32, high=3).astype(np.float32), c64(17, 3)
    built = assert_matches_xla(function, *arrays, atol=0.02, **HALF, **PAIRS)
    assert any("complex numbers" in note.message for note in built.plan.notes)


def test_an_input_that_is_only_returned_is_paired_too():
    built = assert_matches_xla(lambda z: z, normal(3, dtype=np.complex64), **PAIRS)
    assert built.plan.outputs[0].pairs


def test_complex_numbers_inside_a_module_need_no_advice():
    assert not assert_matches_xla(lambda x: abs(jnp.exp(1j * x) + 1), normal(3)).plan.notes


def test_select_and_scatter_that_compares_complex_numbers_runs_in_xla():
    module = """func.func @main(%x: tensor<4xZ>, %y: tensor<2xZ>, %z: tensor<Z>) -> tensor<4xZ> {
      %r = "stablehlo.select_and_scatter"(%x, %y, %z) ({ ^bb0(%a: tensor<Z>, %b: tensor<Z>):
        %first = stablehlo.compare NE, %a, %b : (tensor<Z>, tensor<Z>) -> tensor<i1>
        stablehlo.return %first : tensor<i1>
      }, { ^bb0(%a: tensor<Z>, %b: tensor<Z>):
        %sum = stablehlo.add %a, %b : tensor<Z>
        stablehlo.return %sum : tensor<Z>
      }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 2>}
        : (tensor<4xZ>, tensor<2xZ>, tensor<Z>) -> tensor<4xZ>
      return %r : tensor<4xZ> }""".replace("Z", "complex<f32>")
    x, y = np.complex64([1, 1 + 1j, 2j, 2j]), np.complex64([3 + 4j, 5 + 6j])
    built = assert_matches_xla(module, x, y, np.complex64(0), whole=False, **PAIRS)
    assert "xla" in built.backends
