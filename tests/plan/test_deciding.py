"""The signature says which integer inputs decide a shape."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import Error, InvalidBoundsError
from hlo2trt_conversions.driver import compiler
from tests.harness import as_text, i32, normal, one_op, plan_of, read

ONE, ROW, ANY = "tensor<1xi32>", "tensor<8xf32>", "tensor<?xf32>"
IOTA = f"stablehlo.dynamic_iota %size, dim = 0 : ({ONE}) -> {ANY}"
SLICE = f"stablehlo.real_dynamic_slice %x, %a, %end, %one : ({ROW}, {ONE}, {ONE}, {ONE}) -> {ANY}"
LOOP = f"""%r:2 = stablehlo.while(%i = %one, %all = %any) : {ONE}, {ANY}
  cond {{ %t = stablehlo.compare LT, %i, %b : ({ONE}, {ONE}) -> tensor<1xi1>
         %go = stablehlo.reshape %t : (tensor<1xi1>) -> tensor<i1>
         stablehlo.return %go : tensor<i1> }}
  do {{ %j = stablehlo.add %i, %one : {ONE}
       %more = STEP
       stablehlo.return %j, %more : {ONE}, {ANY} }}
  %y = stablehlo.negate %r#1 : {ANY}"""


def module(body):
    return f"""func.func @main(%a: {ONE}, %b: {ONE}, %x: {ROW}) -> {ANY} {{
      %one = stablehlo.constant dense<1> : {ONE}
      %any = tensor.cast %x : {ROW} to {ANY}
      {body}
      return %y : {ANY} }}
    func.func private @second(%a: {ONE}, %b: {ONE}) -> {ONE} {{ return %b : {ONE} }}"""


def deciding(text, **options):
    return [x.name for x in compiler.signature(read(text, **options)) if x.decides_shapes]


CASES = {
    "iota": (one_op("dynamic_iota", [ONE], "iota_dimension = 0 : i64", [ANY]), ["in0"]),
    "reshape": (one_op("dynamic_reshape", [ROW, ONE], results=[ANY]), ["in1"]),
    "reshape to a fixed shape": (one_op("dynamic_reshape", [ROW, ONE], results=[ROW]), []),
    "broadcast": (
        one_op(
            "dynamic_broadcast_in_dim",
            ["tensor<i32>", ONE],
            "broadcast_dimensions = array<i64>",
            ["tensor<?xi32>"],
        ),
        ["in1"],
    ),
    "pad": (
        one_op("dynamic_pad", ["tensor<8xi32>", "tensor<i32>", *[ONE] * 3], "", ["tensor<?xi32>"]),
        ["in2", "in3", "in4"],
    ),
    "arithmetic": (
        module(f"%size = stablehlo.multiply %a, %b : {ONE}\n%y = {IOTA}"),
        ["in0", "in1"],
    ),
    "by way of floats": (
        module(f"""%f = stablehlo.convert %b : ({ONE}) -> tensor<1xf64>
          %size = stablehlo.convert %f : (tensor<1xf64>) -> {ONE}
          %y = {IOTA}"""),
        ["in1"],
    ),
    "a function called twice": (
        module(f"""%unused = call @second(%b, %a) : ({ONE}, {ONE}) -> {ONE}
          %size = call @second(%a, %b) : ({ONE}, {ONE}) -> {ONE}
          %y = {IOTA}"""),
        ["in1"],
    ),
    "one element of two": (
        module(f"""%both = stablehlo.concatenate %a, %b, dim = 0 : ({ONE}, {ONE}) -> tensor<2xi32>
          %size = stablehlo.slice %both [1:2] : (tensor<2xi32>) -> {ONE}
          %y = {IOTA}"""),
        ["in1"],
    ),
    "a slice's ends": (module(f"%end = stablehlo.abs %b : {ONE}\n%y = {SLICE}"), ["in0", "in1"]),
    "a slice's position": (module(f"%end = stablehlo.add %a, %one : {ONE}\n%y = {SLICE}"), []),
    "a count": (
        module(f"""%t = stablehlo.compare GT, %a, %b : ({ONE}, {ONE}) -> tensor<1xi1>
          %size = stablehlo.convert %t : (tensor<1xi1>) -> {ONE}
          %y = {IOTA}"""),
        [],
    ),
    "the trips of a loop that grows": (
        module(
            LOOP.replace(
                "STEP", f"stablehlo.concatenate %all, %x, dim = 0 : ({ANY}, {ROW}) -> {ANY}"
            )
        ),
        ["in1"],
    ),
    "the trips of another": (module(LOOP.replace("STEP", f"stablehlo.abs %all : {ANY}")), []),
}


@pytest.mark.parametrize("case", CASES)
def test_an_input_is_marked_exactly_if_the_plan_needs_its_bounds(case):
    text, names = CASES[case]
    assert deciding(text) == names
    sizes = {"reshape": (8, 8, 8), "a slice's ends": (1, 1, 4)}.get(case, (1, 2, 8))
    span = {point: [size] for point, size in zip(("min", "opt", "max"), sizes)}
    plan_of(text, value_bounds=dict.fromkeys(names, span))
    for name in names:
        with pytest.raises(Error, match=f"--value-bounds {name}="):
            plan_of(text, value_bounds={other: span for other in names if other != name})


