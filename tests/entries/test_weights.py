"""Weights outside the engines: stored once, folded as the build folds them, and swapped."""

import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load

import hlo2trt
from hlo2trt.errors import InvalidBundleError, InvalidWeightsError
from tests.entries.bundles import exported, saved
from tests.harness import HALF, assert_same, i32, normal

pytestmark = pytest.mark.filterwarnings("ignore:Simulated")

X = normal(1, 128)


def weights(seed, **shapes):
    return {
        key: normal(*shape, seed=10 * seed + at) / 8
        for at, (key, shape) in enumerate(shapes.items())
    }


def swapped(built, given, tmp_path):
    path = saved(tmp_path / "other.safetensors", given)
    return hlo2trt.swap_weights(built.path, path, tmp_path / "swapped.zip")


def run(bundle, *arrays, entry=None):
    return hlo2trt.load(bundle, simulate=True, entry=entry)(*arrays)


SQUARE = (128, 128)
FOLDED = {
    "three products as one": (
        lambda p, x: (x @ p["q"]) * (x @ p["k"].T) + (x @ p["v"]).sum(),
        {"q": SQUARE, "k": SQUARE, "v": (128, 64)},
        1,
    ),
    "tied": (lambda p, x: (p["table"][x.argmax(1)] + x) @ p["table"].T, {"table": (200, 128)}, 1),
    "heads first": (lambda p, x: jnp.einsum("bd,hdk->bhk", x, p["w"]), {"w": (4, 128, 32)}, 1),
    "a batch norm": (
        lambda p, x: x * (p["scale"] * jax.lax.rsqrt(p["var"] * p["var"] + 1e-3)) + (1 + p["bias"]),
        {"scale": (128,), "var": (128,), "bias": (128,)},
        2,
    ),
    "stacked layers": (lambda p, x: jnp.tanh(x @ p["w"][0]) @ p["w"][1], {"w": (2, *SQUARE)}, 2),
    "overlapping parts": (lambda p, x: (x @ p["w"][:128]) @ p["w"][64:], {"w": (192, 128)}, 1),
    "a loop": (
        lambda p, x: jax.lax.scan(lambda h, w: (jnp.tanh(h @ w / 4 + p["b"]), None), x, p["w"])[0],
        {"w": (300, *SQUARE), "b": (128,)},
        2,
    ),
    "a convolution": (
        lambda p, x: jax.lax.conv(x.reshape(1, 2, 8, 8), p["kernel"], (1, 1), "SAME") + p["bias"],
        {"kernel": (4, 2, 3, 3), "bias": (4, 1, 1)},
        2,
    ),
    "a segment in XLA": (
        lambda p, x: abs(jnp.fft.fft(x @ p["w"] + p["b"])) * p["b"],
        {"w": SQUARE, "b": (128,)},
        2,
    ),
    "a result": (lambda p, x: p["w"].T, {"w": (3, 5)}, 1),
}


@pytest.mark.parametrize("name", FOLDED)
def test_a_swap_gives_the_results_of_the_other_weights(build, tmp_path, name):
    function, shapes, tensors = FOLDED[name]
    first, second = weights(0, **shapes), weights(1, **shapes)
    forced = {"force_fallback": ["fft"]} if "XLA" in name else {}
    built = build(exported(function, first, X), first, **forced)
    assert len(built.manifest.weights.tensors) == tensors
    assert built.stored_bytes <= sum(array.nbytes for array in first.values())
    assert_same(run(built.path, X), [function(first, X)], 1e-4)
    assert_same(run(swapped(built, second, tmp_path), X), [function(second, X)], 1e-4)


def test_the_parts_of_a_complex_weight_can_be_swapped(build, tmp_path):
    def function(p, x):
        return abs(jnp.fft.fft(x * jax.lax.complex(p["a"], p["b"])))

    first, second = (weights(seed, a=(128,), b=(128,)) for seed in range(2))
    built = build(exported(function, first, X), first)
    assert_same(run(swapped(built, second, tmp_path), X), [function(second, X)], 1e-4)


