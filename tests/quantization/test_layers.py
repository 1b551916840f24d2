"""Each mode on each kind of layer: the error of its type, and kernels that read narrow weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2trt
from hlo2trt_conversions.driver import checking, compiler, planning
from hlo2trt_conversions.network import backends
from tests.entries.bundles import bundle_in, exported, saved
from tests.harness import bf16, normal, plan_of, read, small
from tests.quantization.builds import MODES, MOST_ERROR, error_of, matrix, named, quantized

slow = pytest.mark.slow
W, X = matrix(256, 128), normal(32, 256)


def product(x):
    return x @ W


@pytest.mark.parametrize("rows", [1, pytest.param(32, marks=slow)])
@pytest.mark.parametrize("mode", MODES)
def test_a_product_moves_less_than_in_half_precision(mode, rows):
    files = [named(X)] * (mode in ("int8", "fp8", "nvfp4"))
    built = quantized(product, X[:rows], quantize=mode, files=files)
    error = error_of(built, product, normal(rows, 256, seed=1))
    assert MOST_ERROR[mode] / 4 < error < MOST_ERROR[mode]
    assert built.types == [mode.removesuffix("-weights")]
    if rows == 1:
        assert built.moved < 0.7 * 2 * W.size
    assert "expand" not in built.warnings


@pytest.mark.parametrize("rows", [1, pytest.param(8, marks=slow)])
@pytest.mark.parametrize("mode", [MODES[0], *(pytest.param(x, marks=slow) for x in MODES[1:4])])
def test_products_of_one_operand_are_not_expanded(mode, rows):
    def three(x):
        q, k, v = (x @ (matrix(256, n, seed=n) * n / 64) for n in (128, 64, 32))
        return jnp.concatenate([q[:, :64] * k, q[:, 64:], v], 1)

    files = [named(X)] * (mode in ("int8", "fp8"))
    built = quantized(three, X[:rows], quantize=mode, files=files)
    assert error_of(built, three, X[:rows]) < 1.5 * MOST_ERROR[mode]
    assert "expand" not in built.warnings


def _experts(x):
    return jnp.einsum("erk,ekn->ern", x, matrix(3, 64, 48) * np.float32([1, 4, 0.2])[:, None, None])


def _in_a_loop(x):
    return lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1] @ matrix(64, 64)), (0, x))[
        1
    ]


SPELLINGS = {
    "weights first": (lambda x: matrix(64, 48).T @ x, normal(64, 24)),
    "odd columns": (lambda x: x @ matrix(64, 33), normal(2, 12, 64)),
    "odd siblings": (
        lambda x: jnp.hstack([x @ matrix(64, 33), x @ matrix(64, 64), matrix(64, 64) @ x]),
        normal(64, 64),
    ),
    "four axes": (lambda x: x @ matrix(64, 48), normal(2, 3, 4, 64)),
    "heads": (lambda x: jnp.einsum("rk,khd->rhd", x, normal(64, 4, 16)), normal(24, 64)),
    "experts": (_experts, normal(3, 24, 64)),
    "loop": (_in_a_loop, normal(24, 64)),
    "bf16": (lambda x: x @ matrix(64, 48, dtype=bf16), normal(24, 64, dtype=bf16)),
    "unlike columns": (
        lambda x: (
            x @ (matrix(64, 48) * np.geomspace(1e-3, 30, 48, dtype="f4") * (np.arange(48) > 0))
        ),
        normal(24, 64),
    ),
}


@slow
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("mode", MODES)
def test_any_product_by_a_constant(mode, spelling):
    function, x = SPELLINGS[spelling]
    built = quantized(function, x, quantize=mode)
    assert [segment.backend for segment in built.compiled.plan.segments] == ["tensorrt"]
    assert all(built.types) != ((mode, spelling) == ("nvfp4", "experts"))
    assert error_of(built, function, x) < MOST_ERROR[mode]


@slow
@pytest.mark.parametrize("mode", MODES)
def test_rows_may_be_dynamic(mode):
    built = quantized(product, X, shapes=["n, _"], dims={"n": "1:8:32"}, quantize=mode)
    assert all(error_of(built, product, X[:rows]) < MOST_ERROR[mode] for rows in (1, 7))


@slow
@pytest.mark.parametrize("mode", MODES)
def test_xla_computes_the_same_quantized_layer(mode):
    built = quantized(product, X, quantize=mode)
    in_engine = built(X)
    forced = hlo2trt.Options(force_fallback=["stablehlo.dot_general"])
    program = built.compiled.planned.program
    planned = planning.plan(program, backends.backend("tensorrt-rtx"), forced)
    assert [segment.in_fallback for segment in planned.segments] == [True]
    (in_xla,) = checking.simulated(built.source, planned)(X)
    assert np.linalg.norm(in_xla - in_engine) < MOST_ERROR[mode] / 4 * np.linalg.norm(in_engine)


def _convolve(x, outputs, size, seed, groups=1):
    kernel = normal(outputs, x.shape[1] // groups, size, size, seed=seed)
    kernel *= np.geomspace(0.3, 3, outputs, dtype="f4")[:, None, None, None] / kernel[0].size ** 0.5
    y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", feature_group_count=groups)
    return y + normal(outputs, 1, 1, seed=seed)


def _network(image):
    x = jax.nn.relu(_convolve(image, 32, 3, 0))
    x = jax.nn.relu(_convolve(x, 32, 3, 1, groups=2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    x = jax.nn.relu(x + _convolve(jax.nn.relu(_convolve(x, 16, 1, 2)), 32, 3, 3))
    x = jnp.concatenate([jax.nn.relu(_convolve(x, 32, 1, seed)) for seed in (4, 5)], 1)
    return _convolve(x, 32, 1, 6)


@slow
@pytest.mark.parametrize("mode", ["int8", "fp8"])
def test_only_narrow_values_pass_from_the_kernel_after_one_convolution_to_the_next(mode):
    images = normal(8, 3, 16, 16)
    built = quantized(_network, images[:2], files=[named(images)], quantize=mode)
    assert built.types == [None, *[mode] * 6]
    assert built.layers[0].kept_because == "an output reads only 3 of its channels"
    assert error_of(built, _network, normal(2, 3, 16, 16, seed=1)) < 1.5 * MOST_ERROR[mode]
    kernels = built.compiled.kernels.kernels
    first = next(at for at, x in enumerate(kernels) if x.operand_type in ("i8", "f8"))
    for kernel in kernels[first:-1] if mode == "int8" else kernels[-9:-1]:  # it cannot pool fp8
        written = {x.partition("[")[0] for x in kernel.writes}
        assert written <= ({"f16"} if kernel.kind == "convolution" else {"i8", "f8"}), kernel


@slow
@pytest.mark.parametrize(("loud", "smoothing"), [(1, None), (10, 0), (1000, None), (1, 0.5)])
def test_a_residual_keeps_the_channels_that_its_branch_ignores(loud, smoothing):
    ignored = (np.arange(32) < 4)[:, None, None]
    kernel = normal(32, 32, 3, 3) / 17 * ~ignored

    def block(x):
        x = jax.nn.relu(x)
        return x + lax.conv(x, kernel, (1, 1), "SAME")

    x = normal(8, 32, 8, 8) * np.where(ignored, loud, 1).astype("f4")
    built = quantized(block, x, quantize="int8", smoothing=smoothing)
    assert built.types == ["int8"] and error_of(built, block, x) < MOST_ERROR["int8"]


@slow
def test_one_kernel_may_be_used_with_and_without_padding():
    kernel = normal(16, 16, 3, 3) / 12

    def twice(x):
        for padding in ("VALID", "SAME"):
            x = lax.conv(jax.nn.relu(x), kernel, (1, 1), padding)
        return x

    built = quantized(twice, x := normal(4, 16, 8, 8), quantize="int8")
    assert error_of(built, twice, x) < 1.5 * MOST_ERROR["int8"]
    assert [count.layers for count in built.compiled.manifest.quantized] == [1]


@slow
@pytest.mark.parametrize(("rows", "warns"), [(1, False), (2048, True)])
def test_a_build_warns_if_its_weights_save_little(rows, warns):
    weights = matrix(2048, 1024) if rows == 1 else W
    built = quantized(lambda x: x @ weights, normal(rows, len(weights)), quantize="int8-weights")
    assert ("half precision may move less" in built.warnings) == warns


def test_weights_that_a_loop_picks_get_a_warning():
    def layers(x):
        return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, matrix(300, 16, 16))[0]

    (warning,) = plan_of(layers, normal(2, 16), quantize="int8-weights").warnings
    assert "picked from a stack at run time at test_layers.py" in warning


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"keep_unquantized": ["a"]}, "keep_unquantized has no effect without quantize."),
        ({"quantize": "fp8", "smoothing": 0}, "smoothing has no effect with fp8."),
        ({"quantize": "int8", "block_size": 64}, "block_size has no effect with int8."),
        ({"quantize": "int8", "calibration_percentile": 90}, "calibration_method is percentile."),
    ],
)
def test_an_option_with_no_effect_gets_a_warning(options, warning):
    assert plan_of(product, X, **options).warnings[0].endswith(warning)


def test_weights_alone_leave_convolutions_in_half_precision():
    plan = plan_of(_network, normal(1, 3, 8, 8), quantize="int8-weights")
    assert "no convolution for int8-weights" in plan.quantization.layers[1].kept_because
    assert "Nothing was quantized" in plan.warnings[0]


@slow
@pytest.mark.parametrize("mode", MODES[:2])
def test_a_tied_table_is_stored_once(mode):
    table = normal(4097, 256) * np.geomspace(0.5, 2, 4097, dtype="f4")[:, None] / 16

    def tied(ids):
        return jnp.tanh(jnp.asarray(table)[ids]) @ table.T

    built = quantized(tied, ids := small(1, high=4097), quantize=mode)
    assert built.compiled.manifest.segments[0].bytes < 1.5 * table.size
    assert built.moved < 1.1 * table.size
    assert error_of(built, tied, ids) < 1.5 * MOST_ERROR[mode]


def _two(params, x):
    return jnp.tanh(x @ params["up"]["kernel"]) @ params["head"]["kernel"]


PARAMS = {"up": {"kernel": matrix(64, 128)}, "head": {"kernel": matrix(128, 64)}}
WEIGHTS = {f"{key}.kernel": x["kernel"] for key, x in PARAMS.items()}


@pytest.mark.parametrize(
    ("entry", "types"),
    [
        ("head*", ["int8", None]),
        ("params.up.kernel", [None, "int8"]),
        (f"test_layers.py:{_two.__code__.co_firstlineno + 1}", [None, None]),
        ("dot_general", [None, None]),
        ("ead*", ["int8", "int8"]),
    ],
)
def test_layers_are_left_out_by_name_op_or_line(entry, types, tmp_path):
    module, weights = exported(_two, PARAMS, normal(4, 64)).serialize(), tmp_path / "w"
    options = {"quantize": "int8", "keep_unquantized": [entry]}
    plan = compiler.dry_run(read(bytes(module), weights=saved(weights, WEIGHTS), **options))
    assert [x.name for x in plan.quantization.layers] == ["params.up.kernel", "params.head.kernel"]
    assert [x.weights for x in plan.quantization.layers] == types
    assert any("which is no layer" in x for x in plan.warnings) == all(types)


def test_weights_that_are_arguments_get_a_warning():
    plan = plan_of(lambda x, w: x @ w, X, W, quantize="int4-weights")
    assert "bind them with --weights" in plan.warnings[0]


@pytest.mark.parametrize(
    ("depth", "asked", "used"),
    [(256, None, 32), (256, 128, 128), (64, 64, 32), (48, 64, 16), (40, 16, None)],
)
def test_a_row_has_several_blocks(depth, asked, used):
    function, options = (lambda x: x @ matrix(depth, 32)), {"block_size": asked}
    plan = plan_of(function, normal(1, depth), quantize="int4-weights", **options)
    assert plan.quantization.layers[0].block_size == used


@pytest.mark.parametrize(
    ("weights", "options", "reason"),
    [
        (W, {"keep_fp32": ["dot_general"]}, "it is in f32"),
        (W * 1e7, {}, "it is in f32"),
        (np.where(W > 0.1, np.float32("nan"), W), {"precision": "bf16"}, "not all finite"),
    ],
)
def test_what_half_precision_cannot_hold_is_not_quantized(weights, options, reason):
    plan = plan_of(lambda x: x @ weights, X, quantize="int8-weights", **options)
    assert reason in plan.quantization.layers[0].kept_because


@slow
@pytest.mark.parametrize("mode", MODES[:3])
def test_entries_share_their_quantized_weights_and_scales(mode, tmp_path):
    modules = {
        name: exported(_two, PARAMS, normal(rows, 64)) for name, rows in (("a", 8), ("b", 1))
    }
    files = [{"a/in0": normal(64, 64)}] * (mode == "int8")
    built = bundle_in(tmp_path, modules, WEIGHTS, calibration=files, quantize=mode)
    assert [x.entry for x in built.plan.quantization.layers if x.weights] == ["a", "a", "b", "b"]
    assert built.stored_bytes < 1.1 * sum(x.size for x in WEIGHTS.values())
    with pytest.warns(match="Simulated"):
        session = hlo2trt.Session(built.path, simulate=True)
    x = normal(8, 64, seed=1)
    got, want = session.call("a", x)["out0"], _two(PARAMS, x)
    assert np.linalg.norm(got - want) < 1.5 * MOST_ERROR[mode] * np.linalg.norm(want)
    np.testing.assert_allclose(session.call("b", x[:1])["out0"], got[:1], atol=0.01)
    with pytest.raises(hlo2trt.Error, match="was quantized"):
        hlo2trt.swap_weights(built.path, {k: 2 * x for k, x in WEIGHTS.items()}, tmp_path / "s.zip")