def test_a_size_that_is_set():
    sized = "tensor<?xf32, #stablehlo.bounds<8>>"
    text = one_op("set_dimension_size", [ROW, "tensor<i32>"], "dimension = 0 : i64", [sized])
    assert deciding(text) == ["in1"]


def test_a_split_for_want_of_bounds_names_the_input():
    text = """func.func @main(%x: tensor<4x2x2xf32>, %n: tensor<i32>) -> tensor<4x?x?xf32> {
      %rows = stablehlo.set_dimension_size %x, %n, dim = 1
        : (tensor<4x2x2xf32>, tensor<i32>) -> tensor<4x?x2xf32>
      %both = stablehlo.set_dimension_size %rows, %n, dim = 2
        : (tensor<4x?x2xf32>, tensor<i32>) -> tensor<4x?x?xf32>
      %y = stablehlo.cholesky %both, lower = true : tensor<4x?x?xf32>
      return %y : tensor<4x?x?xf32> }"""
    assert any("`value_bounds` for in1" in note.message for note in plan_of(text).notes)
    plan = plan_of(text, value_bounds={"in1": {"min": [1], "opt": [2], "max": [2]}})
    assert len(plan.segments) == 1 and not any("data" in note.message for note in plan.notes)


def test_a_long_input_is_named_too():
    text = """func.func @main(%lengths: tensor<64xi32>, %low: tensor<i32>) -> tensor<?xf32> {
      %most = stablehlo.reduce(%lengths init: %low) applies stablehlo.maximum
        across dimensions = [0] : (tensor<64xi32>, tensor<i32>) -> tensor<i32>
      %size = stablehlo.reshape %most : (tensor<i32>) -> tensor<1xi32>
      %y = stablehlo.dynamic_iota %size, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
      return %y : tensor<?xf32> }"""
    with pytest.raises(InvalidBoundsError, match="values of in0 and in1") as raised:
        plan_of(text)
    plan_of(text, **json.loads("{" + re.search(r'"value_bounds".*', str(raised.value))[0] + "}"))
    assert deciding(text) == ["in0", "in1"]


def test_token_ids_and_positions_decide_nothing():
    def step(table, ids, cache, position):
        x = jax.jit(jnp.take, static_argnames="axis")(table, ids, axis=0)
        cache = lax.dynamic_update_slice(cache, x[:1], (position, position * 0))
        window = lax.dynamic_slice(cache, (position, position * 0), (cache.shape[0] // 2, 4))
        return lax.fori_loop(0, position, lambda i, y: y + x[i], window), jnp.arange(cache.shape[0])

    arrays = normal(9, 4), i32([1, 2]), normal(8, 4), np.int32(1)
    assert deciding(as_text(step, *arrays, shapes=[None, None, "2*n, 4", None])) == []


def test_each_entry_has_its_own_and_the_module_s_bounds_are_enough():
    text = CASES["iota"][0]
    values = f"#plan.bounds<value, dense<1> : {ONE}, dense<4> : {ONE}>"
    bounded = f"%x0: {ONE} {{plan.value_bounds = {values}}}"
    text = text.replace("@main", "@free") + text.replace(f"%x0: {ONE}", bounded)
    inputs = compiler.signature(read(text, entries={"main": {}, "free": {}}))
    assert [(x.entry, x.decides_shapes) for x in inputs] == [("main", False), ("free", True)]
    assert "decides_shapes" not in inputs[0].model_dump()


def odd_ops():
    """They have the names or the attributes of known ops, but nothing else of theirs."""
    one = f"({ONE}) -> {ONE}"
    names = "add while if reduce slice concatenate real_dynamic_slice assuming dynamic_top_k call"
    for name in names.split():
        yield f"stablehlo.custom_call @stablehlo.{name}(%a) : {one}"
        yield f'"other.{name}"(%a) : {one}'
    yield f'"shape.while"(%a) : {one}'
    for value in ("dense<[1, 2, 3]> : tensor<3xi32>", "[[1], {a = 2}]", '"second"', "7"):
        for key in ("value", "callee", "decomposition", "indices_of_shape_operands"):
            yield f"stablehlo.custom_call @odd() {{{key} = {value}}} : () -> {ONE}"
            yield f"stablehlo.custom_call @odd(%a) {{{key} = {value}}} : {one}"
        yield f'"stablehlo.abs"(%a) {{call_target_name = {value}}} : {one}'


def test_ops_that_only_look_like_known_ones_are_passed_over():
    body = "".join(
        f"%odd{k} = {op}\n %sum{k} = stablehlo.add %odd{k}, %a : {ONE}\n"
        for k, op in enumerate(odd_ops())
    )
    assert deciding(module(f"{body} %y = {IOTA.replace('%size', '%b')}")) == ["in1"]
