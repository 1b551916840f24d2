"""Calibration files, what follows from them, and saved scales."""

import json
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.arrays import open_npz
from hlo2trt.errors import InvalidInputError, InvalidOptionsError
from hlo2trt.quantization import Scales
from tests.harness import normal
from tests.quantization.builds import MOST_ERROR, error_of, matrix, named, quantized

slow = pytest.mark.slow
W, X, MANY = matrix(64, 64), normal(4, 64), normal(256, 64)


def product(x):
    return x @ W


def int8(*files, function=product, **options):
    return quantized(function, X, files=files, **{"quantize": "int8"} | options)


def only_input(built):
    (found,) = Scales.model_validate_json(built.scales).inputs.values()
    return found


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "Cannot read this as an .npz"),
        (b"in0,1,2", "Cannot read this as an .npz"),
        ({}, "It holds no arrays"),
        ({"in0": X[:0]}, "in0 is empty"),
        ({"in0": X[None][:0]}, "in0 is empty"),
        ({"in0": X[:, :63]}, r"in0 has shape \[4, 63\]"),
        ({"in0": X[:3]}, r"in0 has shape \[3, 64\]"),
        ({"in0": MANY[:6]}, r"\[6, 64\], which is no whole number of \[4, 64\]"),
        ({"in0": X[0, 0]}, r"in0 has shape \[\]"),
        ({"in0": np.float64(X)}, "in0 must be float32, not float64"),
        ({"arr_0": X}, "arr_0 is no input. The inputs are: in0"),
        ({"out0": X}, "It holds no inputs. They are: in0"),
        ({"in0": np.vstack([MANY, X * np.nan])}, "in0 holds NaN"),
        ({"in0": X * np.inf}, "The input of product#0 is not finite"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(content, message):
    with pytest.raises(InvalidInputError, match=f"(?s)Calibration file 1.npz: .*{message}"):
        int8(named(X), content, precision="bf16")


def test_zeros_calibrate_nothing():
    with pytest.raises(InvalidInputError, match="nothing but zeros"):
        int8(named(X * 0))


def test_arrays_of_a_file_are_for_the_same_calls():
    with pytest.raises(InvalidInputError, match="in0 for 64, in1 for 2"):
        quantized(lambda a, b: (a + b) @ W, X, X, files=[named(MANY, MANY[:8])], quantize="int8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "fp8", "files": []}, "needs their ranges"),
        ({"quantize": "int4-weights", "files": [named(X)]}, "int4-weights needs no data"),
        ({"files": [named(X)]}, "are for --quantize int8"),
        ({"quantize": "int8", "files": [named(X)], "scales": b"{}"}, "not both"),
    ],
)
def test_data_must_suit_the_mode(options, message):
    with pytest.raises(InvalidOptionsError, match=message):
        quantized(product, X, **options)


@slow
def test_calls_may_be_in_files_stacked_or_joined():
    told, calls = [], MANY[:16].reshape(4, 4, 64)
    hooks = {"on_progress": lambda *now: told.append(now)}
    apart = int8(*({"in0": x, "out0": x} for x in calls), hooks=hooks)
    assert told == [(done, 4) for done in range(5)]
    assert apart.compiled.plan.quantization.calibration_calls == 4
    for joined in (calls, MANY[:16], np.asfortranarray(calls)):
        assert int8(named(joined)).scales == apart.scales