def test_no_rewrite_leans_on_the_values_that_it_was_built_with(build, tmp_path):
    def function(p, x):
        return (x * p["one"] + p["zero"]) @ p["a"] + x @ p["b"]

    shapes = {"one": (), "zero": (128,), "a": SQUARE, "b": SQUARE}
    trivial = {"one": np.float32(1), "zero": np.zeros(128, "f"), "a": np.eye(128, dtype="f")}
    built = build(
        exported(function, other := weights(1, **shapes), X), other | trivial | {"b": trivial["a"]}
    )
    assert_same(run(swapped(built, other, tmp_path), X), [function(other, X)], 1e-4)


def test_a_swap_writes_what_a_build_would(build, tmp_path):
    function, shapes, _ = FOLDED["three products as one"]
    first, second = weights(0, **shapes), weights(1, **shapes)
    module = exported(function, first, X)
    bundle = swapped(build(module, first, **HALF), second, tmp_path)
    bundle.verify()
    assert bundle.manifest.weights == build(module, second, **HALF).manifest.weights
    with zipfile.ZipFile(bundle.path) as archive:
        (stored,) = load(archive.read("weights.safetensors")).values()
    assert (stored.dtype, stored.shape) == (np.float16, (320, 128))


def test_a_tied_table_is_rounded_and_stored_once(build):
    function, shapes, _ = FOLDED["tied"]
    built = build(exported(function, given := weights(0, **shapes), X), given, precision="bf16")
    assert built.stored_bytes == given["table"].nbytes // 2


@pytest.mark.parametrize("rows", [(1,), (3,), (3, 1), (2, 5)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_no_kernel_copies_a_weight(build, rows, is_transposed):
    def function(p, ids):
        w = p["w"].T if is_transposed else p["w"]
        return jnp.tanh(p["table"][ids] @ w) @ p["table"].T

    given = weights(0, table=(2048, 1024), w=(1024, 1024))
    built = build(exported(function, given, np.zeros(rows, np.int32)), given, precision="bf16")
    assert built.kernels().totals.bytes < 1.05 * built.stored_bytes


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_table_of_an_odd_length_is_padded_once(build, tmp_path, is_constant):
    def function(p, ids):
        return jnp.tanh(p["table"][ids]) @ p["table"].T

    first, second, ids = weights(0, table=(2049, 256)), weights(1, table=(2049, 256)), i32([2048])
    if is_constant:
        built = build(exported(lambda ids: function(jax.tree.map(jnp.asarray, first), ids), ids))
    else:
        built = build(exported(function, first, ids), first)
        assert_same(run(swapped(built, second, tmp_path), ids), [function(second, ids)], 1e-4)
    assert built.stored_bytes == 2056 * 256 * 4
    assert built.kernels().totals.bytes < 1.05 * built.stored_bytes
    assert_same(run(built.path, ids), [function(first, ids)], 1e-4)


def test_products_stay_apart_if_another_entry_needs_only_some(build):
    function, shapes, _ = FOLDED["three products as one"]
    given = weights(0, **shapes)
    modules = {
        "all": exported(function, given, X),
        "one": exported(lambda p, x: x @ p["q"].T, given, X),
    }
    built = build(modules, given)
    assert built.stored_bytes == sum(array.nbytes for array in given.values())
    assert_same(run(built.path, X, entry="all"), [function(given, X)], 1e-4)
    assert_same(run(built.path, X, entry="one"), [X @ given["q"].T], 1e-4)


@pytest.mark.parametrize("simulatable", [False, True])
def test_constants_that_modules_have_in_common_are_stored_once(build, simulatable):
    shared, own = normal(512, 512), normal(512, 64)
    x = normal(2, 512)
    modules = {
        "a": exported(lambda x: jnp.tanh(x @ shared), x),
        "b": exported(lambda x: jnp.tanh(x @ shared) @ own, x),
    }
    built = build(modules, simulatable=simulatable)
    assert built.stored_bytes == shared.nbytes + own.nbytes * simulatable
    assert sum(each.bytes for each in built.manifest.files) < 1.8 * shared.nbytes
    if simulatable:
        assert_same(run(built.path, x, entry="b"), [np.tanh(x @ shared) @ own], 1e-3)


def test_the_profiles_of_one_engine_share_its_matrices(build):
    w = normal(1024, 1024)
    module = exported(lambda x: x @ w, normal(1, 1024), shapes=("n, _",))
    entries = {"many": {"dims": {"n": "1:64"}}, "one": {"dims": {"n": 1}}}
    built = build(module, entries=entries, simulatable=False)
    assert (len(built.manifest.segments), built.stored_bytes) == (1, w.nbytes)
    assert built.manifest.segments[0].bytes < w.nbytes / 4


def test_weights_stay_in_the_engines_if_asked(build):
    function, shapes, _ = FOLDED["tied"]
    module = exported(function, given := weights(0, **shapes), X)
    built = build({"a": module, "b": module}, given, simulatable=False, weight_storage="engine")
    assert built.manifest.weights is None
    with pytest.raises(InvalidBundleError, match="--weight-storage bundle"):
        hlo2trt.swap_weights(built.path, b"", built.path / "never.zip")


FIRST = weights(0, w=SQUARE, b=(128,)) | {"order": i32(np.arange(128)[::-1])}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"w": None}, "lack w"),
        ({"other": X}, "other names no weight"),
        ({"params.w": FIRST["w"]}, "or one twice"),
        ({"w": X}, r"is float32\[1, 128\], but params\['w'\] is float32\[128, 128\]"),
        ({"w": FIRST["w"] * 1e6}, "w is outside the range of float16"),
        ({"order": i32(np.arange(128))}, "built into the engines"),
    ],
)
def test_a_swap_that_would_be_wrong_is_refused_and_leaves_the_output(
    build, tmp_path, change, complaint
):
    def function(params, x):
        return (x @ params["w"] + params["b"])[:, params["order"]]

    built = build(exported(function, FIRST, X), FIRST, precision="fp16")
    (tmp_path / "swapped.zip").write_bytes(b"before")
    with pytest.raises(InvalidWeightsError, match=complaint):
        swapped(built, {key: x for key, x in (FIRST | change).items() if x is not None}, tmp_path)
    assert (tmp_path / "swapped.zip").read_bytes() == b"before"


