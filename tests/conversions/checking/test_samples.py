"""The caller's samples: their types in an .npz, when faults are told, and the limit on time."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from hlo2trt.arrays import write_npz
from hlo2trt.errors import CheckFailedError, InvalidInputError
from hlo2trt_conversions.driver import compiler
from hlo2trt_plan.graph.types import MLIR_NAME
from tests.conversions.checking.checks import checks_of
from tests.harness import as_text, bf16, f32, on_a_large_stack, one_op, read

X = f32([[1, -2], [3, 4]])
SMALL = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "int4", "uint4"]


def savez(path, arrays):
    np.savez(path, **arrays)


def transposing(dtype):
    type = f"tensor<2x2x{MLIR_NAME[np.dtype(dtype)]}>"
    return one_op("transpose", [type], "permutation = array<i64: 1, 0>")


@pytest.fixture
def compile(tmp_path):
    """`compile.stages` lists those that began."""

    def compile(module, sample, save=savez, **options):
        save(path := tmp_path / "given.npz", sample)
        how = {"samples": [path], "on_stage": compile.stages.append}
        return on_a_large_stack(compiler.compile, read(module, **options), tmp_path, **how)

    compile.stages = []
    return compile


@pytest.mark.parametrize("save", [savez, write_npz])
@pytest.mark.parametrize("dtype", SMALL)
def test_raw_bytes_are_read_as_the_modules_type(compile, dtype, save):
    x = abs(X).astype(dtype) if dtype == "uint4" else X.astype(dtype)
    (check,) = compile(transposing(dtype), {"in0": x, "out0": x.T}, save).checks
    assert (check.verdict, check.max_abs_error) == ("passed", 0)


@pytest.mark.slow
def test_raw_bytes_that_differ_fail(compile):
    with pytest.raises(compiler.SamplesDifferError, match="out0"):
        compile(transposing(bf16), {"in0": X.astype(bf16), "out0": X.astype(bf16)})


def test_expected_numbers_of_another_named_type_are_compared_by_value(compile):
    (check,) = compile(transposing("float32"), {"in0": X, "out0": X.T.astype(float)}).checks
    assert check.verdict == "passed"


F8, HALVES = X.astype(ml_dtypes.float8_e4m3fn), X.astype(np.float16)


@pytest.mark.parametrize(
    ("dtype", "sample", "said"),
    [
        ("float16", {"in0": X.astype(bf16)}, "in0 must be float16, not bfloat16"),
        ("int16", {"in0": X.astype(bf16)}, "in0 must be int16, not bfloat16"),
        ("float16", {"in0": HALVES, "out0": X.astype(bf16)}, "out0 must be float16, not bfloat16"),
        ("float32", {"in0": X, "out0": X.astype(bf16)}, "out0 must be float32, not bfloat16"),
        ("int8", {"in0": F8}, "in0 must be int8, not raw fp8 or int4"),
        ("bfloat16", {"in0": X, "out0": F8}, "out0 must be bfloat16, not raw fp8 or int4"),
        ("float8_e4m3fn", {"in0": X.astype(ml_dtypes.float8_e5m2)}, "not float8_e5m2"),
        ("float32", {"in0": X, "out0": X.astype(str)}, "out0 must be float32, not <U"),
        ("float32", {"in0": X, "out0": X * 1j}, "out0 must be float32, not complex64"),
        ("float32", {"in0": X.astype(float)}, "in0 must be float32, not float64"),
        ("float32", {"in0": X[:1]}, r"in0 has shape \[1, 2\]"),
        ("float32", {"in0": X, "logits": X}, "holds logits, which is no input or output"),
        ("float32", {"out0": X}, "takes 1 inputs"),
        ("float32", {"in0": np.array([{}])}, "pickled"),
    ],
)
def test_a_wrong_sample_is_refused_before_the_build(compile, dtype, sample, said):
    with pytest.raises(InvalidInputError, match=f"Sample 0.*{said}"):
        compile(transposing(dtype), sample)
    assert compile.stages == ["plan"]


def test_sizes_are_held_to_bounds_and_formulas_before_the_build(compile):
    text, dims = as_text(lambda x: jnp.tile(x, (2, 1)), X, shapes=["n, 2"]), {"n": "1:3"}
    with pytest.raises(InvalidInputError, match="outside the model's bounds"):
        compile(text, {"in0": np.tile(X, (2, 1))}, dims=dims)
    with pytest.raises(CheckFailedError, match=r"out0 has shape \[4, 2\]; expected \[2, 2\]"):
        compile(text, {"in0": X, "out0": X}, dims=dims)
    assert compile.stages == ["plan", "plan"]


@pytest.mark.slow
def test_keep_failed_still_gives_a_bundle_for_an_output_of_another_shape():
    (check,) = checks_of(transposing("float32"), {"in0": X, "out0": X[0]}, keep_failed=True)
    assert check.verdict == "failed"
