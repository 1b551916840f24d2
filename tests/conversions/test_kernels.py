"""The builder's list of kernels, as the compiler reports it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from conversions import backends, kernels
from tests import harness
from tests.harness import normal

WEIGHTS = [normal(64, 64, dtype=np.float16, seed=seed) for seed in range(3)]
SCALARS = 8
"""A product also reads its f32 alpha and beta."""


def kernels_of(function, *arrays, shapes=None, **options):
    text = harness.as_text(function, *arrays, shapes=shapes)
    return harness.build(harness.read(text, **options)).kernels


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


def test_a_network_from_elsewhere_is_listed_too():
    backend = backends.backend("tensorrt-rtx")
    network = backend.new_network()
    x = network.add_input("x", backend.trt.float16, (8, 32))
    network.mark_output(network.add_cast(x, backend.trt.float32).get_output(0))
    assert backend.build(network, backend.builder.create_builder_config())
    (kernel,) = kernels.of_network(backend.listing, network).kernels
    assert (kernel.kind, kernel.bytes) == ("move", 8 * 32 * (2 + 4))
