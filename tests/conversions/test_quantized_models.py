"""What a module has quantized itself stays quantized in real engines, or the build warns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2trt
from hlo2trt.arrays import write_npz
from hlo2trt.errors import InvalidWeightsError
from hlo2trt_conversions.network.kernels.listing import parse
from tests.conversions.quantized_spellings import (
    PLAIN,
    SPELLINGS,
    by_channel,
    fake_quantized,
    fp8,
    int4,
)
from tests.entries.bundles import bundle_in, exported, saved
from tests.harness import HALF, as_text, assert_matches_xla, build, normal, read, small

WIDTH, INNER = 128, 256
WEIGHTS = {"up": (INNER, WIDTH), "gate": (INNER, WIDTH), "down": (WIDTH, INNER)}
slow = pytest.mark.slow


def checkpoint(spelling, dtype, seed=0):
    return {
        name: spelling.stored(normal(*shape, seed=at + 8 * seed) / 16, np.dtype(dtype))
        for at, (name, shape) in enumerate(WEIGHTS.items())
    }


def flat(stored):
    return {f"{name}.{key}": x for name, own in stored.items() for key, x in own.items()}


def gated(spelling, params, x):
    """The norm matters: after one, the builder joins the two products of its result."""
    params = jax.tree.map(jnp.asarray, params)
    x = x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1) * normal(WIDTH, dtype=x.dtype)
    inner = jnp.tanh(spelling.times(x, params["gate"])) * spelling.times(x, params["up"])
    return spelling.times(inner, params["down"])


def warnings_of(plan):
    return [warning for warning in plan.warnings if warning.startswith("Quantized")]


def assert_fused(plan, kernels):
    """No kernel moves as many bytes as the smallest matrix has in half precision, but a product."""
    assert not warnings_of(plan)
    products = [kernel for kernel in kernels.kernels if "stablehlo.dot_general" in kernel.ops]
    assert any(x.startswith(("i4", "i8", "f8")) for kernel in products for x in kernel.reads)
    assert kernels.totals.bytes < 2 * sum(np.prod(shape) for shape in WEIGHTS.values())


def assert_close(got, want):
    """Overall: a rounding can move a quantized activation by a whole step."""
    got, want = (np.asarray(x).astype(float) for x in (got, want))
    assert np.linalg.norm(got - want) < 1e-2 * np.linalg.norm(want)


def built_and_fused(name, rows, dtype, shapes=None, **options):
    spelling, x = SPELLINGS[name], normal(1, rows, WIDTH, dtype=np.dtype(dtype))
    stored = checkpoint(spelling, dtype)
    text = as_text(lambda x: gated(spelling, stored, x), x, shapes=shapes)
    built = build(read(text, **options))
    assert_fused(built.plan, built.kernels)
    return built


@slow
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_fuses_with_one_row(name):
    assert built_and_fused(name, 1, "float16").kernels.totals.f32_products == 0


@slow
@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("fp8 weights", "bfloat16", {}),
        ("int8, scales after the product", "float32", HALF),
        ("int4 as packed nibbles", "float32", HALF),
        ("int4 in words, with zero points", "float32", {}),
        ("fp8 x fp8, dynamic scales", "float32", HALF),
    ],
)
def test_dynamic_rows_and_other_types_fuse(name, dtype, options):
    built_and_fused(name, 4, dtype, ["1, n, _"], dims={"n": "1:4:64"}, **options)


@slow
@pytest.mark.parametrize("name", ["int8 weights", "int4 in blocks", "int8 x int8, fixed scales"])
def test_a_table_that_a_product_reads_too_is_stored_once(name):
    spelling = SPELLINGS[name]
    stored = spelling.stored(normal(8192, WIDTH) / 16, np.float16)

    def function(tokens):
        arrays = jax.tree.map(jnp.asarray, stored)
        return spelling.times(spelling.weights(**arrays)[tokens] * 16, arrays)

    built = assert_matches_xla(function, small(1, 1, high=8192), atol=2e-2)
    bits = 4 if "int4" in name else 8
    assert not warnings_of(built.plan) and built.bytes < 8192 * WIDTH * bits / 8 + 2**19


@slow
@pytest.mark.parametrize(
    "name",
    ["int8 weights", "int8, scales after the product", "int8 x int8, dynamic scales"],
)
def test_weights_in_the_bundle_fuse_and_can_be_swapped(name, tmp_path):
    spelling, x = SPELLINGS[name], normal(1, 1, WIDTH, dtype=np.float16)
    first, second = (checkpoint(spelling, "float16", seed) for seed in (0, 1))
    second["down"]["s"][:2] *= np.array([[-1], [0]], np.float16)
    module = exported(lambda params, x: gated(spelling, params, x), first, x)
    built = bundle_in(tmp_path, module, flat(first))
    assert_fused(built.plan, built.kernels())
    assert built.stored_bytes < 1.05 * sum(x.nbytes for x in flat(first).values())
    other = hlo2trt.swap_weights(
        built.path, saved(tmp_path / "2", flat(second)), tmp_path / "b.zip"
    )
    with pytest.warns(UserWarning):
        (got,) = hlo2trt.load(other.path, simulate=True)(x)
    assert_close(got, gated(spelling, second, jnp.asarray(x)))


@slow
def test_scales_in_the_bundle_keep_the_sums_of_codes_within_fp16(tmp_path):
    spelling, x = SPELLINGS["int8, scales after the product"], normal(2, WIDTH) * 1000
    stored = checkpoint(spelling, "float32")["up"]
    module = exported(lambda params, x: spelling.times(x, params), stored, x)
    with pytest.warns(UserWarning):
        (got,) = hlo2trt.load(bundle_in(tmp_path, module, stored, **HALF).path, simulate=True)(x)
    assert_close(got, spelling.times(x, stored))


@slow
def test_constants_that_two_entries_share_fuse_and_are_stored_once(tmp_path):
    spelling = SPELLINGS["fp8 weights"]
    stored, xs = checkpoint(spelling, "float32"), [normal(1, n, WIDTH) for n in (1, 4)]
    modules = {f"of{len(x[0])}": exported(lambda x: gated(spelling, stored, x), x) for x in xs}
    built = bundle_in(tmp_path, modules)
    with pytest.warns(UserWarning):
        session = hlo2trt.Session(built.path, simulate=True)
    for entry, x in zip(modules, xs):
        assert_fused(built.plan, built.kernels(entry))
        assert_close(session.call(entry, in0=x)["out0"], gated(spelling, stored, jnp.asarray(x)))
    assert 1 <= built.stored_bytes / (3 * WIDTH * INNER) < 1.05


@slow
def test_the_scales_of_packed_weights_are_built_in_with_them(tmp_path):
    spelling, x = SPELLINGS["int4 as packed nibbles"], normal(1, 1, WIDTH, dtype=np.float16)
    params = checkpoint(spelling, "float16") | {"bias": {"b": normal(WIDTH, dtype=np.float16)}}
    module = exported(lambda params, x: gated(spelling, params, x) + params["bias"]["b"], params, x)
    built = bundle_in(tmp_path, module, flat(params), simulatable=False, weight_storage="bundle")
    assert_fused(built.plan, built.kernels())
    changed = saved(tmp_path / "2", flat(params) | {"up.s": params["up"]["s"] * 2})
    with pytest.raises(InvalidWeightsError, match=r"up\.s are built into the engines"):
        hlo2trt.swap_weights(built.path, changed, tmp_path / "b.zip")


@slow
def test_a_float_table_that_constants_index_is_neither_built_in_nor_warned_of(tmp_path):
    places, x, table = small(128, 64, high=300), normal(4, 128), normal(300)
    module = exported(lambda table, x: x @ table[places], table, x)
    built = bundle_in(tmp_path, module, {"table": table})
    assert not built.manifest.weights.sources[0].sha256 and not warnings_of(built.plan)


@pytest.mark.parametrize(("storage", "file"), [(int4, "npz"), (fp8, "npz"), (fp8, "safetensors")])
def test_narrow_weights_load_from_files(storage, file, tmp_path):
    q, x = small(8, 4, low=-8, high=8).astype(storage), normal(2, 8)
    (write_npz if file == "npz" else saved)(path := tmp_path / "weights", {"arg0": q})
    built = build(read(as_text(lambda q, x: x @ q.astype(x.dtype), q, x), weights=path))
    np.testing.assert_allclose(built.model(x)[0], x @ q.astype(x.dtype), 1e-5, 1e-5)


def convolve(x, kernel, **named):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", **named)


KERNEL = small(32, 32, 3, 3, dtype=np.int8, low=-127, high=128)
STEPS = abs(normal(32, 1, 1, 1)) / 4000 + 1e-4


@slow
@pytest.mark.parametrize(("zero", "storage"), [(0, np.int8), (-128, np.int8), (100, np.uint8)])
def test_convolutions_with_bias_and_residual_multiply_as_int8(zero, storage):
    def function(x):
        x = fake_quantized(x, 2**-5, zero, storage)
        return jax.nn.relu(convolve(x, by_channel(jnp.asarray(KERNEL), STEPS)) + STEPS[:, 0] + x)

    built = assert_matches_xla(function, normal(1, 32, 8, 8))
    assert [x.operand_type for x in built.kernels.kernels if x.operand_type] == ["i8"]
    assert not warnings_of(built.plan)


@slow
def test_a_convolution_of_floats_warns_and_says_to_quantize_its_input():
    def function(x):
        return convolve(x, by_channel(jnp.asarray(KERNEL), STEPS))

    (warning,) = warnings_of(assert_matches_xla(function, normal(1, 32, 8, 8)).plan)
    assert "expanded on every call" in warning and "Quantize both to int8" in warning


@slow
def test_weights_that_a_kernel_expands_are_warned_of_and_advised_on():
    spelling = SPELLINGS["int8 in blocks"]
    stored, x = checkpoint(spelling, "float16"), normal(1, 32, WIDTH, dtype=np.float16)
    built = build(read(as_text(lambda x: gated(spelling, stored, x), x)))
    (warning,) = warnings_of(built.plan)
    assert "quantized_spellings.py" in warning and "expanded on every call" in warning
    (advice,) = (each for each in built.kernels.advice if each.message == warning)
    assert advice.code == "move" and "--quantize" in warning
    assert any(built.kernels.kernels[at].kind != "matmul" for at in advice.kernels)


@slow
def test_weights_that_the_engine_holds_expanded_are_warned_of():
    q = normal(WIDTH, INNER).astype(jnp.float8_e5m2)
    built = assert_matches_xla(lambda x: x @ jnp.asarray(q).astype(x.dtype), normal(4, WIDTH))
    (warning,) = warnings_of(built.plan)
    assert "are stored expanded" in warning


@slow
def test_blocks_in_the_bundle_are_told_to_go_in_the_engine(tmp_path):
    spelling, x = SPELLINGS["int4 held in int8"], normal(1, 4, WIDTH, dtype=np.float16)
    stored = checkpoint(spelling, "float16")
    module = exported(lambda params, x: gated(spelling, params, x), stored, x)
    (warning,) = warnings_of(bundle_in(tmp_path, module, flat(stored)).plan)
    assert "--weight-storage engine" in warning


@slow
def test_plain_weights_get_no_warning():
    stored, x = checkpoint(PLAIN, "float16"), normal(1, 1, WIDTH, dtype=np.float16)
    assert not build(read(as_text(lambda x: gated(PLAIN, stored, x), x))).plan.warnings


@slow
def test_wide_integers_that_stay_integers_get_no_warning():
    numbers = small(80, 80, high=9999)
    built = assert_matches_xla(lambda x: (jnp.asarray(numbers)[x[0]], x @ numbers), small(2, 80))
    assert not warnings_of(built.plan)


class NoLayers:
    num_layers = 0


def launch(name, kind, inputs, constants):
    def buffers(text):
        pairs = (each.split("[") for each in text.split())
        return ", ".join(f"{{ Name: x, Dimensions: [{n}, Format/Datatype: {t} }}" for t, n in pairs)

    line = (
        f"Name: {name}, LayerType: {kind}, Inputs: [{buffers(inputs)}], Constants: "
        f"[{buffers(constants)}], Outputs: [{buffers('Half[8,64]')}], TacticName: t, Metadata: 0"
    )
    return parse(line, NoLayers)[0]


@pytest.mark.parametrize(
    ("name", "inputs", "constants", "wanted"),
    [
        ("gemm", "Int8[8,32] Half[1,64]", "Int8[32,64] Float[1]", "i8"),
        ("gemm", "FP8[8,32]", "FP8[32,64] Half[1,64]", "f8"),
        ("gemm", "FP4E2M1[8,32] FP8[8,2]", "FP4E2M1[32,64] FP8[2,64] Float[1]", "f4"),
        ("__myl_CastMulCastFc_0", "Float[8,32]", "Int8[32,64] BFloat16[1,64]", "f32"),
        ("__myl_CastMulCastFc_0", "Float[1,64] Half[-1,32] Int8[32,64]", "", "f16"),
        ("__myl_CastMulCastFc_0", "Half[8,32]", "FP4E2M1[32,64] FP8[2,64]", "f16"),
    ],
)
def test_a_product_has_the_type_of_its_factors(name, inputs, constants, wanted):
    kind = "gemm" if name == "gemm" else "runtime_fusion"
    assert launch(name, kind, inputs, constants).operand_type == wanted


def test_fp4_takes_four_bits_and_its_scales_eight():
    found = launch("gemm", "gemm", "FP4E2M1[8,32] FP8UE8M0[8,1]", "")
    assert [(x.type, x.bits) for x in found.inputs] == [("f4", 4), ("e8m0", 8)]
