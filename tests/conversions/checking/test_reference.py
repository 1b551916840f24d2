"""The reference takes a module in every form that the compiler does."""

import gzip
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir import ir

from hlo2trt.arrays import write_npz
from hlo2trt_conversions.driver.reference.opening import bytecode
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.reference.requests import (
    NoReferenceError,
    TooCostlyError,
    Upload,
    Wider,
)
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.stablehlo.context import new_context
from hlo2trt_plan.stablehlo.wire import Form
from tests.conversions.checking.checks import check_of, checks_of
from tests.harness import as_text, bf16, export, f32, normal, one_op

X = f32([1, -2])
RESOURCE = """func.func @forward(%x: tensor<2xf32>) -> tensor<?xf32> {
  %w = stablehlo.constant dense_resource<w> : tensor<2xf32>
  %k = arith.constant dense<[3.0, 4.0]> : tensor<2xf32>
  %0 = stablehlo.multiply %x, %w : tensor<2xf32>
  %1 = stablehlo.add %0, %k : tensor<2xf32>
  %2 = tensor.cast %1 : tensor<2xf32> to tensor<?xf32>
  return %2 : tensor<?xf32>
}
{-# dialect_resources: {builtin: {w: "0x040000000000004000004040"}} #-}"""
TUPLES = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }
func.func @other(%t: tuple<tensor<2xf32>>) -> tuple<tuple<tensor<2xf32>>> {
  %0 = stablehlo.get_tuple_element %t[0] : (tuple<tensor<2xf32>>) -> tensor<2xf32>
  %1 = call @main(%0) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = stablehlo.negate %1 : tensor<2xf32>
  %3 = stablehlo.tuple %2 : tuple<tensor<2xf32>>
  %4 = stablehlo.tuple %3 : tuple<tuple<tensor<2xf32>>>
  return %4 : tuple<tuple<tensor<2xf32>>>
}"""
QUANTIZED = """!q = tensor<2x!quant.uniform<i8:f32, 0.3:-7>>
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> !q
  %1 = stablehlo.abs %0 : !q
  %2 = stablehlo.uniform_dequantize %1 : (!q) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}"""
FORMS = {
    "resources": lambda: RESOURCE,
    "bytecode": lambda: gzip.compress(bytecode(ir.Module.parse(RESOURCE, new_context()))),
    "artifact": lambda: export(jnp.sin, X).mlir_module_serialized,
    "quantized": lambda: QUANTIZED,
}


def assert_independent(*checks):
    assert {(x.verdict, x.independent, *x.notes) for x in checks} == {("passed", True)}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_run_as_uploaded(form):
    assert_independent(check_of(FORMS[form](), {"in0": X}))


def test_an_entry_with_tuples():
    assert_independent(check_of(TUPLES, {"in0": X}, entry="other"))


def test_an_export_for_several_platforms_with_a_dropped_argument_and_weights(tmp_path):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2"), "float32")
    function = jax.jit(lambda unused, w, x: x * w)
    exported = jax.export.export(function, platforms=["cpu", "cuda"])(X, X, rows)
    write_npz(weights := tmp_path / "w.npz", {"arg2": X * 3})
    sample = {"in0": X, "in1": normal(3, 2)}
    assert_independent(check_of(exported.serialize(), sample, weights=weights, dims={"b": "1:4"}))


def test_values_that_decide_shapes_keep_to_their_bounds():
    text = one_op("dynamic_iota", ["tensor<1xi32>"], "iota_dimension = 0", ["tensor<?xi32>"])
    assert_independent(
        *checks_of(text, value_bounds={"in0": {"min": [9], "opt": [9], "max": [12]}})
    )


def test_booleans_add_as_the_spec_says_and_not_as_xla_does():
    both = np.array([True, True])
    assert_independent(check_of(one_op("add", ["tensor<2xi1>"] * 2), {"in0": both, "in1": both}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maximum", "minimum", "clamp"])
def test_the_imaginary_part_breaks_ties(name):
    count = 3 if name == "clamp" else 2
    given = {f"in{i}": 1 + 1j * x for i, x in enumerate(normal(count, 16))}
    assert_independent(check_of(one_op(name, ["tensor<16xcomplex<f32>>"] * count), given))


@pytest.mark.slow
@pytest.mark.parametrize("size", ["3", "?"])
def test_a_complex_clamp_may_have_scalar_bounds(size):
    bound, tensor = "tensor<complex<f32>>", f"tensor<{size}xcomplex<f32>>"
    given = [np.complex64(x) for x in (1 - 1j, [1 - 2j, 1, 1 + 2j], 1 + 1j)]
    with Session(Limits()) as session:
        run = running(session, one_op("clamp", [bound, tensor, bound], results=[tensor]))
        assert run("xla", [*map(np.array, given)])[0].tolist() == [1 - 1j, 1, 1 + 1j]
        with pytest.raises(NoReferenceError, match="complex results"):
            run("interpreter", [*map(np.array, given)])


def test_other_dialects_are_lowered_by_us_and_the_report_says_so():
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %shape = shape.shape_of %x : tensor<?xf32> -> tensor<1xindex>
      %y = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xindex>) -> tensor<?xf32>
      %z = stablehlo.add %x, %y : tensor<?xf32>
      return %z : tensor<?xf32> }"""
    check = check_of(text, {"in0": X}, dims={"batch": "1:4"})
    assert (check.verdict, check.independent) == ("passed", False)
    assert "shape.shape_of" in check.notes[0]


