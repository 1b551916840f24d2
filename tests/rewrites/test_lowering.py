"""The less usual forms of ops, which JAX does not write, and those that are refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import Error
from tests.harness import as_text, f32, i32, normal, one_op, plan_of, read, small
from tests.rewrites.trials import case, table, trial_of

V, M, STACK = normal(4), normal(3, 4), normal(3, 4, 4)
F4, I2, ANY, FLAG = "tensor<4xf32>", "tensor<2xi32>", "tensor<?xf32>", "tensor<i1>"


def module(arguments, body, result, devices=1, others=""):
    """The body defines `%y`."""
    return f"""module attributes {{mhlo.num_partitions = {devices} : i32}} {{
      func.func @main({arguments}) -> {result} {{ {body}
      return %y : {result} }} {others} }}"""


def of_x(body, result=F4, **how):
    return module(f"%x: {F4}", body, result, **how)


def numbers(name, values, dtype="i32"):
    return f"%{name} = stablehlo.constant dense<{values}> : tensor<{len(values)}x{dtype}>\n"


def custom(target, attributes="", result=F4, count=1, **how):
    operands, types = ", ".join(["%x"] * count), ", ".join([F4] * count)
    call = f"%y = stablehlo.custom_call @{target}({operands}) {{{attributes}}}"
    return of_x(f"{call} : ({types}) -> {result}", result, **how)


def einsum(config, *types):
    return one_op("einsum", types[:2], f'einsum_config = "{config}"', types[2:])


def reshaped(size):
    call = f"%y = stablehlo.dynamic_reshape %x, %n : ({F4}, tensor<1xi32>) -> {ANY}"
    return of_x(numbers("m", [-size]) + "%n = stablehlo.negate %m : tensor<1xi32>\n" + call, ANY)


def typed(name, signature, attributes=""):
    """`signature` is as "4xf32 f32 -> 4xi8"."""
    sides = ([f"tensor<{x}>" for x in side.split()] for side in signature.split("->"))
    operands, results = sides
    return one_op(name, operands, attributes, results)


def called(target, signature, attributes=""):
    return typed("custom_call", signature, f'call_target_name = "{target}"{attributes}')


QUANTIZE, BLOCKS, SCALED = "tensorrt.quantize", "tensorrt.dynamic_quantize", "__op$block_scaled_dot"
SQUARE = "tensor<2x2xf32>"
BOUNDED = "tensor<?x2xf32, #stablehlo.bounds<4, ?>>"
CALLS = "called_computations = [@main]"
REFUSED = {
    "a top k with no k": (custom("mhlo.topk"), "knows"),
    "a window with no sizes": (custom("stablehlo.dynamic_reduce_window", CALLS), "knows"),
    "a window with no body": (custom("stablehlo.dynamic_reduce_window", count=7), "knows"),
    "a search with no order": (custom("ApproxTopK", "mhlo.backend_config = {k = 1}"), "knows"),
    "a search with no axis": (custom("ApproxTopK", CALLS), "knows"),
    "a solver of unknown size": (custom("lapack_sgetrf", result=ANY), "nothing gives"),
    "a shard": (custom("SPMDFullToShardShape", devices=2), "several devices"),
    "another rank": (custom("Sharding", result=SQUARE), "has rank 2"),
    "another size": (custom("Sharding", result="tensor<5xf32>"), "needs size 5"),
    "another type": (custom("Sharding", result="tensor<4xf16>"), "wrong number or type"),
    "an einsum with no arrow": (einsum("?", *["tensor<f32>"] * 3), "plain product"),
    "a diagonal": (einsum("aa,ab->b", SQUARE, SQUARE, "tensor<2xf32>"), "plain product"),
    "bits as complex numbers": (
        one_op("bitcast_convert", ["tensor<complex<f64>>"], results=["tensor<2xcomplex<f32>>"]),
        "changes the width",
    ),
    "a broadcast along the first axis": (
        module(
            f"%a: {SQUARE}, %b: tensor<2xf32>",
            "%y = chlo.broadcast_add %a, %b {broadcast_dimensions = array<i64: 0>}"
            f" : ({SQUARE}, tensor<2xf32>) -> {SQUARE}",
            SQUARE,
        ),
        "not NumPy's",
    ),
    "an einsum that invents a label": (einsum("ab,bc->ad", *[SQUARE] * 3), "no operand has"),
    "a function of two results": (called("mhlo.erf", "4xf32 -> 4xf32 4xf32"), "knows"),
    "a top k of a scalar": (
        called("mhlo.topk", "f32 -> f32 i32", ", mhlo.attributes = {k = 1}"),
        "knows",
    ),
    "a top k with no places": (called("TopK", "4xf32 -> 2xf32"), "knows"),
    "a top k that loses an axis": (called("TopK", "3x4xf32 -> 2xf32 2xi32"), "knows"),
    "a top k of unknown length": (called("TopK", "4xf32 -> ?xf32 ?xi32"), "nothing gives"),
    "a quantize with no scale": (called(QUANTIZE, "4xf32 -> 4xi8"), "wrong number"),
    "a quantize to complex": (called(QUANTIZE, "4xf32 f32 -> 4xcomplex<f32>"), "cannot quantize"),
    "channels with no axis": (called(QUANTIZE, "4x4xf32 4xf32 -> 4x4xi8"), "no axis"),
    "blocks of another rank": (called(QUANTIZE, "4xf32 2x2xf32 -> 4xi8"), "operand of rank 1"),
    "blocks with no scales": (called(BLOCKS, "16xf32 f32 -> 16xi8"), "two results"),
    "blocks with two scales": (called(BLOCKS, "16xf32 2xf32 -> 16xi8 1xf32"), "one scale"),
    "blocks along no axis": (called(BLOCKS, "16xf32 f32 -> 16xi8 1xf32", ", axis = 1"), "an axis"),
    "a scaled product of two ranks": (
        called(SCALED, "2x4xf32 1x2x4xf32 2x1xf32 1x2x1xf32 -> 2x2xf32"),
        "one rank",
    ),
    "a scaled product of vectors": (called(SCALED, "4xf32 4xf32 1xf32 1xf32 -> f32"), "matrices"),
    "a product scaled by a vector": (
        called(SCALED, "2x4xf32 2x4xf32 2x1xf32 2x1xf32 2xf32 -> 2x2xf32"),
        "further scale",
    ),
    "bits of a 6-bit type": (typed("bitcast_convert", "f6E2M3FN -> 6xi1"), "changes the width"),
    "batches after their axis": (
        typed("torch_index_select", "2x2xf32 2xi32 -> 2x2xf32", "dim = 0, batch_dims = 1"),
        "more batch dimensions",
    ),
    "a size that nothing gives": (
        one_op("broadcast_in_dim", ["tensor<f32>"], "broadcast_dimensions = array<i64>", [BOUNDED]),
        "nothing gives",
    ),
    "a negative size": (reshaped(-4), "negative size"),
    "too many elements": (reshaped(5), "cannot make 5"),
    "a slice past the end": (
        of_x(
            numbers("a", [1])
            + numbers("b", [9])
            + "%y = stablehlo.real_dynamic_slice %x, %a, %b, %a"
            f" : ({F4}, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> {ANY}",
            ANY,
        ),
        "cannot take 1:9",
    ),
    "a function with no body": (
        of_x(
            f"%y = func.call @f(%x) : ({F4}) -> {F4}", others=f"func.func private @f({F4}) -> {F4}"
        ),
        "no body",
    ),
    "an op of another dialect": (of_x(f"%y = arith.maxnumf %x, %x : {F4}"), "no op of StableHLO"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_gives_its_reason(name):
    text, reason = REFUSED[name]
    with pytest.raises(Error, match=reason):
        trial_of(read(text))


NAMED = f"""%y = sdy.named_computation<"f">(%x) (%a: {F4}) {{ sdy.return %a : {F4} }}
  : ({F4}) -> {F4}"""


@pytest.mark.parametrize(
    "text", [of_x(NAMED, devices=2), custom("Sharding", devices=2)], ids=["name", "sharding"]
)
def test_what_only_annotates_is_dropped_whatever_the_number_of_devices(text):
    np.testing.assert_array_equal(trial_of(read(text)).model(V)[0], V)


@pytest.mark.parametrize(
    ("pairs", "kept"), [("<> : tensor<0x2xi64>", 0), ("<0> : tensor<1x2xi64>", 1)]
)
def test_the_one_device_gets_what_it_sends_itself_or_zeros(pairs, kept):
    text = one_op("collective_permute", [F4], f"source_target_pairs = dense{pairs}")
    np.testing.assert_array_equal(trial_of(read(text)).model(V)[0], V * kept)


def test_a_solver_with_static_results_is_left_to_xla():
    assert [x.backend for x in plan_of(custom("lapack_sgetrf")).segments] == ["xla"]


@pytest.mark.parametrize(
    ("precision", "tf32"),
    [("default", True), ("highest", False), ("BF16_BF16_F32", True), ("F32_F32_F32", False)],
)
def test_only_a_product_that_asks_for_f32_turns_tf32_off(precision, tf32):
    text = as_text(lambda m: jnp.matmul(m, m.T, precision=precision), M)
    assert trial_of(read(text, tf32=True)).model.manifest.options["tf32"] == tf32


def named(name, function):
    return lambda x: lax.composite(function, name)(x)


def largest(x):
    order = lax.broadcasted_iota(np.int32, x.shape, 0)
    return [y[:2] for y in lax.sort([x, order])]


test_composites = table(
    {
        "top k": case(lambda v: lax.top_k(v, 2), V, has="top_k"),
        "top k of the smallest": case(named("chlo.top_k", largest), V),
        "top k with no results": case(lambda v: (named("chlo.top_k", lambda x: [])(v), -v), V),
        "top k with one result": case(named("chlo.top_k", lambda x: x[:2]), V),
        "top k of a number": case(named("chlo.top_k", lambda x: (x, -x)), f32(1)),
        "top k that grows": case(named("chlo.top_k", lambda x: (jnp.tile(x, 2), x)), V),
        "top k of a constant that grows": case(
            lambda v: named("chlo.top_k", lambda x: (jnp.tile(x, 2), x))(i32([1, 2])), V
        ),
        "the name of a sum": case(named("stablehlo.add", lax.neg), V),
        "erf of integers": case(named("chlo.erf", lax.neg), i32([1, 2])),
        "erf that negates": case(named("chlo.erf", lax.neg), V),
        "asin as an op": case(of_x(f"%y = chlo.asin %x : {F4} -> {F4}"), V / 9, ops="asin"),
    }
)


def branches(index, count):
    """Branch `k` gives `x + k`."""
    arms = ", ".join(
        f"""{{ %k = stablehlo.constant dense<{k}.0> : {F4}
        %z = stablehlo.add %x, %k : {F4}
        stablehlo.return %z : {F4} }}"""
        for k in range(count)
    )
    body = f"""%n = stablehlo.convert %i : (tensor<{index}>) -> tensor<i32>
      %y = "stablehlo.case"(%n) ({arms}) : (tensor<i32>) -> {F4}"""
    return module(f"%x: {F4}, %i: tensor<{index}>", body, F4)


def layers(step):
    return lambda v: lax.scan(lambda x, w: (step(x, w), None), v, STACK)[0]


MAP = f"""({{ ^bb0(%a: tensor<f32>):
  %b = stablehlo.broadcast_in_dim %a, dims = [] : (tensor<f32>) -> {F4}
  %c = stablehlo.iota dim = 0 : {F4}
  %d = stablehlo.multiply %b, %c : {F4}
  %e = stablehlo.dot %d, %d : ({F4}, {F4}) -> tensor<f32>
  stablehlo.return %e : tensor<f32> }})"""
BRANCH = f"""({{ ^bb0(%a: tensor<f32>):
  %b = stablehlo.convert %a : (tensor<f32>) -> {FLAG}
  %c = "stablehlo.if"(%b) ({{ %d = stablehlo.negate %a : tensor<f32>
    stablehlo.return %d : tensor<f32> }}, {{ stablehlo.return %a : tensor<f32> }})
    : ({FLAG}) -> tensor<f32>
  stablehlo.return %c : tensor<f32> }})"""
SUMS = {"atol": 1e-5}

test_control_flow = table(
    {
        "a narrow index": case(branches("i8", 2), V, np.int8(-3), also=[(V, np.int8(5))]),
        "a flag for three branches": case(branches("i1", 3), V, np.True_, also=[(V, np.False_)]),
        "layers": case(layers(lambda x, w: jnp.sin(x @ (w * 2))), V, lacks="while", **SUMS),
        "residual layers": case(layers(lambda x, w: x + x @ w), V, lacks="while", **SUMS),
        "no layers": case(layers(lambda x, w: x * w[0]), V, has="while"),
        "a loop over nothing": case(
            lambda v, p: lax.while_loop(lambda _: p, lambda x: -x, v),
            V[:0],
            np.False_,
            lacks="while",
        ),
        "a map of any length": case(
            one_op("map", [ANY], "dimensions = array<i64: 0>", body=MAP),
            V,
            has="while",
            profiles=[{"in0": {"min": [1], "opt": [4], "max": [4]}}],
        ),
        "a map that branches": case(
            one_op("map", [F4], "dimensions = array<i64: 0>", body=BRANCH), V
        ),
        "a short map": case(
            one_op("map", [F4], "dimensions = array<i64: 0>", body=MAP), V, lacks="while"
        ),
        "a long map": case(
            one_op("map", ["tensor<9xf32>"], "dimensions = array<i64: 0>", body=MAP),
            normal(9),
            has="while",
        ),
    }
)


def stored(rows, window):
    """`rows(i)` are the starts of windows of a vector."""
    axes = ((1,), ()) if window > 1 else ((), (0,))
    return lambda v, i: lax.scatter_add(
        v,
        rows(i)[:, None],
        jnp.ones((2, window)[: 1 + (window > 1)], v.dtype),
        lax.ScatterDimensionNumbers(*axes, (0,)),
    )


ROWS = i32([1, 1])
WHOLE = lax.ScatterDimensionNumbers((0,), (), ())

test_forms = table(
    {
        "one test for all": case(one_op("select", [FLAG, F4, F4]), np.True_, V, -V),
        "bits to bytes": case(lambda i: lax.bitcast_convert_type(i, np.int8), i32([-2, 300])),
        "bytes to bits": case(
            lambda b: lax.bitcast_convert_type(b, np.int32), small(2, 4, dtype=np.int8)
        ),
        "an update along two axes": case(
            lambda m, u: lax.dynamic_update_slice(m, u, (1, 2)), M, normal(2, 1)
        ),
        "windows that may stick out": case(
            stored(lambda i: i, 2), V, ROWS, departs="skipped whole"
        ),
        "windows that cannot": case(stored(lambda i: i.clip(0, 2), 2), V, ROWS, departs=""),
        "elements that may lie outside": case(stored(lambda i: i, 1), V, ROWS, departs=""),
        "columns that may repeat": case(lambda m, i: m.at[:, i].add(1), M, ROWS, has="transpose"),
        "no index at all": case(
            lambda v, i: lax.scatter_add(v, i, v, WHOLE, unique_indices=True), V, ROWS[:0]
        ),
        "a broadcast by CHLO": case(
            of_x(f"%y = chlo.broadcast_add %x, %x : ({F4}, {F4}) -> {F4}"), V
        ),
    }
)


def test_a_product_with_a_narrower_result_does_not_round_its_operands():
    text = one_op("dot", ["tensor<2xf32>"] * 2, results=["tensor<bf16>"])
    assert trial_of(read(text)).model(f32([1 + 2**-12, 1]), f32([1, -1]))[0] == 2**-12


def test_a_weight_that_arrives_twice_is_stored_once_unless_a_named_one_would_be_turned():
    type, weight = "tensor<99x99xf32>", normal(99, 99)

    def constants(second, turned):
        body = f"""%a = stablehlo.constant dense_resource<a> : {type}
          %b = stablehlo.constant {second} : {type}
          %c = stablehlo.transpose %b, dims = {[1, 0] if turned else [0, 1]} : ({type}) -> {type}
          %p = stablehlo.multiply %x, %a : {type}
          %y = stablehlo.add %p, %c : {type}"""
        arrays = {"a": weight, "b": weight.T if turned else weight}
        blobs = ", ".join(f'{name}: "0x04000000{x.tobytes().hex()}"' for name, x in arrays.items())
        resources = f"{{-# dialect_resources: {{ builtin: {{ {blobs} }} }} #-}}"
        return plan_of(module(f"%x: {type}", body, type) + resources).module.count("constant")

    assert constants("dense_resource<b>", turned=False) == 1
    assert constants(f'dense<"0x{weight.T.tobytes().hex()}">', turned=True) == 1
    assert constants("dense_resource<b>", turned=True) == 2


QUANTIZED = "!quant.uniform<i8:f32, 0.5:3>"


def test_quantized_values_are_moved_and_carried_as_they_are_stored():
    line, square = f"tensor<4x{QUANTIZED}>", f"tensor<2x2x{QUANTIZED}>"
    body = f"""%r = stablehlo.reshape %q : ({line}) -> {square}
      %y = "stablehlo.if"(%p) ({{ stablehlo.return %r : {square} }}, {{
        %t = stablehlo.transpose %r, dims = [1, 0] : ({square}) -> {square}
        stablehlo.return %t : {square} }}) : ({FLAG}) -> {square}"""
    trial = trial_of(read(module(f"%q: {line}, %p: {FLAG}", body, square)))
    assert trial.model(np.int8([1, 2, 3, 4]), np.False_)[0].tolist() == [[1, 3], [2, 4]]
    assert "f32" not in trial.plan.module
