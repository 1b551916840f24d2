"""An error about bounds names the input, the axis, the size and a change, and that change works."""

import json
import re
from functools import cache

import jax.numpy as jnp
import pytest

from hlo2trt.errors import InvalidBoundsError, InvalidModuleError
from hlo2trt_plan.analysis.searching import holds, worth_trying
from hlo2trt_plan.sizes.expressions import at_least, equal, variable
from hlo2trt_plan.sizes.intervals import Interval
from tests.harness import as_text, normal, one_op, plan_of

NOTATION = r"in\d_v?\d|\*|//|min\(|max\(|args\[|polymorphic"
POSITIONS = """func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %table = stablehlo.iota dim = 0 : tensor<32xf32>
  %n = stablehlo.get_dimension_size %x, dim = 1 : (tensor<?x?xf32>) -> tensor<i32>
  %length = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %most = stablehlo.constant dense<32> : tensor<1xi32>
  %zero = stablehlo.constant dense<0> : tensor<1xi32>
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %end = stablehlo.minimum %length, %most : tensor<1xi32>
  %p = stablehlo.real_dynamic_slice %table, %zero, %end, %one
    : (tensor<32xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  %shape = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %y = stablehlo.dynamic_broadcast_in_dim %p, %shape, dims = [1]
    : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32> }"""
MODULES = {
    "positions": POSITIONS,
    "add": one_op("add", ["tensor<?x4xf32>"] * 2),
    "reshape": one_op("reshape", ["tensor<?x4xf32>"], results=["tensor<24xf32>"]),
    "iota": one_op(
        "dynamic_iota", ["tensor<1xi32>"], "iota_dimension = 0 : i64", ["tensor<?xf32>"]
    ),
}
EXPORTS = {
    "8*k": (lambda x: x.reshape(-1, 8), ["8*k"], []),
    "2*b+1": (lambda x: x[1:].reshape(-1, 2), ["2*b+1"], []),
    "8*k and k": (lambda x, y: x.reshape(-1, 8) + y[:, None], ["8*k", "k"], []),
    "a >= b": (lambda x, y: x[: y.shape[0]] + y, ["a", "b"], ["a >= b"]),
    "n*n": (lambda x: (x[:, None] * x).reshape(-1), ["n"], []),
    "n*n*n": (lambda x: (x[:, None, None] * x[:, None] * x).reshape(-1), ["n"], []),
    "70000*k": (lambda x: x.reshape(-1, 70000), ["70000*k"], []),
    "a+b": (lambda x, y, z: jnp.concatenate([x, y]) + z, ["a", "b", "a+b"], []),
}


@cache
def module(name):
    if name in MODULES:
        return MODULES[name]
    function, shapes, given = EXPORTS[name]
    return as_text(function, *[normal(1)] * len(shapes), shapes=shapes, given=given)


def refusal(name, **options):
    """With nothing but fixed sizes, the fault has always been called the module's."""
    sizes = options.get("dims", {}).values()
    is_fixed = sizes and not any(":" in size for size in sizes)
    with pytest.raises(InvalidModuleError if is_fixed else InvalidBoundsError) as raised:
        plan_of(module(name), **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "dims", "said", "change"),
    [
        ("positions", {"batch": "4", "in0_1": "1:8:64"}, "largest size 64, .* most 32", "1:8:32"),
        ("positions", {"batch": "4", "in0_1": "64"}, "1 of in0 has the size 64, .* most 32", "32"),
        ("reshape", {"in0_0": "8"}, "0 of in0 has the size 8, .* to be 6", "6"),
        ("add", {"in0_0": "1:2:4", "in1_0": "5:6:8"}, "0 of in1 must equal axis 0 of in0", "1:2:4"),
        ("8*k", {"in0_0": "1:8:30"}, "smallest size 1, .* a multiple of 8", "8:8:32"),
        ("8*k", {"in0_0": "12"}, "0 of in0 has the size 12, .* a multiple of 8", "16"),
        ("2*b+1", {"in0_0": "1:8:33"}, "usual size 8, .* one of 3, 5, 7 and so on", "3:9:33"),
        ("8*k and k", {"in0_0": "8:16:32", "in1_0": "1:3:4"}, "2 when .* of in0 is 16", "1:2:4"),
        ("a >= b", {"a": "2:3:4", "b": "1:2:6"}, r"\(b\) .* most 4 when .*\(a\) is 4", "1:2:4"),
        ("a >= b", {"a": "2:3:4", "b": "0:2:4"}, "smallest size 0, .* 1 or 2", "1:2:4"),
        ("n*n", {"n": "1:2:100000"}, "largest size 100000, .* at most 46340", "1:2:46340"),
        ("n*n*n", {"n": "1:2:40000"}, "at most 1290", "1:2:1290"),
        ("8*k", {"in0_0": "8:16:2000000003"}, "a multiple of 8", "8:16:2000000000"),
        ("70000*k", {"in0_0": "1000000001"}, "a multiple of 70000", "1000020000"),
        ("a >= b", {"a": "2:3:900000001", "b": "1:2:2147483647"}, "", "1:2:900000001"),
        ("a+b", {"a": "1:2:4", "b": "1:2:4", "in2_0": "1:2:4"}, "0 of in2 .* be 4 when", "2:4:8"),
    ],
)  # fmt: skip
def test_the_last_dimension_is_wrong(name, dims, said, change):
    text, wrong = refusal(name, dims=dims), [*dims][-1]
    assert re.search(said, text) and not re.search(NOTATION, text)
    assert text.endswith(f"Change its bounds from {dims[wrong]} to {change}.")
    plan_of(module(name), dims=dims | {wrong: change})


