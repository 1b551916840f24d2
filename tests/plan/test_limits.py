"""What is too large or too deep is refused, with the limit's name."""

import pytest

from hlo2trt.errors import LimitExceededError
from hlo2trt_plan.limits import Limits
from tests.harness import build, plan_of, read
from tests.plan.test_reading import bytecode

F = "tensor<f32>"


def splat(shape, dtype="f32", value="1.0"):
    type = f"tensor<{shape}x{dtype}>"
    return f"""func.func @main() -> {type} {{
      %c = stablehlo.constant dense<{value}> : {type}
      return %c : {type} }}"""


def summed(op, size, dims="?x?"):
    return f"""func.func @main(%x: {F}) -> {F} {{
      %sizes = stablehlo.constant dense<{size}> : tensor<2xi64>
      %two = stablehlo.constant dense<2.0> : {F}
      %c = stablehlo.{op} -> tensor<{dims}xf32>
      %y = stablehlo.reduce(%c init: %x) applies stablehlo.add across dimensions = [0, 1]
        : (tensor<{dims}xf32>, {F}) -> {F}
      return %y : {F} }}"""


def with_(argument=F, attributes="", at="", aliases=""):
    return f"""{aliases}
    func.func @main(%x: {F}, %other: {argument}) -> {F} {{
      %y = stablehlo.abs %x {attributes} : {F} {at}
      return %y : {F} }}"""


SPREAD = f"dynamic_broadcast_in_dim %two, %sizes, dims = [] : ({F}, tensor<2xi64>)"
BILLIONS = f"{10**9}x{10**9}"
VAST = {
    **{
        dtype: splat(BILLIONS, dtype, value)
        for dtype, value in [
            ("f32", "1.0"),
            ("bf16", "1.0"),
            ("i1", "true"),
            ("i4", "1"),
            ("complex<f64>", "(1.0, 1.0)"),
        ]
    },
    "just past": splat(2**40 + 1),
    "a size that overflows": splat(f"{2**32}x{2**32}"),
    "beside a 0": splat(f"0x{2**32}x{2**32}"),
    "an argument": with_(f"tensor<{BILLIONS}xf32>"),
    "computed sizes": summed(SPREAD, 2**32),
    "an iota": summed("dynamic_iota %sizes, dim = 0 : (tensor<2xi64>)", 10**9),
}


@pytest.mark.parametrize("name", VAST)
def test_a_vast_tensor_is_refused(name):
    with pytest.raises(LimitExceededError, match=r"limit of 1,099,511,627,776 \(2\^40\) elements"):
        plan_of(VAST[name])


def test_the_largest_tensor_builds_and_is_not_summed_while_planning():
    assert build(read(splat(f"{2**20}x{2**20}"))).backends == ["tensorrt"]
    assert "stablehlo.reduce" in plan_of(summed(SPREAD, 2**16)).module
    assert "stablehlo.reduce" not in plan_of(summed(SPREAD, 2**4)).module


def test_too_many_axes_are_refused():
    assert plan_of(splat("x".join("1" * 64))).segments
    with pytest.raises(LimitExceededError, match="65 axes; the limit is 64"):
        plan_of(splat("x".join("1" * 65)))


def regions(depth):
    end = '"my.end"() : () -> ()'
    return with_(at="\n" + '"my.op"() ({' * depth + f"{end} }}) : () -> ()\n" * depth)


def aliases(depth):
    steps = "".join(f"!t{k + 1} = tuple<!t{k}>\n" for k in range(depth))
    return with_(f"!t{depth}", aliases=f"!t0 = {F}\n{steps}")


DEEP = {
    "regions": regions,
    "tuples": lambda depth: with_("tuple<" * depth + F + ">" * depth),
    "tuples by aliases": aliases,
    "arrays": lambda depth: with_(attributes="{a = " + "[" * depth + "1" + "]" * depth + "}"),
    "dictionaries": lambda depth: with_(
        attributes="{b = " + "{a = " * depth + "1" + "}" * (depth + 1)
    ),
}


@pytest.mark.parametrize("form", [str, bytecode])
@pytest.mark.parametrize("name", DEEP)
def test_nesting_is_limited(name, form):
    assert read(form(DEEP[name](8)), limits=Limits(nesting=8)).module.main.ops
    with pytest.raises(LimitExceededError, match=r"more than 8 deep \(HLO2TRT_MAX_NESTING"):
        read(form(DEEP[name](9)), limits=Limits(nesting=8))


def located(depth):
    return with_(at="loc(" + '"a"(' * depth + "unknown" + ")" * (depth + 1))


@pytest.mark.slow
@pytest.mark.parametrize("make", [located, regions, DEEP["tuples"], DEEP["arrays"]])
def test_what_would_overflow_the_parsers_stack_never_reaches_it(make):
    with pytest.raises(LimitExceededError, match=r"brackets nest .*HLO2TRT_MAX_NESTING"):
        read(make(200_000))


def test_long_call_stacks_and_brackets_in_strings_and_comments_are_no_nesting():
    many = "(" * 5000
    assert plan_of(located(300)).segments
    assert plan_of(with_(attributes=rf'{{a = "\\", b = "\"{many}"}}', at=f'// "{many}')).segments
