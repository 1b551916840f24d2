import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, assert_same, build, export, normal, plan_of, read

pytestmark = pytest.mark.slow

SLOW = pytest.mark.slow
PLATFORMS = pytest.mark.parametrize("platform", [pytest.param("cpu", marks=SLOW), "cuda"])
TYPES = pytest.mark.parametrize("dtype", ["float32", pytest.param("complex64", marks=SLOW)])


def solver(function, *arrays, platform="cuda", shapes=None, **options):
    text = export(function, *arrays, shapes=shapes, platform=platform).mlir_module()
    return build(read(text, complex_as_pairs=True, **options))


def by_lapack(function, *arrays):
    with jax.enable_x64(True):
        return [np.array(x) for x in jax.tree.leaves(function(*arrays))]


def assert_as_lapack(function, *arrays, tolerance=1e-4, **settings):
    built = solver(function, *arrays, **settings)
    assert built.backends == ["tensorrt"]
    assert_same(built.model(*arrays), by_lapack(function, *arrays), tolerance)
    return built


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def definite(*shape, dtype):
    x = normal(*shape, dtype=dtype)
    return x @ adjoint(x) + np.eye(shape[-1], dtype=dtype)


@PLATFORMS
@TYPES
@pytest.mark.parametrize("shape", [(2, 6, 6), (3, 7), (7, 5)])
def test_lu_has_lapacks_pivots(platform, dtype, shape):
    assert_as_lapack(lax.linalg.lu, normal(*shape, dtype=dtype), platform=platform)


@PLATFORMS
@TYPES
def test_solve_inverse_and_determinant(platform, dtype):
    def function(a, b):
        return jnp.linalg.solve(a, b), jnp.linalg.inv(a), jnp.linalg.det(a), jnp.linalg.slogdet(a)

    a = normal(2, 5, 5, dtype=dtype)
    a[:, 0, 0] = 0
    assert_as_lapack(function, a, normal(2, 5, 3, dtype=dtype), platform=platform)


def test_two_solves_with_one_factorisation():
    """The builder rejects this network until its loops start from copies."""
    a, b = normal(2, 5, 5), normal(2, 5, 3)
    assert_as_lapack(lambda a, b: [jnp.linalg.solve(a, x) for x in (b, a)], a, b)


def test_a_singular_matrix_has_a_determinant_of_zero():
    a = normal(3, 5, 5)
    a[0, :, 1], a[1] = 0, 0
    assert_as_lapack(lambda a: (jnp.linalg.det(a), lax.linalg.lu(a)), a)


@PLATFORMS
@TYPES
def test_cholesky_gives_nan_only_for_the_matrix_that_is_not_definite(platform, dtype):
    a = definite(3, 6, 6, dtype=dtype)
    a[1, 5, 5] = -1
    assert_as_lapack(jnp.linalg.cholesky, a, platform=platform)


@PLATFORMS
@TYPES
def test_every_form_of_triangular_solve(platform, dtype):
    def function(a, b):
        flags = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
        forms = [0, 3, 5, 14, 15, 18, 25, 28, 31]
        settings = ({x: bool(form >> at & 1) for at, x in enumerate(flags)} for form in forms)
        return [lax.linalg.triangular_solve(a, b, **each) for each in settings]

    a = normal(2, 5, 5, dtype=dtype) + 3 * np.eye(5, dtype=dtype)
    assert_as_lapack(function, a, normal(2, 5, 5, dtype=dtype, seed=1), platform=platform)


@PLATFORMS
@TYPES
@pytest.mark.parametrize(
    ("shape", "mode"), [((2, 7, 5), "reduced"), ((6, 3), "complete"), ((3, 6), "reduced")]
)
def test_qr_has_lapacks_signs(platform, dtype, shape, mode):
    assert_as_lapack(
        lambda a: jnp.linalg.qr(a, mode), normal(*shape, dtype=dtype), platform=platform
    )


def test_qr_of_zeros_and_of_extreme_sizes():
    a = normal(4, 5, 5) * np.float32([1e30, 1e-30, 0, 1])[:, None, None]
    a[3] = np.triu(a[3])
    q, r = solver(jnp.linalg.qr, a).model(a)
    want = by_lapack(jnp.linalg.qr, a)
    assert_same([q], want[:1], 1e-4)
    np.testing.assert_allclose(r, want[1], 1e-3)


@TYPES
def test_products_with_q(dtype):
    def function(a, c):
        vectors, factors = jnp.linalg.qr(a, "raw")
        forms = [(left, transpose) for left in (True, False) for transpose in (True, False)]
        return [lax.linalg.ormqr(vectors.mT, factors, c, left=x, transpose=y) for x, y in forms]

    arrays = normal(5, 3, dtype=dtype), normal(5, 5, dtype=dtype)
    text = jax.jit(function).lower(*arrays).as_text()  # jax.export does not take this call
    assert_matches_xla(text, *arrays, complex_as_pairs=True)


def hard_matrices(height, width, dtype):
    """Ordinary, of rank 1, zero, already diagonal with equal values, huge, tiny, and graded."""
    a = normal(7, height, width, dtype=dtype)
    a[1], a[2], a[3] = a[1, :, :1] * a[1, :1], 0, np.eye(height, width)
    a[4] *= 1e30
    a[5] *= 1e-30
    a[6] *= np.logspace(0, -12, width)
    return a


def assert_small(errors, matrices):
    sizes = abs(matrices).max((-1, -2), keepdims=True)
    assert (abs(errors) <= 2e-5 * sizes).all(), (abs(errors) / sizes).max((-1, -2))


def assert_orthonormal(columns):
    assert abs(adjoint(columns) @ columns - np.eye(columns.shape[-1])).max() < 3e-5