def running(session, text):
    return session.remote(lambda: Upload(text.encode(), Form.TEXT))


def test_the_wider_run_has_no_rounding_error_or_a_multiple_of_it():
    def function(x):
        return jax.lax.fori_loop(0, 3, lambda _, y: y * y + x, x).astype("float32")

    x = normal(512, dtype=bf16) / 4
    exact = function(x.astype("float32"))
    with Session(Limits()) as session:
        run = running(session, as_text(function, x, shapes=["n"]))
        ways = ["xla", *(Wider("fp32", "fp32", errors) for errors in (0, 1, 3))]
        own, none, once, thrice = (np.linalg.norm(run(way, [x])[0] - exact) for way in ways)
    assert none < 1e-3 * own
    assert (once, thrice) == pytest.approx((own, 3 * own), rel=0.5)


def test_the_interpreter_is_a_second_opinion():
    with Session(Limits()) as session:
        (result,) = running(session, RESOURCE.replace("forward", "main"))("interpreter", [X])
    assert result.tolist() == [5, -2]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bool, "int8", "float16", bf16])
@pytest.mark.parametrize("size", [3, 200, 70_000])
def test_the_interpreter_gives_results_of_any_type_and_size(dtype, size):
    x = (normal(size) > 0).astype(dtype)
    with Session(Limits()) as session:
        (result,) = running(session, as_text(lambda x: x[::-1], x))("interpreter", [x])
    assert (result.dtype, result.tolist()) == (x.dtype, x[::-1].tolist())


@pytest.mark.slow
def test_a_crash_costs_one_run_and_a_hang_all_later_ones():
    text = as_text(lambda x: jax.lax.while_loop(lambda y: y > 0, jnp.abs, x), X[0])
    with Session(Limits()) as session:
        run = running(session, text)
        session.start().child.send_signal(signal.SIGABRT)
        with pytest.raises(NoReferenceError, match="crashed with SIGABRT"):
            run("xla", [X[1]])
        assert run("xla", [X[1]]) == [-2]
    with Session(Limits(sample_seconds=1)) as session:
        run, child = running(session, text), session.start().child
        for x in X:
            with pytest.raises(TooCostlyError, match="longer than 1 s"):
                run("xla", [x])
        assert child.poll() == -signal.SIGKILL
