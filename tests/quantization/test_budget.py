"""The accuracy budget, and the check of a quantized build."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlo2trt.errors import CheckFailedError
from tests.harness import normal
from tests.quantization.builds import error_of, matrix, named, quantized

pytestmark = pytest.mark.slow
X, SHARES = normal(16, 64), [0.02, 1, 0.005, 0.3]


def branches(x):
    """Each layer's error counts as much as its share."""
    return sum(share * jnp.tanh(x @ matrix(64, 64, seed=k)) for k, share in enumerate(SHARES))


SAMPLE = named(X) | {"out0": np.asarray(jax.jit(branches)(X))}


def within(limit, sample=SAMPLE, **options):
    options = {"quantize": "int4-weights", "samples": [sample]} | options
    return quantized(branches, X, thresholds={"*": {"max_relative_error": limit}}, **options)


@pytest.mark.parametrize(("limit", "kept"), [(0.05, [1]), (0.01, [1, 3])])
def test_the_fewest_of_the_worst_layers_stay_half(limit, kept):
    built = within(limit)
    assert [at for at, x in enumerate(built.layers) if x.kept_for_accuracy] == kept
    assert [at for at, x in enumerate(built.layers) if not x.weights] == kept
    assert [*np.argsort([x.added_error for x in built.layers])] == [*np.argsort(SHARES)]
    assert built.compiled.checks[0].verdict == "passed"
    assert error_of(built, branches, X) < limit


def test_the_reference_may_be_xla_and_the_mode_calibrated():
    built = within(0.005, named(X), quantize="int8")
    assert built.types == ["int8", None, "int8", "int8"]


def test_a_budget_that_holds_costs_no_ranking():
    assert [(x.weights, x.added_error) for x in within(0.2).layers] == [("int4", None)] * 4


def test_a_budget_that_cannot_hold_fails_the_build():
    with pytest.raises(CheckFailedError, match=r"cannot hold, even with no layer quantized.*1e-06"):
        within(1e-6)


def test_thresholds_may_only_judge():
    with pytest.raises(CheckFailedError, match=r"^Sample 0: The relative error"):
        within(0.05, meet_thresholds=False)


def test_with_no_threshold_a_check_gives_figures_and_no_pass():
    (check,) = quantized(branches, X, quantize="int4-weights", samples=[SAMPLE]).compiled.checks
    assert check.verdict == "inconclusive" and "Give a threshold" in check.detail
    assert 0.05 < check.outputs[0].relative_error < 0.1


def test_a_wrong_sample_is_not_excused_by_quantization():
    sample = SAMPLE | {"out0": SAMPLE["out0"] * 1.1}
    with pytest.raises(CheckFailedError, match="is not what the module gives"):
        quantized(branches, X, quantize="int4-weights", samples=[sample])


def test_calibration_on_other_data_fails_the_check():
    with pytest.raises(CheckFailedError, match=r"with no threshold, the limit is 0\.5"):
        quantized(branches, X, quantize="int8", files=[named(X / 100)], samples=[SAMPLE])