@PLATFORMS
@TYPES
@pytest.mark.parametrize("size", [1, 3, 6, pytest.param(33, marks=SLOW)])
def test_eigenvalues_and_vectors(platform, dtype, size):
    a = hard_matrices(size, size, dtype)
    a += adjoint(a)
    built = solver(jnp.linalg.eigh, a, platform=platform)
    values, vectors = built.model(a)
    assert built.backends == ["tensorrt"]
    assert_small((values - np.linalg.eigvalsh(a.astype(complex)))[:, None], a)
    assert_small(a @ vectors - vectors * values[:, None], a)
    assert_orthonormal(vectors)
    assert any("signs" in each.message for each in built.plan.departures)


@pytest.mark.parametrize("lower", [True, False])
def test_eigenvalues_come_from_one_triangle_and_nan_stays_in_its_matrix(lower):
    def values(a):
        return lax.linalg.eigh(a, lower=lower, symmetrize_input=False)[1]

    a = normal(2, 4, 4)
    want = by_lapack(values, a)
    a[1, 2, 2] = want[0][1] = np.nan
    assert_same(solver(values, a, platform="cpu").model(a), want)


def svd(full, algorithm=None):
    return lambda a: lax.linalg.svd(a, full_matrices=full, algorithm=algorithm)


@TYPES
@pytest.mark.parametrize(
    ("platform", "shape", "function"),
    [
        ("cpu", (6, 4), svd(True)),
        ("cpu", (3, 5), svd(False)),
        ("cuda", (3, 3), svd(False)),
        ("cuda", (3, 6), svd(True)),
        ("cuda", (3, 6), svd(False, lax.linalg.SvdAlgorithm.QR)),
        pytest.param("cuda", (5, 2), svd(True, lax.linalg.SvdAlgorithm.QR), marks=SLOW),
        pytest.param("cuda", (40, 34), svd(False), marks=SLOW),
    ],
)
def test_singular_values_and_vectors(platform, dtype, shape, function):
    a, count = hard_matrices(*shape, dtype), min(shape)
    built = solver(function, a, platform=platform)
    u, values, vt = built.model(a)
    assert built.backends == ["tensorrt"]
    assert_small((values - np.linalg.svd(a.astype(complex), compute_uv=False))[:, None], a)
    assert_small(u[..., :count] * values[:, None] @ vt[:, :count] - a, a)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vt))


@PLATFORMS
def test_what_is_built_on_singular_values(platform):
    def function(a):
        return jnp.linalg.norm(a, 2), jnp.linalg.pinv(a), jnp.linalg.lstsq(a, a[:, 0] + 1)[0]

    assert_as_lapack(function, normal(7, 3), platform=platform)


@PLATFORMS
def test_dynamic_batches_and_sizes(platform):
    def function(a):
        return jnp.linalg.inv(a), jnp.linalg.cholesky(a), jnp.linalg.eigvalsh(a[:, :2, :2])

    bounds = {"in0": {"min": [1, 2, 2], "opt": [2, 4, 4], "max": [3, 6, 6]}}
    samples = [definite(*bounds["in0"][point], dtype="float32") for point in ("max", "min")]
    text = export(function, samples[0], shapes=["b, n, n"], given=["n >= 2"], platform=platform)
    built = build(read(text.mlir_module(), profiles=[bounds]))
    assert built.backends == ["tensorrt"]
    for a in samples:
        assert_same(built.model(a), by_lapack(function, a), 1e-4)


@PLATFORMS
def test_f64_runs_in_xla_on_any_machine_unless_it_is_narrowed(platform):
    def function(a):
        return jnp.linalg.inv(a), jnp.linalg.eigvalsh(a), jnp.linalg.svd(a, compute_uv=False)

    a = definite(5, 5, dtype="float64")
    built = solver(function, a, platform=platform)
    assert "xla" in built.backends and not built.plan.warnings
    assert_same(built.model(a), by_lapack(function, a), 1e-12)
    assert_as_lapack(function, a, platform=platform, narrow_f64=True)


def test_a_narrowed_solver_still_runs_in_the_fallback():
    a = definite(5, 5, dtype="float64")
    built = solver(
        jnp.linalg.inv, a, platform="cpu", narrow_f64=True, force_fallback=["custom_call"]
    )
    assert_same(built.model(a), by_lapack(jnp.linalg.inv, a), 1e-4)


def test_the_plan_says_when_a_call_needs_a_gpu_or_cannot_run():
    def warnings(function, size, platform, change=("", "")):
        text = export(function, normal(size, size), platform=platform).mlir_module()
        return " ".join(plan_of(text.replace(*change)).warnings)

    assert not warnings(jnp.linalg.eigvalsh, 129, "cpu")
    assert not warnings(jnp.linalg.eigvals, 4, "cpu")
    assert "@cusolver_syevd_ffi runs only where" in warnings(jnp.linalg.eigvalsh, 129, "cuda")
    assert "cannot run it" in warnings(jnp.linalg.inv, 4, "cpu", ("getrf_ffi", "getrf"))


@pytest.mark.parametrize(
    "change",
    [
        ("dense<[0, 1]>", "dense<[1, 0]>"),
        ("spotrf", "dpotrf"),
        ("uplo = 76", "uplo = 77"),
        ("_layouts", "_others"),
    ],
)
def test_a_call_that_is_not_as_jax_writes_it_is_left_to_its_library(change):
    text = export(jnp.linalg.cholesky, normal(4, 4), platform="cpu").mlir_module()
    assert change[0] in text
    text = text.replace(*change)
    reasons = [op.fallback_reason for segment in plan_of(text).segments for op in segment.ops]
    assert "only its own library computes it" in reasons
