import json
import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import InvalidBoundsError, InvalidInputError
from tests.harness import as_text, build, f32, i32, normal, one_op, plan_of, read

ADD = one_op("add", ["tensor<?x4xf32>"] * 2)
COUNT = one_op("dynamic_iota", ["tensor<1xi32>"], "iota_dimension = 0 : i64", ["tensor<?xi32>"])
AS_TORCH_MLIR_WRITES = """
func.func @main(%x: tensor<?x6xf32>, %y: tensor<?x1xf32>) -> (tensor<?x?xf32>, tensor<?xi64>) {
  %xs = shape.shape_of %x : tensor<?x6xf32> -> tensor<2xindex>
  %ys = shape.shape_of %y : tensor<?x1xf32> -> tensor<2xindex>
  %ok = shape.cstr_broadcastable %xs, %ys : tensor<2xindex>, tensor<2xindex>
  %sum = shape.assuming %ok -> (tensor<?x6xf32>) {
    %s = shape.broadcast %xs, %ys : tensor<2xindex>, tensor<2xindex> -> tensor<2xindex>
    %a = stablehlo.dynamic_broadcast_in_dim %x, %s, dims = [0, 1]
      : (tensor<?x6xf32>, tensor<2xindex>) -> tensor<?x6xf32>
    %b = stablehlo.dynamic_broadcast_in_dim %y, %s, dims = [0, 1]
      : (tensor<?x1xf32>, tensor<2xindex>) -> tensor<?x6xf32>
    %c = stablehlo.add %a, %b : tensor<?x6xf32>
    shape.assuming_yield %c : tensor<?x6xf32>
  }
  %cast = tensor.cast %sum : tensor<?x6xf32> to tensor<?x?xf32>
  %zero = arith.constant 0 : index
  %n = tensor.dim %x, %zero : tensor<?x6xf32>
  %i = arith.index_cast %n : index to i64
  %t = tensor.from_elements %i : tensor<1xi64>
  %f = stablehlo.convert %t : (tensor<1xi64>) -> tensor<1xf64>
  %step = arith.constant dense<3.0> : tensor<1xf64>
  %q = stablehlo.divide %f, %step : tensor<1xf64>
  %up = stablehlo.ceil %q : tensor<1xf64>
  %count = stablehlo.convert %up : (tensor<1xf64>) -> tensor<1xi64>
  %range = stablehlo.dynamic_iota %count, dim = 0 : (tensor<1xi64>) -> tensor<?xi64>
  return %cast, %range : tensor<?x?xf32>, tensor<?xi64>
}"""


def rows(low, usual, high, width=4):
    return {"min": [low, width], "opt": [usual, width], "max": [high, width]}


def test_an_equality_is_learnt_so_one_input_s_bounds_are_enough():
    built = build(read(ADD, profiles=[{"in1": rows(1, 3, 8)}]))
    assert [spec.shape for spec in built.plan.inputs + built.plan.outputs] == [["in1_0", 4]] * 3
    assert built.model.manifest.segments[0].profiles[0]["in0"].opt == [3, 4]
    with pytest.raises(InvalidInputError, match="in0"):
        built.model(normal(2, 4), normal(3, 4))


def test_missing_bounds_name_the_axis_and_give_a_line_that_works():
    with pytest.raises(InvalidBoundsError, match="Axis 0 of in0 has no bounds") as raised:
        plan_of(ADD)
    line = re.search(r'"profiles".*', str(raised.value))[0]
    assert plan_of(ADD, **json.loads(f"{{{line}}}")).outputs[0].max_shape == [32, 4]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"profiles": [{"in0": rows(1, 2, 4), "in1": rows(5, 6, 8)}]}, "in1 must equal axis 0"),
        ({"profiles": [{"in0": rows(1, 2, 4, width=5)}]}, "Axis 1 of in0 is fixed at 4"),
        ({"profiles": [{"in0": rows(3, 2, 4)}]}, "min <= opt <= max"),
        ({"profiles": [{"in0": rows(-1, 2, 4)}]}, "cannot have the sizes"),
        ({"profiles": [{"x": rows(1, 2, 4)}]}, "no input called x"),
        ({"profiles": [{"in0": {"min": [1], "opt": [1], "max": [1]}}]}, "need 2 numbers"),
        ({"dims": {"rows": "1:4"}}, "No dynamic axis is called rows"),
    ],
)
def test_contradictory_bounds(options, said):
    with pytest.raises(InvalidBoundsError, match=said):
        plan_of(ADD, **options)


def test_several_profiles_share_one_engine():
    built = build(read(ADD, profiles=[{"in0": rows(1, 1, 2)}, {"in0": rows(6, 7, 8)}]))
    assert [profile["in1"].max for profile in built.model.manifest.segments[0].profiles] == [
        [2, 4],
        [8, 4],
    ]
    assert built.model(normal(7, 4), normal(7, 4))[0].shape == (7, 4)
    with pytest.raises(InvalidInputError):
        built.model(normal(4, 4), normal(4, 4))


