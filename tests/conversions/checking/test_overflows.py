"""An overflow of f16 is told as one, with where it began and options that then pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlo2trt_conversions.driver.checking.checker import Checker
from tests.conversions.checking.checks import check_of, checks_of
from tests.harness import HALF, as_text, normal

X, W, V = normal(4, 16), normal(16, 16), normal(16, 16, seed=1)
pytestmark = pytest.mark.slow


def two_products(x, y):
    first = x @ W
    second = y @ V
    return jnp.tanh(first / 1e5) + jnp.tanh(second / 1e5)


def attention(x):
    q = (x @ W).reshape(1, 1, 4, 16)
    return jax.nn.softmax(q @ q.transpose(0, 1, 3, 2)) @ q


def test_an_overflow_that_later_ops_hide_and_one_remedy_for_all_samples():
    text, line = as_text(two_products, X, X), two_products.__code__.co_firstlineno
    samples = {"in0": X * 1e4, "in1": X}, {"in0": X, "in1": X * 1e4}
    first, second = checks_of(text, *samples, precision="fp16")
    assert (first.verdict, second.verdict) == ("failed", "failed")
    assert first.max_abs_error < 1 and "overflowed" in first.detail
    assert (first.first_overflow.op, first.first_overflow.line) == (
        "stablehlo.dot_general",
        line + 1,
    )
    assert f"--keep-fp32 test_overflows.py:{line + 2}" in first.advice
    assert [[*change] for change in first.remedies] == [["keep_fp32"], ["precision"]]
    for change in first.remedies:
        again = checks_of(text, *samples, **{"precision": "fp16"} | change)
        assert [check.verdict for check in again] == ["passed"] * 2


@pytest.mark.soak
def test_fused_attention_is_blamed_on_a_product():
    check = check_of(text := as_text(attention, X), sample := {"in0": X * 100}, precision="fp16")
    assert (check.max_abs_error, check.first_overflow.op) == (float("inf"), "stablehlo.dot_general")
    assert check_of(text, sample, precision="fp16", **check.remedies[0]).verdict == "passed"


@pytest.mark.soak
def test_random_tails_get_advice_that_was_not_tried():
    checks = checks_of(as_text(lambda x: x @ W @ V, X), **HALF)
    (tails,) = (check for check in checks if check.verdict != "passed")
    assert (tails.verdict, tails.remedies) == ("inconclusive", [])
    assert "If real inputs" in tails.advice and "--bf16 in place of --fp16" in tails.advice


def test_the_module_s_own_f16_is_told_though_it_passes_but_a_pole_is_no_overflow():
    x = (X * 200).astype("float16")
    check = check_of(as_text(lambda x: jnp.tanh(x * x / 6e4), x), {"in0": x})
    assert (check.verdict, check.first_overflow.op) == ("passed", "stablehlo.multiply")
    assert "Export the model in bf16" in check.advice
    assert not check_of(as_text(jnp.log, x), {"in0": x * (x > 0)}).first_overflow


SQUARE, LARGE = "tensor<8x8xf32>", {"in0": np.full((8, 8), 300, np.float32)}
DENSE = f"""func.func @main(%x: {SQUARE}) -> {SQUARE} {{
  %y = stablehlo.dot %x, %x : ({SQUARE}, {SQUARE}) -> {SQUARE}
    loc(callsite("/v/site-packages/flax/linen/linear.py":276:1 at "/u/model.py":20:1))
  return %y : {SQUARE} }}"""


def test_an_op_of_a_package_is_told_and_kept_by_the_users_own_line():
    check = check_of(DENSE, LARGE, precision="fp16")
    assert (check.first_overflow.line, check.first_departure.line) == (20, 20)
    assert check.remedies[0] == {"keep_fp32": ["model.py:20"]}


def leave_undecided(monkeypatch, is_undecided):
    """Those checks end as they do when the reference is too noisy to judge by."""
    differs = Checker._differs

    def judged(self, check, *rest):
        found = differs(self, check, *rest)
        if undecided := is_undecided(self._source.options, check):
            check.verdict = "inconclusive"
        return found and not undecided

    monkeypatch.setattr(Checker, "_differs", judged)


def test_a_change_that_leaves_the_sample_undecided_is_no_remedy(monkeypatch):
    leave_undecided(monkeypatch, lambda options, check: options.precision == "bf16")
    assert check_of(DENSE, LARGE, precision="fp16").remedies == [{"keep_fp32": ["model.py:20"]}]


def test_a_look_for_an_overflow_does_not_stand_for_an_explanation(monkeypatch):
    leave_undecided(monkeypatch, lambda options, check: check.sample == 0)
    monkeypatch.setattr(Checker, "_excuse", lambda *_: "It is excused.")
    undecided, excused = checks_of(DENSE, LARGE, LARGE, precision="fp16")
    assert (undecided.verdict, excused.verdict) == ("inconclusive",) * 2
    assert undecided.first_overflow and excused.first_departure
