"""Custom calls that the options define."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlo2trt.errors import (
    InvalidModuleError,
    InvalidOptionsError,
    RuntimeUnavailableError,
    UnsupportedError,
)
from hlo2trt.options import Options
from hlo2trt.runner import plugins
from hlo2trt_conversions.driver import compiler
from hlo2trt_conversions.network import backends
from hlo2trt_conversions.network.tensors import Refusal
from hlo2trt_conversions.ops.plugins import field_data
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.pipeline import optimise
from tests.harness import assert_same, build, export, f32, normal, plan_of, read


def norm(x, epsilon):
    return x / jnp.sqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon)


def calling(*epsilons, shapes=None):
    def model(x):
        for epsilon in epsilons:
            call = jax.ffi.ffi_call("acme_norm", jax.ShapeDtypeStruct(x.shape, x.dtype))
            x = call(x, epsilon=np.float32(epsilon), label="norm") + 1
        return x

    specs = [jax.ShapeDtypeStruct((3, 8), np.float32)]
    specs = jax.export.symbolic_args_specs(specs, shapes) if shapes else specs
    allowed = [jax.export.DisabledSafetyCheck.custom_call("acme_norm")]
    return jax.export.export(jax.jit(model), disabled_checks=allowed)(*specs).mlir_module()


def definition():
    return export(norm, normal(3, 8), f32(0), shapes=["m, n", ""]).mlir_module()


def test_a_function_is_given_each_calls_attributes_at_any_size():
    defined = {"acme_norm": {"module": definition(), "attributes": ["epsilon"]}}
    built = build(read(calling(0.5, 2, shapes=["b, 8"]), custom_calls=defined, dims={"b": "1:4"}))
    x = normal(2, 8)
    assert (built.backends, built.patterns["rms_norm"]) == (["tensorrt"], 2)
    assert_same(built.model(x), [np.asarray(norm(norm(x, 0.5) + 1, 2) + 1)])


OWN = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.custom_call @acme(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func private @sine(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.sine %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""


@pytest.mark.parametrize("defined", ["sine", {"function": "sine", "plugin": {"name": "Sine"}}])
def test_a_function_of_the_module_itself(defined):
    built = build(read(OWN, custom_calls={"acme": defined}))
    assert_same(built.model(normal(4)), [np.sin(normal(4))])


def test_a_definition_as_people_save_it():
    saved = "\ufeff\r\n" + OWN.replace("\n", "\r\n")
    built = build(read(OWN, custom_calls={"acme": {"module": saved, "function": "sine"}}))
    assert_same(built.model(normal(4)), [np.sin(normal(4))])


@pytest.mark.parametrize(
    ("defined", "error", "words"),
    [
        ({}, UnsupportedError, "Define it in the option custom_calls"),
        ({"acme": "cosine"}, InvalidModuleError, "cosine, which the module does not have"),
        ({"acme": {"module": "func"}}, InvalidOptionsError, r"custom_calls\[acme\]"),
        ({"acme": {"plugin": {"name": "Sine"}}}, InvalidOptionsError, "for RTX has none"),
        ({"acme": {"function": "sine", "attributes": ["a"]}}, InvalidModuleError, "no attribute a"),
        (
            {"acme": {"module": OWN.replace("f32", "f16"), "function": "sine"}},
            InvalidModuleError,
            r"as \(f32\[4\]\) -> \(f32\[4\]\), but its definition is \(f16\[\?\]\)",
        ),
    ],
)
def test_a_call_without_a_fitting_definition_is_refused(defined, error, words):
    with pytest.raises(error, match=words):
        plan_of(OWN, custom_calls=defined)


@pytest.mark.parametrize("function", [lambda x, y: x, lambda x: x.sum()])
def test_a_definition_must_fit_both_operands_and_results(function):
    module = export(function, *[normal(4)] * function.__code__.co_argcount).mlir_module()
    with pytest.raises(InvalidModuleError, match="but its definition is"):
        plan_of(OWN, custom_calls={"acme": {"module": module}})


def test_text_cannot_be_passed_to_a_function():
    defined = {"acme_norm": {"module": definition(), "attributes": ["label"]}}
    with pytest.raises(UnsupportedError, match="label is no number"):
        plan_of(calling(0.5), custom_calls=defined)


def test_one_definition_cannot_stand_for_calls_that_differ():
    fixed = export(lambda x: norm(x, 0.5), normal(3, 8)).mlir_module()
    assert plan_of(calling(0.5, 0.5), custom_calls={"acme_norm": {"module": fixed}})
    with pytest.raises(UnsupportedError, match="differ in epsilon"):
        plan_of(calling(0.5, 2), custom_calls={"acme_norm": {"module": fixed}})


PLUGIN = {"plugin": {"name": "Norm", "fields": {"axes": [1]}}, "attributes": ["epsilon", "label"]}


def test_the_classic_backend_gets_a_plugin_with_its_fields():
    source = read(calling(0.5), backend="tensorrt", custom_calls={"acme_norm": PLUGIN})
    kinds = [op.kind for op in optimise(source.module, source.options).graph.body.ops]
    (plugin,) = (kind for kind in kinds if isinstance(kind, o.Plugin))
    types = {"axes": "INT32", "epsilon": "FLOAT32", "label": "CHAR"}
    assert {name: x.tobytes() for name, x in field_data(plugin.fields, types).items()} == {
        "axes": np.int32(1).tobytes(),
        "epsilon": np.float32(0.5).tobytes(),
        "label": b"norm\0",
    }


@pytest.mark.parametrize(
    ("name", "value"), [("size", (300,)), ("size", (0.5,)), ("size", "big"), ("other", (1,))]
)
def test_a_field_that_the_plugin_cannot_take_is_refused(name, value):
    with pytest.raises(Refusal, match=f"field {name}"):
        field_data([(name, value)], {"size": "INT8"})


def test_a_request_cannot_name_a_library():
    with pytest.raises(ValueError, match="Extra inputs"):
        Options(custom_calls={"acme": {"plugin": {"name": "Sine", "library": "sine.so"}}})


def test_a_library_that_cannot_be_opened_is_named(tmp_path):
    (library := tmp_path / "norm.so").write_text("no library")
    with pytest.raises(RuntimeUnavailableError, match=rf"{plugins.SETTING}.*norm\.so"):
        backends.backend("tensorrt-rtx").register_plugins([library])


def test_another_library_is_another_compiler_to_the_cache(tmp_path):
    versions = {compiler.compiler_version()}
    for content in ("one", "two"):
        (library := tmp_path / "norm.so").write_text(content)
        versions.add(compiler.compiler_version([library]))
    assert len(versions) == 3
