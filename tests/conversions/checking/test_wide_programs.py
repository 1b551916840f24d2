"""The check on programs whose engine has another form than their module."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.conversions.checking.checks import check_of, checks_of
from tests.conversions.ops.test_data_sizes import BOUNDS, CASES, on_the_first_rows
from tests.conversions.ops.test_defined_calls import OWN, calling, definition
from tests.harness import as_text, export, f32, normal

Z = normal(3, 8, dtype=np.complex64)
SPECTRUM = as_text(lambda z: jnp.fft.fft(z * z), Z)
SYMMETRIC = normal(5, 5) + normal(5, 5).T


def outcomes(module, **options):
    return {check.verdict for check in checks_of(module, **options)}


def test_pairs_are_compared_as_complex_numbers():
    right = np.fft.fft(Z * Z).astype(np.complex64)
    for expected, verdict in [(None, "passed"), (right, "passed"), (right.conj(), "failed")]:
        sample = {"in0": Z} | ({} if expected is None else {"out0": expected})
        assert check_of(SPECTRUM, sample, complex_as_pairs=True).verdict == verdict


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (SPECTRUM, {"complex_as_pairs": True}),
        (OWN, {"custom_calls": {"acme": "sine"}}),
        (
            calling(0.5),
            {"custom_calls": {"acme_norm": {"module": definition(), "attributes": ["epsilon"]}}},
        ),
        (on_the_first_rows(CASES["attention"]), {"profiles": [BOUNDS]}),
    ],
    ids=["pairs", "a function", "a module", "padding"],
)
def test_random_inputs_fail_nothing(module, options):
    found = outcomes(module, **options)
    assert "passed" in found and "failed" not in found


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_a_solver_is_checked(platform):
    module = export(jnp.linalg.solve, SYMMETRIC, normal(5), platform=platform).mlir_module()
    assert check_of(module, {"in0": SYMMETRIC, "in1": normal(5)}).verdict == "passed"


def test_eigenvectors_of_the_other_sign_are_no_failure():
    module = export(jnp.linalg.eigh, SYMMETRIC, platform="cpu").mlir_module()
    check = check_of(module, {"in0": SYMMETRIC})
    assert [x.verdict for x in check.outputs] == ["passed", "failed"]
    assert (check.verdict, "signs" in check.detail) == ("inconclusive", True)


def test_numbers_that_no_seed_decides_are_no_failure():
    module = as_text(lambda x: x + lax.rng_uniform(f32(0), f32(1), (64,)), normal(64))
    assert check_of(module, {"in0": normal(64)}).verdict == "inconclusive"
