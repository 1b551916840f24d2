"""What `xla` segments must not lose of f64 and complex numbers."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import InvalidOptionsError
from tests.harness import (
    assert_matches_xla,
    assert_same,
    build,
    every_pair,
    one_op,
    plan_of,
    read,
)

SUBNORMALS = np.array([5e-324, 1e-310, -1e-310, 1.0])
TIED = np.array([1 + 2j, 1 + 1j, 1 - 3j, 0 + 5j, 2 - 1j], np.complex64)


def test_subnormals_in_inputs_and_constants_are_kept_wherever_xla_keeps_them():
    def function(x):
        constant = jnp.asarray(SUBNORMALS)
        moved = jnp.where(x > 0.5, 1e-320, x), lax.pad(x, 1e-320, [(1, 1, 1)]), lax.sort(x), -x
        return *moved, x * 1, constant * 3, constant * 1e300, constant > 0, lax.sign(constant)

    built = assert_matches_xla(function, SUBNORMALS, whole=False, rtol=0)
    selected, *_, tripled, _, _, _ = built.model(SUBNORMALS)
    assert selected.tolist() == [*SUBNORMALS[:3], 1e-320]
    assert tripled.tolist() == (SUBNORMALS * 3).tolist()


@pytest.mark.parametrize("name", ["maximum", "minimum", "clamp"])
def test_the_imaginary_part_breaks_ties(name):
    """NumPy orders complex numbers as the spec does."""
    a, b = every_pair(TIED)
    operands = [a, b, np.roll(a, 2)] if name == "clamp" else [a, b]
    expected = (
        np.minimum(np.maximum(b, a), operands[2]) if name == "clamp" else getattr(np, name)(a, b)
    )
    text = one_op(name, ["tensor<25xcomplex<f32>>"] * len(operands))
    assert_same(build(read(text)).model(*operands), [expected], rtol=0)


@pytest.mark.parametrize(("name", "expected"), [("maximum", 1 + 2j), ("minimum", 1 - 3j)])
def test_the_imaginary_part_breaks_ties_in_a_reduction(name, expected):
    scalar = "tensor<complex<f32>>"
    body = f"""({{ ^bb0(%a: {scalar}, %b: {scalar}):
      %c = stablehlo.{name} %a, %b : {scalar}
      stablehlo.return %c : {scalar} }})"""
    operands = ["tensor<3xcomplex<f32>>", scalar]
    text = one_op("reduce", operands, "dimensions = array<i64: 0>", body=body)
    assert build(read(text)).model(TIED[:3], np.array(1, np.complex64))[0] == expected


HOLDING = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.composite "my.magnitude" %x {decomposition = @f} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func private @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.custom_call @Sharding(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = stablehlo.abs %y : tensor<4xf32>
  return %z : tensor<4xf32>
}
func.func private @unused() {
  "my.own"() : () -> ()
  return
}"""


def test_a_name_that_forces_nothing_gets_a_note():
    plan = plan_of(HOLDING, force_fallback=["sort", "abs"])
    told = [note.message for note in plan.notes]
    assert told == ["force_fallback names stablehlo.sort, but no op has that name."]


def test_real_ops_and_what_the_module_holds_may_be_named():
    real = ["chlo.erf", "hlo2trt.softmax", "mhlo.sort", "tuple", "ml_program.global_load"]
    plan = plan_of(HOLDING, force_fallback=[*real, "my.magnitude", "my.own", "Sharding"])
    assert [segment.backend for segment in plan.segments] == ["tensorrt"]


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("srot", "stablehlo.sort"),
        ("stablehlo.dot_genral", "stablehlo.dot_general"),
        ("stablehl.abs", "stablehlo.abs"),
        ("FFT", "stablehlo.fft"),
        ("softmax", "hlo2trt.softmax"),
        ("my.magnitud", "my.magnitude"),
        ("", r"\S+"),
    ],
)
def test_a_misspelt_name_is_refused_with_the_nearest(name, nearest):
    with pytest.raises(InvalidOptionsError, match=f"'{name}', .* nearest name is {nearest}.$"):
        read(HOLDING, force_fallback=["abs", name])