def test_assertions_check_the_profile_and_the_inputs():
    text = as_text(
        lambda x, y: x[: y.shape[0]] + y, normal(4), normal(2), shapes=["a", "b"], given=["a >= b"]
    )
    with pytest.raises(InvalidBoundsError, match=r"\(b\) has the largest size 6, .* at most 4"):
        plan_of(text, dims={"a": "2:3:4", "b": "1:2:6"})
    with pytest.raises(InvalidInputError, match="a >= b"):
        build(read(text, dims={"a": "2:3:6", "b": "1:2:6"})).model(normal(2), normal(3))


def test_a_size_that_must_be_a_multiple():
    text = as_text(lambda x: x.reshape(-1, 4), normal(8), shapes=["4*k"])
    model = build(read(text, profiles=[{"in0": {"min": [4], "opt": [8], "max": [16]}}])).model
    assert model(normal(12))[0].shape == (3, 4)
    with pytest.raises(InvalidInputError):
        model(normal(10))
    with pytest.raises(InvalidBoundsError, match="Axis 0 of in0 has the largest size 15"):
        plan_of(text, profiles=[{"in0": {"min": [4], "opt": [8], "max": [15]}}])


def test_an_input_s_value_decides_a_shape():
    with pytest.raises(InvalidBoundsError, match=r'values of in0.*\n.*"value_bounds"'):
        plan_of(COUNT)
    model = build(read(COUNT, value_bounds={"in0": {"min": [0], "opt": [2], "max": [5]}})).model
    assert model.manifest.segments[0].inputs[0].host
    assert [model(i32([n]))[0].tolist() for n in (0, 3)] == [[], [0, 1, 2]]


@pytest.mark.parametrize(
    "attribute",
    [
        "tensorrt.shape_profile = #tensorrt.shape_profile<min=[1, 4], opt=[5, 4], max=[9, 4]>",
        "plan.shape_bounds = #plan.bounds<shape, [1, 4], [9, 4]>",
    ],
)
def test_bounds_and_names_in_the_module(attribute):
    named = f'{{{attribute}, tensorrt.dimension_names = {{"0" = "rows"}}}}'
    plan = plan_of(ADD.replace("%x0: tensor<?x4xf32>", f"%x0: tensor<?x4xf32> {named}"))
    assert plan.profiles[0]["rows"].model_dump() == {"min": 1, "opt": 5, "max": 9}


def test_shape_dialects_the_detour_through_f64_and_a_broadcast_decided_at_run_time():
    built = build(read(AS_TORCH_MLIR_WRITES, dims={"in0_0": "1:4:9", "in1_0": "1:4:9"}))
    assert (built.backends, built.plan.departures) == (["tensorrt"], [])
    for a, b in ((7, 7), (7, 1), (1, 5)):
        x, y = normal(a, 6), normal(b, 1)
        total, numbers = built.model(x, y)
        np.testing.assert_array_equal(total, x + y)
        assert numbers.tolist() == list(range(-(-a // 3)))
    with pytest.raises(InvalidInputError, match="to be 1 or"):
        built.model(normal(3, 6), normal(2, 1))


def test_a_broadcast_of_sizes_that_may_be_zero_has_tight_bounds():
    built = build(read(AS_TORCH_MLIR_WRITES, dims={"in0_0": "0:4:9", "in1_0": "0:4:9"}))
    assert built.plan.outputs[0].max_shape == [9, 6]
    assert built.model(normal(0, 6), normal(1, 1))[0].shape == (0, 6)


@pytest.mark.parametrize(
    ("length", "rows"), [("2:4:8", "batch"), ("1:2:4", "((batch*in0_1) // in1_0)")]
)
def test_a_reshape_by_another_input_s_length(length, rows):
    module = """func.func @main(%ids: tensor<?x?xf32>, %mask: tensor<?xf32>) -> tensor<?x?xf32> {
      %zero = arith.constant 0 : index
      %shape = shape.shape_of %ids : tensor<?x?xf32> -> tensor<2xindex>
      %all = shape.num_elements %shape : tensor<2xindex> -> index
      %length = tensor.dim %mask, %zero : tensor<?xf32>
      %rows = arith.divui %all, %length : index
      %new = tensor.from_elements %rows, %length : tensor<2xindex>
      %y = stablehlo.dynamic_reshape %ids, %new
        : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
      return %y : tensor<?x?xf32> }"""
    dims = {"batch": "1:3", "in0_1": "2:4:8", "in1_0": length}
    plan = plan_of(module, dims=dims)
    assert plan.outputs[0].shape[0] == rows


def test_ranges_drop_idle_clamps_and_fix_sizes():
    def function(table, ids, x):
        return table[ids % 8], x[:3], lax.fori_loop(0, 8, lambda i, y: y + table[i], table[0])

    arrays = normal(8, 2), np.zeros(5, np.uint8), f32([1] * 4)
    plan = plan_of(function, *arrays, shapes=["8, 2", "5", "n"], dims={"n": "3:9"})
    assert not re.search("maximum|minimum|select", plan.module)
    assert plan.outputs[1].shape == [3]


def test_wrap_around_keeps_a_guard():
    plan = plan_of(lambda x: jnp.maximum(x.astype("int8") * 2, 0), np.ones(3, np.uint8) > 0)
    assert "maximum" not in plan.module
    assert "maximum" in plan_of(lambda x: jnp.maximum(abs(x), 0), i32([1])).module