def test_the_name_that_the_user_gave_and_the_profile_are_told():
    text = refusal("8*k", dim_names={"in0": ["length"]}, dims={"length": "4:8:16"})
    assert text.startswith("Axis 0 of in0 (length) has the smallest size 4")
    profiles = [{"in0": {"min": [8], "opt": [8], "max": [high]}} for high in (16, 30)]
    assert refusal("8*k", profiles=profiles).startswith("Profile 1: Axis 0 of in0 has the largest")


def test_the_entry_is_told():
    text = MODULES["add"] + MODULES["reshape"].replace("@main", "@other")
    with pytest.raises(InvalidModuleError, match=r"^Entry other: Axis 0 of in0 has the size 8"):
        plan_of(text, entries={"main": {}, "other": {}}, dims={"in0_0": "8"})


@pytest.mark.parametrize(
    ("name", "dims"), [("8*k", {}), ("2*b+1", {}), ("a+b", {}), ("8*k and k", {"in1_0": "1:3:5"})]
)
def test_the_lines_that_stand_in_for_missing_bounds_suit_the_module(name, dims):
    text = refusal(name, dims=dims)
    plan_of(module(name), **json.loads("{" + re.search(r'"profiles".*', text)[0] + "}"))
    plan_of(module(name), dims=dims | dict(re.findall(r"--dim (\w+)=(\S+)", text)))


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("add", {"dims": {"in0_0": f"1:2:{2**31}"}}, f"Axis 0 of in0 .* to 1:2:{2**31 - 1}"),
        ("8*k", {"dims": {"k": "1:4"}}, "called k. Use in0_0 for axis 0 of in0"),
        ("iota", {"dims": {"n": "1:4"}}, "Every shape is fixed"),
        (
            "iota",
            {"value_bounds": {"in0": {"min": [-3], "opt": [2], "max": [4]}}},
            "Element 0 of in0 has the smallest value -3, .* at least 0. .* to 0:2:4",
        ),
    ],
)
def test_other_mistakes(name, options, said):
    assert re.search(said, refusal(name, **options))


def test_a_fault_of_the_module_is_not_laid_on_the_bounds():
    text = """func.func @main(%x: tensor<?xf32>, %w: tensor<4xf32>) -> tensor<5xf32> {
      %any = tensor.cast %w : tensor<4xf32> to tensor<?xf32>
      %y = stablehlo.reshape %any : (tensor<?xf32>) -> tensor<5xf32>
      return %y : tensor<5xf32> }"""
    with pytest.raises(InvalidModuleError, match="cannot make 5 elements of 4"):
        plan_of(text, dims={"in0_0": "1:4"})


def test_a_slice_past_a_fixed_size_keeps_its_released_code():
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<6xf32> {
      %y = stablehlo.slice %x [0:6] : (tensor<?xf32>) -> tensor<6xf32>
      return %y : tensor<6xf32> }"""
    with pytest.raises(InvalidModuleError, match="Change its bounds from 4 to 6"):
        plan_of(text, dims={"in0_0": "4"})


N = variable("n", 1, 2**31 - 1)


@pytest.mark.parametrize(
    ("tests", "least"),
    [
        ([at_least(N, 1_234_567_891)], 1_234_567_891),
        ([equal(N * N, 40_001**2)], 40_001),
        ([equal(N % 4096), equal(N % 1000), at_least(N, 10**9)], 1_000_448_000),
    ],
)
def test_a_few_tries_find_a_size_anywhere_in_the_widest_range(tests, least):
    tried = worth_trying("n", Interval(1, 2**31 - 1), tests, {"n": 5}, 5)
    assert len(tried) < 20_000
    for test in tests:
        tried = tried[holds(test, {"n": tried})]
    assert tried[0] == least
