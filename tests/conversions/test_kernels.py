"""The builder's list of kernels, as the compiler reports it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt_conversions.driver import kernels
from hlo2trt_conversions.network import backends
from tests import harness
from tests.harness import normal

WEIGHTS = [normal(64, 64, dtype=np.float16, seed=seed) for seed in range(3)]
SCALARS = 8
"""A product also reads its f32 alpha and beta."""


def kernels_of(function, *arrays, shapes=None, **options):
    text = harness.as_text(function, *arrays, shapes=shapes)
    return harness.build(harness.read(text, **options)).kernels


def scores(q, k, v):
    return q @ k.mT + v.sum()


def attention(q, k, v):
    return jax.nn.softmax(q @ k.mT) @ v


def test_a_product_has_its_type_bytes_arithmetic_and_line():
    def product(a, b):
        return a @ b

    (kernel,) = kernels_of(product, normal(32, 64), normal(64, 16)).kernels
    assert (kernel.kind, kernel.is_f32_product) == ("matmul", True)
    assert kernel.bytes == 4 * (32 * 64 + 64 * 16 + 32 * 16) + SCALARS
    assert kernel.flops == 2 * 32 * 64 * 16
    assert str(kernel.sources[0]).endswith(f"{__file__}:{product.__code__.co_firstlineno + 1}")


def test_three_slices_of_one_tensor_are_all_counted():
    def gated(x):
        a, b, c = (x @ weights for weights in WEIGHTS)
        return a * b + jnp.tanh(c)

    joined, rest = kernels_of(gated, normal(128, 64, dtype=np.float16)).kernels
    assert (joined.operand_type, joined.flops) == ("f16", 3 * 2 * 128 * 64 * 64)
    assert rest.bytes == 4 * 2 * 128 * 64


def test_a_tensor_that_is_read_twice_is_counted_once():
    (kernel,) = kernels_of(lambda x: x @ x, normal(64, 64)).kernels
    assert kernel.bytes == 2 * 4 * 64 * 64 + SCALARS


def test_attention_is_fused_in_half_precision_only():
    qkv = [normal(2, 4, 128, 64, seed=seed) for seed in range(3)]
    half, full = (kernels_of(attention, *qkv, precision=p) for p in ("fp16", "fp32"))
    assert (half.totals.fused_attentions, half.totals.f32_products) == (1, 0)
    assert (full.totals.fused_attentions, full.totals.f32_products) == (0, 2)


def test_a_loop_copies_its_condition_to_the_host():
    def loop(x):
        return lax.while_loop(lambda x: x.sum() < 100, lambda x: jnp.tanh(x @ WEIGHTS[0]), x)

    found = kernels_of(loop, normal(4, 64, dtype=np.float16))
    assert [k.in_loop for k in found.kernels if k.kind == "host_copy"] == [False, True]
    assert [k.in_loop for k in found.kernels if k.kind == "matmul"] == [True]
    assert "Unroll" in advice_of(found)["host_copy"].message


def test_a_network_from_elsewhere_is_listed_too():
    backend = backends.backend("tensorrt-rtx")
    network = backend.new_network()
    x = network.add_input("x", backend.trt.float16, (8, 32))
    network.mark_output(network.add_cast(x, backend.trt.float32).get_output(0))
    assert backend.build(network, backend.builder.create_builder_config())
    (kernel,) = kernels.of_network(backend.listing, network).kernels
    assert (kernel.kind, kernel.bytes) == ("move", 8 * 32 * (2 + 4))


def test_convolutions_that_become_products_keep_their_own_arithmetic():
    first, second = normal(256, 256, 3, 3), normal(1024, 256, 1, 1)

    def block(x):
        x = jax.nn.relu(lax.conv(x, first, (1, 1), "SAME"))
        return jax.nn.relu(lax.conv(x, second, (1, 1), "SAME") + 1)

    found = kernels_of(block, normal(2, 256, 14, 14), precision="fp16")
    counted = [kernel.flops for kernel in found.kernels if kernel.operand_type]
    wanted = [2 * 2 * 14 * 14 * weights.size for weights in (first, second)]
    assert counted == pytest.approx(wanted, rel=0.02)


def dense(x):
    return jnp.tanh(x @ WEIGHTS[0]) @ WEIGHTS[1]


def test_dynamic_sizes_are_counted_at_the_first_profiles_usual_shape():
    x = normal(4, 48, 64, dtype=np.float16)
    profiles = [
        {"in0": {"min": [1, 1, 64], "opt": [batch, 48, 64], "max": [16, 96, 64]}}
        for batch in (4, 16)
    ]
    static, dynamic = (
        kernels_of(dense, x),
        kernels_of(dense, x, shapes=["b, n, 64"], profiles=profiles),
    )
    assert sorted(dynamic.sizes.values()) == [4, 48]
    assert dynamic.totals.flops == static.totals.flops
    products = [[k.bytes for k in each.kernels if k.operand_type] for each in (static, dynamic)]
    assert products[1] == pytest.approx(products[0], abs=SCALARS)
    assert dynamic.totals.unsized_kernels == 0
    assert "Only the first shape profile's kernels are listed." in dynamic.caveats


def test_joined_products_are_sized_when_only_the_batch_is_dynamic():
    def self_attention(x):
        q, k, v = ((x @ w).reshape(-1, 48, 4, 16).swapaxes(1, 2) for w in WEIGHTS)
        return attention(q, k, v)

    x = normal(4, 48, 64, dtype=np.float16)
    static, dynamic = (
        [k.bytes for k in kernels_of(self_attention, x, **how).kernels if k.operand_type]
        for how in ({}, {"shapes": ["b, 48, 64"], "dims": {"b": "1:4:8"}})
    )
    assert dynamic == static


def test_a_mask_of_dynamic_length_counts_about_as_a_static_one():
    def masked(q, mask):
        return jax.nn.dot_product_attention(q, q + 1, q * 2, mask=mask)

    arrays = normal(1, 512, 2, 64, dtype=np.float16), normal(1, 1, 512, 512) > 0
    static, dynamic = (
        kernels_of(masked, *arrays, **how).totals.bytes
        for how in ({}, {"shapes": ["1, t, 2, 64", "1, 1, t, t"], "dims": {"t": "2:512:1024"}})
    )
    assert dynamic == pytest.approx(static, rel=0.1)


def test_each_engine_of_a_bundle_is_listed_and_xla_is_not():
    found = kernels_of(lambda x: dense(jnp.sin(dense(x))), WEIGHTS[2], force_fallback=["sine"])
    assert [k.segment for k in found.kernels if k.kind == "matmul"] == [0, 0, 2, 2]
    assert found.caveats == ["What runs in XLA is left out: segment 1."]


def advice_of(report):
    return {advice.code: advice for advice in report.advice}


def test_f32_attention_is_told_at_its_line_with_the_flag_that_fuses_it():
    qkv = [normal(2, 4, 128, 64, seed=seed) for seed in range(3)]
    found = kernels_of(attention, *qkv)
    (advice,) = found.advice
    assert advice.message == (
        f"Attention at test_kernels.py:{attention.__code__.co_firstlineno + 1} is not fused: "
        "the operands are f32. Build with --fp16 or --bf16."
    )
    assert [found.kernels[i].kind for i in advice.kernels] == ["matmul", "general", "matmul"]
    fused = kernels_of(attention, *qkv, precision="fp16", activations="half")
    assert not advice_of(fused).keys() & {"unfused_attention", "f32_product"}


def test_half_attention_whose_scores_are_an_output_is_told_as_not_fused():
    def with_scores(q, k, v):
        weights = jax.nn.softmax(q @ k.mT)
        return weights @ v, weights

    qkv = [normal(2, 4, 128, 64, dtype=np.float16, seed=seed) for seed in range(3)]
    advice = advice_of(kernels_of(with_scores, *qkv))["unfused_attention"]
    assert "f32" not in advice.message


def test_a_softmax_between_weights_is_not_taken_for_attention():
    first, second = normal(64, 64), normal(64, 64, seed=1)
    found = kernels_of(lambda x: jax.nn.softmax(x @ first) @ second, normal(128, 64))
    (advice,) = found.advice
    assert advice.message.startswith("2 products run in f32:")


@pytest.mark.parametrize(
    ("function", "headline"),
    [(attention, "Attention at {} is not fused"), (scores, "A product at {} runs in f32")],
    ids=["attention", "product"],
)
def test_what_stays_in_f32_is_told_with_the_plans_reason(function, headline):
    line = f"test_kernels.py:{function.__code__.co_firstlineno + 1}"
    qkv = [normal(2, 4, 128, 64, seed=seed) for seed in range(3)]
    found = kernels_of(function, *qkv, precision="fp16", keep_fp32=[line])
    assert found.advice[0].message == f"{headline.format(line)}: keep_fp32 names {line}."


def test_casts_of_inputs_and_outputs_are_told_apart():
    found = kernels_of(attention, *[normal(2, 4, 128, 64)] * 3, precision="fp16")
    assert "an f32 input or output is cast" in advice_of(found)["move"].message


def test_only_large_moves_are_told():
    large, tiny = (kernels_of(lambda x: x.T, normal(size, size)) for size in (512, 8))
    assert "transposed" in advice_of(large)["move"].message
    assert (tiny.totals.moves, tiny.advice) == (1, [])


@pytest.mark.parametrize("name", ["p['w']", ", ", "w\nName: x, LayerType: gemm, Inputs: Outputs: "])
def test_a_weights_name_cannot_pass_for_part_of_the_list(name):
    backend, weights = backends.backend("tensorrt-rtx"), normal(16, 16, 3, 3, dtype=np.float16)
    network = backend.new_network()
    x = network.add_input("x", backend.trt.float16, (1, 16, 8, 8))
    layer = network.add_convolution_nd(x, 16, (3, 3), weights)
    layer.name, layer.get_output(0).name = name, "y"
    network.mark_output(layer.get_output(0))
    assert backend.build(network, backend.builder.create_builder_config())
    (kernel,) = (k for k in kernels.of_network(backend.listing, network).kernels if k.operand_type)
    assert kernel.kind == "convolution"
    assert kernel.bytes == 2 * 16 * (8 * 8 + 6 * 6) + weights.nbytes + SCALARS