def test_a_file_is_read_a_call_at_a_time(tmp_path):
    np.savez_compressed(path := tmp_path / "data.npz", in0=np.ones((64, 2**16), "f4"))
    tracemalloc.start()
    with open_npz(path) as arrays:
        total = sum(rows.sum(dtype="f8") for rows in arrays["in0"].rows(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 2**22 and peak < 2**22


@slow
def test_each_method_gives_its_range():
    def range_of(**options):
        return only_input(int8(named(MANY), smoothing=0, **options)).range

    sizes = np.abs(MANY)
    assert range_of(calibration_method="max") == pytest.approx(sizes.max(), 1e-3)
    found = range_of(calibration_method="percentile", calibration_percentile=90)
    assert found == pytest.approx(np.percentile(sizes, 90), 0.07)
    assert range_of() == pytest.approx(3.92, 0.15)  # the best for normal numbers in 8 bits


@slow
def test_smoothing_tames_outlier_channels():
    loud = np.where(np.arange(64) % 32, 1, 100).astype("f4")

    def function(x):
        return x @ (W / loud[:, None])

    smooth, rough = (int8(named(MANY * loud), function=function, smoothing=x) for x in (None, 0))
    assert [x.layers[0].smoothed for x in (smooth, rough)] == [True, False]
    assert error_of(smooth, function, X * loud) < 0.015 < 0.1 < error_of(rough, function, X * loud)


@slow
def test_an_input_that_is_never_negative_gets_all_the_steps():
    def function(x):
        return jax.nn.relu(x) @ np.eye(64, dtype="f4")

    built = int8(named(MANY), function=function, smoothing=0, calibration_method="max")
    assert only_input(built).lowest == 0
    assert np.abs(built(X) - np.maximum(X, 0)).max() < 0.7 * MANY.max() / 255


@slow
def test_a_bias_makes_up_for_the_weights_mean_error():
    built = int8(named(MANY / 10 + 20), calibration_method="max", smoothing=0)
    got = np.concatenate([built(x / 10 + 20) for x in np.split(MANY[:64], 16)])
    assert np.abs((got - product(MANY[:64] / 10 + 20)).mean(0)).mean() < 0.02  # it would be 0.1


@slow
@pytest.mark.parametrize(("precision", "depth"), [("fp16", 4096), ("bf16", 256)])
def test_no_shift_whose_share_would_swamp_the_result(precision, depth):
    """As in a classifier, whose inputs are mostly 0 and whose weights are mostly of one sign."""
    sparse = np.maximum(normal(64, depth) - 2.5, 0)

    def function(x):
        return x @ (matrix(depth, 32) - depth**-0.5)

    built = quantized(
        function, sparse[:4], files=[named(sparse)], quantize="int8", precision=precision
    )
    assert only_input(built).lowest is None
    assert error_of(built, function, sparse[:4]) < MOST_ERROR["int8"]


@slow
def test_a_bias_makes_up_for_the_mean_error_of_an_fp8_kernel():
    images, kernel = normal(2, 64, 8, 8) * 4 + 20, W.reshape(64, 64, 1, 1)

    def function(x):
        return lax.conv(x, kernel, (1, 1), "VALID")

    built = quantized(function, images, quantize="fp8")
    errors = (built(images) - function(images)).mean((0, 2, 3))
    assert np.abs(errors).mean() < 0.1  # it would be 0.4


@slow
def test_a_layer_that_calibration_never_reaches_stays_half():
    def function(x):
        return lax.cond(x[0, 0] > 99, lambda: x @ W.T, lambda: x @ W)

    built = int8(named(X), function=function)
    assert built.types == ["int8", None] and "reached" in built.layers[1].kept_because


@slow
def test_saved_scales_give_the_same_engine():
    first = int8(named(MANY))
    for saved in (first.scales, b"\xef\xbb\xbf" + first.scales.replace(b",", b",\r\n")):
        again = int8(scales=saved)
        assert again.compiled.manifest.segments == first.compiled.manifest.segments
        assert again.scales == first.scales and not again.warnings
    assert "other weights" in int8(scales=first.scales, function=lambda x: x @ W.T).warnings


@slow
def test_saved_scales_serve_a_build_that_leaves_out_the_first_reader():
    def function(x):
        return (x @ W) * (x @ W.T)

    first = int8(named(MANY), function=function)
    again = int8(scales=first.scales, function=function, keep_unquantized=["product#0"])
    assert again.types == [None, "int8"] and not again.warnings


@slow
def test_a_manifest_tells_calibrations_apart():
    a, b = (int8(named(x)).compiled.manifest.digests for x in (X, 5 * X))
    assert a.weights == b.weights and a.scales != b.scales


@slow
@pytest.mark.parametrize(
    ("mode", "size", "kept"), [("int8", 1e-2, False), ("int8", 1e-4, True), ("fp8", 1e-4, False)]
)
def test_an_input_too_small_for_its_scale_stays_half(mode, size, kept):
    built = int8(named(MANY * size), quantize=mode)
    assert ("too small" in (built.layers[0].kept_because or "")) == kept
    assert error_of(built, product, X * np.float32(size)) < MOST_ERROR[mode]


@slow
@pytest.mark.parametrize("is_given", [False, True])
def test_state_that_no_file_gives_gets_a_warning(is_given):
    def function(x, total):
        return (total + x) @ W, total + x

    files = [named(X, X) if is_given else named(X)]
    built = quantized(function, X, X, files=files, quantize="int8", state={"in1": "out1"})
    assert ("No calibration file gives in1" in built.warnings) != is_given


def test_a_threshold_needs_samples():
    with pytest.raises(InvalidOptionsError, match="thresholds need samples"):
        int8(named(X), thresholds={"*": {"min_cosine": 0.999}})


@pytest.mark.parametrize(("mode", "field"), [("nvfp4", "means"), ("fp8", "smoothing")])
def test_scales_have_only_what_their_type_takes(mode, field):
    with pytest.raises(InvalidInputError, match=f"The scales have {field}, which"):
        int8(scales=_scales(mode, **{field: [1] * 64}), quantize=mode)


def _scales(mode="int8", name="product#0", **fields):
    inputs = {name: {"weights": "", "range": 4} | fields}
    return json.dumps({"mode": mode, "inputs": inputs}).encode()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"\n", "not what --save-scales writes"),
        (b"PK\xff", "not what --save-scales writes"),
        (_scales(range=0), "range"),
        (_scales(range=float("nan")), "range"),
        (_scales(smoothing=[1, 2]), "give product#0 2 channels, and it has 64"),
        (_scales(means=[1e300] * 64), "means"),
        (_scales(mode="fp8"), "for fp8, not int8"),
        (_scales(name="other"), "nothing for the input of product#0"),
    ],
)
def test_wrong_scales_are_refused(saved, message):
    with pytest.raises(InvalidInputError, match=message):
        int8(scales=saved)


@slow
def test_calibration_shows_what_overflows_f16():
    def function(x):
        return jnp.tanh((x @ W) @ (W * 1e3) * 1e2 * 1e-5)

    built = int8(named(MANY), function=function)
    assert error_of(built, function, X) < 0.03
    with pytest.raises(InvalidOptionsError, match="f16 ends at 65504"):
        int8(scales=built.scales, function=function)
