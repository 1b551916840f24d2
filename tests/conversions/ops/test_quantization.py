import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests.harness import assert_matches_xla, build, f32, normal, read, small

STORAGE = {"int8": (jnp.int8, 127), "int4": (jnp.int4, 7), "fp8": (jnp.float8_e4m3fn, 448)}


def quantize(x, scale, storage="int8"):
    dtype, most = STORAGE[storage]
    if storage == "fp8":
        return jnp.clip(x / scale, -most, most).astype(dtype)
    return jnp.clip(jnp.round(x / scale), -most - 1, most).astype(dtype)


def composite(name, function, x, scale, axis=-1):
    def body(x, **_):
        return function(x)

    return lax.composite(body, f"tensorrt.{name}")(x, scale=scale, axis=np.int32(axis))


@pytest.mark.parametrize("storage", ["int8", "fp8"])
@pytest.mark.parametrize("scale", [f32(0.013), f32([0.01, 0.5, 0.002])])
def test_decomposed_pairs_become_layers(storage, scale):
    built = assert_matches_xla(
        lambda x: quantize(x, scale, storage).astype("float32") * scale, normal(4, 3)
    )
    assert (built.layers["QUANTIZE"], built.layers["DEQUANTIZE"]) == (1, 1)


def test_a_narrower_clamp_or_no_rounding_is_not_a_quantize_layer():
    def function(x):
        narrow = jnp.clip(jnp.round(x / 0.01), -127, 127).astype(jnp.int8)
        return narrow, jnp.clip(x / 0.01, -128, 127).astype(jnp.int8)

    assert "QUANTIZE" not in assert_matches_xla(function, normal(50) * 2).layers


@pytest.mark.parametrize(
    ("storage", "block"), [("int4", 32), ("int8", 64), ("int4", 8), ("fp8", 32)]
)
def test_block_weights_stay_quantized_in_the_engine(storage, block):
    dtype = {"int4": ml_dtypes.int4, "int8": np.int8, "fp8": ml_dtypes.float8_e4m3fn}[storage]
    weights, scale = (
        small(512, 256, low=-7, high=8).astype(dtype),
        abs(normal(512 // block, 256)) + 0.1,
    )

    def function(x):
        def widen(q):
            return q.astype("float32") * jnp.repeat(scale, block, 0)

        return x @ composite("block_dq", widen, jnp.asarray(weights), scale)

    built = assert_matches_xla(function, normal(2, 512), atol=1e-2)
    assert built.layers["DEQUANTIZE"] == 1


def test_per_channel_composites():
    scale = f32([0.01, 0.02, 0.04])

    def function(x):
        q = composite("pc_q", lambda x: quantize(x, scale[:, None]), x, scale, 1)
        return q, composite("pc_dq", lambda q: q.astype("float32") * scale[:, None], q, scale, 1)

    assert assert_matches_xla(function, normal(2, 3, 4)).patterns == {
        "quantize": 1,
        "dequantize": 1,
    }


def test_uniform_types_with_zero_points():
    kind = "tensor<4x!quant.uniform<u8:f32, 0.5:10>>"
    module = f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %q = stablehlo.uniform_quantize %x : (tensor<4xf32>) -> {kind}
      %sum = stablehlo.add %q, %q : {kind}
      %y = stablehlo.uniform_dequantize %sum : ({kind}) -> tensor<4xf32>
      return %y : tensor<4xf32> }}"""
    assert build(read(module)).model(f32([-9, -1.2, 3.3, 100]))[0].tolist() == [-5, -2, 7, 122.5]