@pytest.mark.parametrize(
    ("function", "stays_f32"),
    [
        (lambda p, x: x @ (p["w"][0] * 1e6), True),
        (lambda p, x: (x @ p["w"][0]) @ p["w"][1] * 1e7, True),
        (lambda p, x: (x @ p["w"][0])[0] + p["w"][1, 0].astype(np.float16), False),
    ],
    ids=["folded", "one of a stack", "the module's own cast"],
)
def test_what_f16_cannot_hold_is_treated_as_a_constant_would_be(build, function, stays_f32):
    given = {"w": weights(0, w=(2, *SQUARE))["w"] * np.float32([1, 1e-7]).reshape(2, 1, 1)}
    built = build(exported(function, given, X), given, precision="fp16")
    assert ("outside the range of f16" in built.notes) == stays_f32
    wanted = function(given, X)
    assert_same(run(built.path, X), [wanted], 0, atol=5e-3 * abs(wanted).max())


def test_a_swap_tests_the_range_of_each_part_of_a_stack(build, tmp_path):
    function, shapes, _ = FOLDED["stacked layers"]
    built = build(exported(function, given := weights(0, **shapes), X), given, precision="fp16")
    with pytest.raises(InvalidWeightsError, match="outside the range"):
        swapped(built, {"w": given["w"] * np.float32([1, 1e-7]).reshape(2, 1, 1)}, tmp_path)


def test_a_key_finds_the_nearest_argument_though_it_is_donated_or_unused(build):
    def function(params, aux):
        return params["w"] + aux["mu"]["w"] * aux["mu"]["b"]

    module = exported(function, {"b": X, "w": X}, {"mu": {"b": X, "w": X}}, donate="params")
    built = build(module, {"w": X, "b": X}, names="module")
    assert [spec.name for spec in built.manifest.inputs] == ["aux.mu.b", "aux.mu.w"]


def test_a_key_that_takes_another_entrys_input_gets_a_warning(build):
    modules = {
        "a": exported(lambda p, x: p["scale"] * x, {"scale": X}, X),
        "b": exported(lambda x, scale: x / scale, X, X),
    }
    assert "bound to p['scale'] and to scale" in build(modules, {"scale": X}).plan.warnings[0]
