"""Right builds pass, however they round; what shows nothing is inconclusive; gates decide."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlo2trt.errors import InvalidOptionsError
from hlo2trt_plan.limits import Limits
from tests.conversions.checking.checks import check_of, checks_of, verdicts
from tests.harness import HALF, as_text, bf16, f32, i32, normal, one_op, small

ABS = one_op("abs", ["tensor<2x4xf32>"])
X = f32([[1, 2, 3, 4], [8, 7, 6, 5]])


def tiny_llama(ids, dtype):
    def weight(*shape, seed):
        return jnp.asarray((normal(*shape, seed=seed) / shape[0] ** 0.5).astype(bf16), dtype)

    def norm(x):
        x = x.astype("float32")
        return (x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)).astype(dtype)

    table = weight(256, 32, seed=0) * 16
    x = table[ids]
    q, k, v = ((norm(x) @ weight(32, 32, seed=i)).reshape(1, -1, 2, 16) for i in (1, 2, 3))
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
    gate, up = (norm(x) @ weight(32, 64, seed=i) for i in (4, 5))
    x += (jax.nn.silu(gate) * up) @ weight(64, 32, seed=6)
    return (norm(x) @ table.T).astype("float32")


@pytest.mark.slow
def test_a_bf16_llama_passes_and_fails_when_its_logits_are_scaled_by_3_percent():
    ids = small(1, 12, high=256)
    text = as_text(lambda ids: tiny_llama(ids, bf16), ids)
    logits = np.asarray(jax.jit(lambda ids: tiny_llama(ids, "float32"))(ids))
    samples = [{"in0": ids}, *({"in0": ids, "out0": logits * scale} for scale in (1, 1.03))]
    against_xla, right, scaled = checks_of(text, *samples)
    assert [x.verdict for x in (against_xla, right, scaled)] == ["passed", "passed", "failed"]
    assert 1e-3 < against_xla.outputs[0].relative_error < 2 * against_xla.outputs[0].rounding_error
    assert "The network agrees with the module" in scaled.detail


@pytest.mark.slow
@pytest.mark.parametrize("options", [HALF, {"precision": "bf16"}], ids=["fp16", "bf16"])
def test_choices_that_rounding_can_flip_do_not_fail_a_right_build(options):
    weights = normal(32, 256) / 6
    text = as_text(lambda x: ((x @ weights).argmax(-1), x @ weights > 0.1), x := normal(256, 32))
    check = check_of(text, {"in0": x}, **options)
    assert (check.verdict, check.outputs[1].max_abs_error) == ("passed", 1)


@pytest.mark.slow
def test_an_ill_conditioned_f32_sample_does_not_fail_a_right_build():
    text = as_text(lambda x: jnp.sin(x.sum(-1)), x := normal(64, 1000))
    check, swamped = checks_of(text, {"in0": x * 300}, {"in0": x * 1e7})
    assert (check.verdict, check.max_abs_error > 4e-4) == ("passed", True)
    assert (swamped.verdict, "swamps" in swamped.detail) == ("inconclusive", True)


def test_random_samples_reach_each_corner_and_keep_to_bounds_and_assertions():
    text = as_text(jnp.tanh, normal(2, 3), shapes=["rows, columns"], given=["rows <= columns"])
    checks = checks_of(text, dims={"rows": "1:2:4", "columns": "2:3:5"})
    corners = [check.inputs.partition("normal values at ")[2] for check in checks]
    sizes = [(2, 3), (1, 2), (4, 5), (1, 5)]
    assert [*filter(None, corners)] == [f"rows={a}, columns={b}" for a, b in sizes]
    assert {(x.verdict, x.independent, x.checked) for x in checks} == {("passed", True, "network")}


def test_nothing_but_nan_is_inconclusive():
    found = verdicts(checks_of(as_text(lambda x: jnp.sqrt(-x * x - 1e-30 * x), normal(4))))
    assert (found["normal values"], found["zeros"]) == ("inconclusive", "passed")


@pytest.mark.slow
def test_a_reference_that_cannot_run_is_inconclusive_unless_outputs_are_expected():
    samples = [{"in0": X}, {"in0": X, "out0": X}, {"in0": X, "out0": X + 0.01}]
    lost, right, wrong = checks_of(ABS, *samples, limits=Limits(memory_bytes=1))
    assert (lost.verdict, lost.status, "memory" in lost.detail) == ("inconclusive", "ran", True)
    assert (right.verdict, wrong.verdict) == ("passed", "failed")


@pytest.mark.slow
def test_random_inputs_on_which_a_loop_never_ends_are_inconclusive():
    def endless(x):
        return jax.lax.while_loop(lambda y: y < 5, lambda y: y * 1.0, x)

    checks = checks_of(as_text(endless, normal()), limits=Limits(sample_seconds=0.3))
    assert set(verdicts(checks).values()) == {"inconclusive"}


@pytest.mark.slow
def test_random_indices_that_break_a_promise_of_uniqueness_are_inconclusive():
    text = as_text(lambda x, at: x.at[at].set(x[:4], unique_indices=True), normal(8), small(4))
    assert verdicts(checks_of(text))["zeros"] == "inconclusive"


@pytest.mark.slow
def test_a_corner_that_the_module_does_not_take_is_inconclusive():
    text = """func.func @main(%x: tensor<?x2xf32>, %new: tensor<?xf32>) -> tensor<?x2xf32> {
      %at = stablehlo.constant dense<1> : tensor<1xi32>
      %y = "stablehlo.scatter"(%x, %at, %new) ({
        ^bb0(%a: tensor<f32>, %b: tensor<f32>): stablehlo.return %b : tensor<f32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0],
          inserted_window_dims = [1], scatter_dims_to_operand_dims = [1]>
      } : (tensor<?x2xf32>, tensor<1xi32>, tensor<?xf32>) -> tensor<?x2xf32>
      return %y : tensor<?x2xf32> }"""
    names = {"in0": ["rows", None], "in1": ["new"]}
    found = verdicts(checks_of(text, dim_names=names, dims={"rows": "2:4", "new": "2:4"}))
    assert found.pop("normal values at rows=2, new=4", "inconclusive") == "inconclusive"
    assert set(found.values()) == {"passed"}


@pytest.mark.slow
def test_a_softmax_of_huge_scores_is_not_failed_for_a_fused_multiply_add():
    text = as_text(
        lambda x: jax.nn.softmax(x.astype("float32") * 1e8), x := normal(8, 64, dtype=bf16)
    )
    assert check_of(text, {"in0": x * 100}).verdict == "passed"


def test_every_check_has_its_figures():
    want = X + f32([[0, 0, 1.5, 0], [0, 0, 0, 0]])
    (found,) = check_of(ABS, {"in0": X, "out0": want}, atol=2).outputs
    assert (found.verdict, found.max_abs_error, found.top_k_agreement) == ("passed", 1.5, 0.5)
    assert found.relative_error == pytest.approx(1.5 / np.linalg.norm(want))
    assert found.cosine == pytest.approx(
        np.sum(X * want) / np.linalg.norm([X, want], axis=(1, 2)).prod()
    )


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"rtol": 0.4}, "passed"),
        ({"rtol": 0.3, "atol": 0}, "failed"),
        ({"max_abs_error": 1.5}, "passed"),
        ({"max_abs_error": 1.4}, "failed"),
        ({"max_relative_error": 0.11}, "passed"),
        ({"max_relative_error": 0.1, "rtol": 1}, "failed"),
        ({"min_cosine": 0.99}, "passed"),
        ({"min_cosine": 0.999}, "failed"),
        ({"min_top_k_agreement": 1, "top_k": 2}, "passed"),
        ({"min_top_k_agreement": 1}, "failed"),
    ],
    ids=str,
)
def test_the_callers_limits_decide(limits, verdict):
    sample = {"in0": X, "out0": X + f32([[0, 0, 1.5, 0], [0, 0, 0, 0]])}
    assert check_of(ABS, sample, check=False, thresholds={"out0": limits}).verdict == verdict


def test_a_limit_for_every_output_leaves_integers_exact_and_infinite_errors_wrong():
    text = as_text(lambda x, n: (jnp.abs(x), -n), X, n := i32([100]))
    sample = {"in0": X, "in1": n, "out0": X * 1.1, "out1": -n - 1}
    found = check_of(text, sample, rtol=0.5).outputs
    assert [x.verdict for x in found] == ["passed", "failed"]
    assert check_of(text, sample, rtol=0.5, thresholds={"out1": {"atol": 1}}).verdict == "passed"
    infinite = {"in0": X, "out0": np.where(X == 4, np.inf, X)}
    assert check_of(ABS, infinite, thresholds={"*": {"min_cosine": -1}}).verdict == "failed"


def test_a_limit_asks_for_a_check_and_must_name_an_output():
    assert checks_of(ABS, check=False, rtol=0)[0].reference == "xla"
    with pytest.raises(InvalidOptionsError, match="thresholds names logits"):
        checks_of(ABS, thresholds={"logits": {"rtol": 1}})
