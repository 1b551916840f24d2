import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from hlo2trt.arrays import write_npz
from hlo2trt.errors import (
    InvalidInputError,
    InvalidOptionsError,
    InvalidWeightsError,
    TargetUnavailableError,
)
from hlo2trt_conversions.driver import compiler, planning
from hlo2trt_conversions.network import backends
from hlo2trt_plan.pipeline import optimise
from tests.harness import as_text, bf16, build, normal, read

W = normal(8, 8)
PARAMS = {"dense": {"kernel": W, "bias": normal(8, dtype=bf16)}}


def compiled(folder, text, samples=(), **options):
    paths = [folder / f"given-{index}.npz" for index in range(len(samples))]
    for path, sample in zip(paths, samples):
        write_npz(path, sample)
    return compiler.compile(read(text, **options), folder, samples=paths)


@pytest.mark.parametrize("sample", [{"x": W}, {"in0": W[0]}, {}])
def test_a_sample_that_does_not_fit(tmp_path, sample):
    with pytest.raises(InvalidInputError, match="Sample 0"):
        compiled(tmp_path, as_text(jnp.sin, W), [sample])


def test_options_reach_the_builder_and_the_manifest(tmp_path):
    options = {
        "optimization_level": 1,
        "workspace_bytes": 2**28,
        "weight_streaming": True,
        "tf32": True,
    }
    names = {"input_names": ["image"], "output_names": ["scores"]}
    text = as_text(lambda x: x @ W, W)
    plain = compiled(tmp_path, text).manifest
    manifest = compiled(tmp_path, text, compute_capabilities=[89], **options, **names).manifest
    assert manifest.options.items() >= options.items()
    assert (manifest.target.compute_capabilities, manifest.outputs[0].name) == ([89], "scores")
    assert manifest.segments[0].sha256 != plain.segments[0].sha256


def test_highest_precision_in_the_module_keeps_tf32_off(tmp_path):
    text = as_text(lambda x: jnp.dot(x, W, precision="highest"), W)
    assert compiled(tmp_path, text, tf32=True).manifest.options["tf32"] is False


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"compute_capabilities": [90]}, TargetUnavailableError),
        ({"version_compatible": True}, InvalidOptionsError),
        ({"input_names": ["a", "b"]}, InvalidOptionsError),
        ({"output_names": ["in0"]}, InvalidOptionsError),
    ],
)
def test_options_that_cannot_be_met(tmp_path, options, error):
    with pytest.raises(error):
        compiled(tmp_path, as_text(jnp.sin, W), **options)


@pytest.mark.parametrize("rows", [2000, 2001])
def test_a_tied_table_is_stored_once(tmp_path, rows):
    table = normal(rows, 256)
    text = as_text(
        lambda ids: jnp.tanh(jnp.asarray(table)[ids]) @ jnp.asarray(table.copy()).T,
        np.zeros((2, 3), np.int32),
    )
    assert compiled(tmp_path, text).manifest.segments[0].bytes < 1.3 * table.nbytes


def dense_layer():
    def function(params, x):
        return x @ params["dense"]["kernel"] + params["dense"]["bias"]

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 8"), "float32")
    return jax.export.export(jax.jit(function))(PARAMS, x).mlir_module()


def saved(path, arrays):
    (save_file if path.suffix == ".safetensors" else lambda a, p: write_npz(p, a))(arrays, path)
    return path


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
@pytest.mark.parametrize(
    "keys",
    [("dense.kernel", "dense/bias"), ("arg1", "arg0"), ("params['dense']['kernel']", "bias")],
)
def test_weights_bind_arguments(tmp_path, keys, suffix):
    weights = saved(tmp_path / f"w{suffix}", dict(zip(keys, PARAMS["dense"].values())))
    model = build(read(dense_layer(), weights=weights, dims={"b": "1:8"})).model
    np.testing.assert_allclose(
        model(in0=W)[0], W @ W + PARAMS["dense"]["bias"].astype("float32"), 1e-5, 1e-5
    )


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"dense.kernel": W}, r"lack params\['dense'\]\['bias'\]"),
        ({"dense.kernel": W[:3]}, r"is float32\[3, 8\], but .* is float32\[8, 8\]"),
        ({"other": W}, "other names no argument"),
    ],
)
def test_weights_that_do_not_fit(tmp_path, arrays, said):
    with pytest.raises(InvalidWeightsError, match=said):
        read(dense_layer(), weights=saved(tmp_path / "w.safetensors", arrays))


def test_weights_that_are_no_weights(tmp_path):
    (tmp_path / "w").write_bytes(b"not weights at all")
    with pytest.raises(InvalidWeightsError, match="neither safetensors nor npz"):
        read(dense_layer(), weights=tmp_path / "w")


@pytest.mark.parametrize(("refit", "columns"), [(False, 4104), (True, 4099)])
def test_weights_are_padded_unless_they_are_to_be_refitted(refit, columns):
    source = read(as_text(lambda x: x @ normal(8, 4099), W), refit=refit)
    program, tool = optimise(source.module, source.options), backends.backend("tensorrt-rtx")
    (conversion,) = planning.plan(program, tool, source.options).parts
    assert [array.size for array in conversion.net.weights.values()] == [8 * columns]
