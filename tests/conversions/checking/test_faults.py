"""Faults planted in the lowering, which a reference made from our own graph would share."""

import jax
import jax.numpy as jnp
import pytest

from hlo2trt_plan.lowering.lowering import LOWERINGS
from hlo2trt_plan.simplify import emit
from tests.conversions.checking.checks import check_of, checks_of, verdicts
from tests.harness import as_text, bf16, f32, normal, one_op, small


@pytest.fixture
def plant(monkeypatch):
    """`fault` is given the right result and the operands."""

    def plant(name, fault):
        right = LOWERINGS[name]
        monkeypatch.setitem(LOWERINGS, name, lambda at, op, *xs: fault(right(at, op, *xs), *xs))

    return plant


def test_a_fault_in_a_lowering_fails_the_check(plant):
    text = one_op("subtract", ["tensor<4xf32>"] * 2)
    assert set(verdicts(checks_of(text)).values()) == {"passed"}
    plant("stablehlo.subtract", lambda y, a, b: b - a)
    first, *_ = checks_of(text)
    assert (first.verdict, first.reference, first.independent) == ("failed", "xla", True)


def test_a_fault_in_the_tails(plant):
    plant("stablehlo.abs", lambda y, x: emit.minimum(y, 30.0))
    found = verdicts(checks_of(one_op("abs", ["tensor<32xf32>"])))
    assert [kind for kind, verdict in found.items() if verdict == "failed"] == ["tails"]


def test_a_fault_at_zero(plant):
    plant("stablehlo.sign", lambda y, x: x / emit.maximum(x, 0.0 - x))
    found = verdicts(checks_of(one_op("sign", ["tensor<8xf32>"])))
    assert [kind for kind, verdict in found.items() if verdict == "failed"] == ["zeros"]


def test_a_fault_in_a_fully_masked_row(plant):
    def masked_mean(x, mask):
        return (x * mask).sum() + x[0] / jnp.maximum(mask.sum(dtype="int32"), 1).astype("float32")

    plant("stablehlo.maximum", lambda y, a, b: emit.maximum(a, 2))
    found = verdicts(checks_of(as_text(masked_mean, normal(32), small(32))))
    assert [kind for kind, verdict in found.items() if verdict == "failed"] == ["masked rows"]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "options"), [(bf16, {}), ("float32", {"precision": "bf16"})])
def test_a_small_fault_in_half_precision(plant, dtype, options):
    weights = normal(64, 64, dtype=dtype) / 8
    text = as_text(lambda x: jnp.tanh(x @ weights) @ weights, x := normal(16, 64, dtype=dtype))
    right = check_of(text, {"in0": x}, **options)
    assert right.verdict == "passed"
    assert right.outputs[0].relative_error < 2 * right.outputs[0].rounding_error < 0.02
    plant("stablehlo.tanh", lambda y, x: y * 1.02)
    assert check_of(text, {"in0": x}, **options).verdict == "failed"


@pytest.mark.slow
def test_one_wrong_element_among_thousands_in_half_precision(plant):
    text = as_text(lambda x: jnp.abs(x) * x, x := normal(64, 64, dtype=bf16))
    x[3, 3] = 6
    plant("stablehlo.abs", lambda y, x: emit.minimum(y, 5.5))
    assert check_of(text, {"in0": x}).detail.startswith("out0[3, 3] is 33")


def test_narrowing_is_named_when_it_is_the_cause():
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %wide = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xf64>
      %big = stablehlo.constant dense<1.0e9> : tensor<2xf64>
      %sum = stablehlo.add %wide, %big : tensor<2xf64>
      %back = stablehlo.subtract %sum, %big : tensor<2xf64>
      %y = stablehlo.convert %back : (tensor<2xf64>) -> tensor<2xf32>
      return %y : tensor<2xf32> }"""
    sample = {"in0": f32([1, 2]), "out0": f32([1, 2])}
    check = check_of(text, sample)
    assert (check.verdict, check.first_departure.line) == ("failed", 5)
    assert "Narrowing f64 to f32 is the cause" in check.detail
    assert check_of(text, sample, keep_f64=True).verdict == "passed"


def test_narrowing_is_not_named_for_another_fault(plant):
    text = as_text(lambda x: jnp.abs(x.astype("float64") / 3).astype("float32"), x := normal(8))
    plant("stablehlo.abs", lambda y, x: x)
    check = check_of(text, {"in0": x})
    assert check.verdict == "failed"
    assert "f64" not in check.detail


@pytest.mark.slow
def test_an_overflow_is_infinite_and_its_first_op_is_named():
    weights = normal(16, 16)
    text = as_text(lambda x: jax.nn.relu(x @ weights) + 1, x := normal(4, 16))
    check = check_of(text, {"in0": x * 1e4}, precision="fp16")
    assert (check.verdict, check.max_abs_error) == ("failed", float("inf"))
    assert check.first_overflow.op == "stablehlo.dot_general"


@pytest.mark.slow
def test_an_overflow_of_the_module_itself_is_named_too():
    x = f32([300, 1]).astype("float16")
    text = as_text(lambda x: jnp.sqrt(x * x + 1), x)
    assert check_of(text, {"in0": x}).verdict == "passed"
    check = check_of(text, {"in0": x, "out0": f32([300, 1.414]).astype("float16")})
    assert (check.verdict, check.first_overflow.op) == ("failed", "stablehlo.multiply")
    assert "the module itself" in check.first_overflow.message
