import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, build, export, normal, read

PAIRS = {"complex_as_pairs": True}
KINDS = ["fft", "ifft", "rfft", "irfft"]
DIRECT, FACTORED, PRIME, WITH_A_LARGE_PRIME = 30, 2 * 3 * 5 * 7 * 11, 521, 2 * 263


def given(kind, *shape):
    shape = (*shape[:-1], shape[-1] // 2 + 1) if kind == "irfft" else shape
    return normal(*shape, dtype=np.float32 if kind == "rfft" else np.complex64)


def assert_transforms(kind, lengths, *batches):
    """Against NumPy in f64, to a few roundings of the result's typical size."""

    def transform(x):
        return lax.fft(x, getattr(lax.FftType, kind.upper()), lengths)

    samples = [given(kind, *batch, *lengths) for batch in batches]
    shapes, dims = (["b, ..."], {"b": "1:4"}) if len(batches) > 1 else (None, {})
    text = export(transform, samples[0], shapes=shapes).mlir_module()
    built = build(read(text, dims=dims, **PAIRS))
    assert built.backends == ["tensorrt"]
    for x in samples:
        wide = x.astype(np.result_type(x, np.float64))
        want = getattr(np.fft, f"{kind}n")(wide, lengths, range(-len(lengths), 0))
        (got,) = built.model(x)
        assert got.shape == want.shape
        assert abs(got - want).max() < 5e-6 * np.sqrt(np.mean(abs(want) ** 2))
    return built


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [1, 7, DIRECT, FACTORED, PRIME, WITH_A_LARGE_PRIME])
def test_any_length_with_a_dynamic_batch(kind, length):
    assert_transforms(kind, (length,), (3,), (1,))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lengths", [(6, 9), (3, 4, 10), (300, 4)])
def test_two_and_three_dimensions(kind, lengths):
    assert_transforms(kind, lengths, ())


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [65_536, 65_537, 257 * 263])
def test_a_long_transform_has_small_constants(kind, length):
    built = assert_transforms(kind, (length,), (2,))
    assert built.bytes < 10e6


def test_tf32_is_turned_off_for_a_transform():
    built = assert_matches_xla(lambda x: abs(jnp.fft.rfft(x)), normal(2, 16), tf32=True)
    assert built.model.manifest.options["tf32"] is False


def test_a_real_transform_is_one_product():
    built = assert_matches_xla(lambda x: abs(jnp.fft.rfft(x)), normal(5, 400), rtol=1e-4)
    assert built.layers["MATRIX_MULTIPLY"] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_transform_of_1024_has_no_matrix_of_that_length(kind):
    assert assert_transforms(kind, (1024,), (2,)).bytes < 1024**2
