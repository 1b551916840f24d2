"""Samples show which values would overflow f16, and those stay f32."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn

from hlo2trt.arrays import read_npz, write_npz
from hlo2trt_conversions.driver import compiler
from tests.conversions.ops.test_precision import PROMPT, TABLE, WIDTH, W, X, llama, rms_norm
from tests.harness import HALF, as_text, normal, on_a_large_stack, read


def compiled(folder, function, *arrays, sampled=True, **options):
    write_npz(folder / "given.npz", {f"in{index}": x for index, x in enumerate(arrays)})
    source, samples = read(as_text(function, *arrays), **options), [folder / "given.npz"] * sampled
    return on_a_large_stack(compiler.compile, source, folder, samples=samples)


def growing_residual(x):
    for up, down in (W[:2], W[2:4]):
        x += nn.relu(rms_norm(x) @ (up * 300)) @ (down * 300)
    return rms_norm(x) @ W[4]


def large_scores(x):
    q, k, v = ((x @ w).reshape(2, 16, 4, 16) for w in W[:3])
    return jnp.tanh(nn.dot_product_attention(q * 400, k * 400, v))


@pytest.mark.parametrize("function", [growing_residual, large_scores])
def test_what_a_sample_would_overflow_stays_f32_and_the_plan_says_so(tmp_path, function):
    built = compiled(tmp_path, function, X, **HALF)
    got, want = read_npz(tmp_path / "sample-0.npz", 2**20)["out0"], np.asarray(function(X))
    assert np.linalg.norm(got - want) < 3e-2 * np.linalg.norm(want)
    assert any("a sample reaches" in note.message for note in built.plan.notes)
    assert built.kernels.totals.f32_products == 2


@pytest.mark.parametrize("options", [{"sampled": False}, {"precision": "bf16"}])
def test_nothing_is_kept_without_a_risk_that_a_sample_shows(tmp_path, options):
    built = compiled(tmp_path, growing_residual, X, **HALF | options)
    assert (built.kernels.totals.f32_products, built.plan.notes) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["fp32", "half"])
def test_a_tied_embedding_is_stored_once_and_in_half(tmp_path, activations):
    def engine_bytes(table):
        options = {"precision": "fp16", "activations": activations, "sampled": False}
        built = compiled(tmp_path, partial(llama, table=table), *PROMPT, **options)
        return (tmp_path / built.manifest.segments[0].file).stat().st_size

    large = normal(2**15 + 1, WIDTH)
    assert engine_bytes(large) - engine_bytes(TABLE) < 0.55 * large.nbytes
