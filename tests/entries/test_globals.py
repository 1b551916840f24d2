"""Globals as IREE's front ends write them."""

import numpy as np
import pytest

import hlo2trt
from hlo2trt.errors import InvalidModuleError, InvalidWeightsError, UnsupportedError
from tests.entries.bundles import saved
from tests.harness import assert_same, f32

X = f32([1, 2, 3])
COUNTER = """module @counter {
  ml_program.global private mutable @_total$0(dense<[1.0, 0.0, 0.0]> : tensor<3xf32>)
    : tensor<3xf32>
  ml_program.global private mutable @calls : tensor<i32>
  ml_program.global private @"the scale"(dense<2.0>
    : tensor<3xf32>) : tensor<3xf32>
  func.func @add(%x: tensor<3xf32>) -> tensor<3xf32> {
    %scale = ml_program.global_load_const @"the scale" : tensor<3xf32>
    %scaled = stablehlo.multiply %x, %scale : tensor<3xf32>
    %before = ml_program.global_load @_total$0 : tensor<3xf32>
    call @accumulate(%scaled) : (tensor<3xf32>) -> ()
    %after = ml_program.global_load @_total$0 : tensor<3xf32>
    %sum = stablehlo.add %before, %after : tensor<3xf32>
    return %sum : tensor<3xf32>
  }
  func.func private @accumulate(%x: tensor<3xf32>) {
    %total = ml_program.global_load @_total$0 : tensor<3xf32>
    %more = stablehlo.add %total, %x : tensor<3xf32>
    ml_program.global_store @_total$0 = %more : tensor<3xf32>
    %calls = "ml_program.global_load"() <{global = @calls}> : () -> tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %calls, %one : tensor<i32>
    ml_program.global_store @calls = %next : tensor<i32>
    return
  }
  func.func @put(%x: tensor<3xf32>) {
    ml_program.global_store @_total$0 = %x : tensor<3xf32>
    return
  }
  ml_program.func @count() -> tensor<i32> {
    %calls = ml_program.global_load @calls : tensor<i32>
    ml_program.return %calls : tensor<i32>
  }
}"""


def test_mutable_globals_are_the_state_of_a_modules_functions(build, start):
    built = build(COUNTER, entries=["add", "put", "count"], check=True)
    assert {check.verdict for check in built.checks} == {"passed"}
    assert all(check.independent for check in built.checks)
    session, first = start(built), f32([1, 0, 0])
    assert_same([*session.call("add", X).values()], [2 * first + 2 * X])
    session.call("put", -X)
    assert_same([*session.call("add", X).values()], [0 * X])
    assert session.call("count") == {"out0": 2}
    session.reset()
    assert_same([*session.get_state().values()], [first, np.int32(0)])


def test_a_global_is_state_without_being_asked_for(build):
    built = build(COUNTER.replace("\n", "\r\n"), entry="add", simulatable=False)
    assert (built.manifest.format_version, built.manifest.entry_names) == (2, ["add"])
    assert [state.initial is None for state in built.manifest.state] == [False, True]


def test_a_constant_global_can_come_from_the_weights(build, start):
    external = COUNTER.replace(
        "dense<2.0>\n    : tensor<3xf32>", "#ml_program.extern<tensor<3xf32>>"
    )
    session = start(build(external, {"the scale": X}, entry="add"))
    assert_same([*session.call("add", X).values()], [f32([2, 0, 0]) + X * X])
    with pytest.raises(InvalidWeightsError, match="lack the scale"):
        build(external, entry="add")


STORE = "ml_program.global_store @_total$0 = %x : tensor<3xf32>"


@pytest.mark.parametrize(
    ("store", "error", "complaint"),
    [
        (STORE.replace("_total$0", "other"), InvalidModuleError, "no global of type"),
        (STORE.replace("_total$0", '"the scale"'), InvalidModuleError, "not mutable"),
        (
            f"""%i = stablehlo.constant dense<0> : tensor<i32>
            %y = "stablehlo.case"(%i) ({{ {STORE}
              stablehlo.return %x : tensor<3xf32> }}) : (tensor<i32>) -> tensor<3xf32>""",
            UnsupportedError,
            "stored inside a loop or branch",
        ),
    ],
)
def test_a_store_that_cannot_be_followed(build, store, error, complaint):
    with pytest.raises(error, match=complaint):
        build(COUNTER.replace(STORE, store), entry="put")


@pytest.mark.filterwarnings("ignore:Simulated")
@pytest.mark.parametrize(
    "value", ["#ml_program.extern<tensor<3xf32>>", "sparse<[[1]], [9.0]> : tensor<3xf32>"]
)
def test_a_first_value_that_cannot_be_read_must_come_from_the_weights(build, tmp_path, value):
    module = COUNTER.replace("dense<[1.0, 0.0, 0.0]> : tensor<3xf32>", value)
    with pytest.raises(InvalidWeightsError, match="lack _total"):
        build(module, entry="add")
    built, other = (
        build(module, {"_total$0": 0 * X}, entry="add"),
        saved(tmp_path / "w", {"_total$0": X}),
    )
    session = hlo2trt.Session(
        hlo2trt.swap_weights(built.path, other, tmp_path / "b.zip"), simulate=True
    )
    assert_same([session.get_state()["_total$0"]], [X])
