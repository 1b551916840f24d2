import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import UnsupportedError
from hlo2trt_plan.graph.types import MLIR_NAME, is_small_float
from tests.harness import assert_matches_xla, assert_same, build, f32, normal, one_op, plan_of, read

TYPES = {name: dtype for dtype, name in MLIR_NAME.items() if is_small_float(dtype)}
E4M3, E5M2 = TYPES["f8E4M3FN"], TYPES["f8E5M2"]


def every(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("name", TYPES)
def test_a_conversion_rounds_to_even_and_overflows_as_the_type_does(name):
    values = np.unique(every(TYPES[name]).astype(np.float64))
    values = values[np.isfinite(values) & ((abs(values) > 2e-38) | (values == 0))]
    ties = f32((values[1:] + values[:-1]) / 2)
    ends = np.clip(values[-1] * np.array([1.01, 1.03, 1.04, 1.07, 1.2, 1.3, 1.6, 3]), 0, 3e38)
    x = f32([*values, *ties, *np.nextafter(ties, 0), *np.nextafter(ties, np.inf), *ends, *-ends])
    x = np.append(x, f32([np.inf, -np.inf, np.nan, 0, -0.0]))
    types = [f"tensor<{len(x)}x{each}>" for each in ("f32", name)]
    built = build(read(one_op("convert", types[:1], results=types[1:])))
    assert built.backends == ["tensorrt"]
    with np.errstate(all="ignore"):
        assert_same(built.model(x), [x.astype(TYPES[name])], 0)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_ops_compute_in_f32_and_round(dtype):
    def function(x, y):
        moved = jnp.concatenate([x.T, y.T[::2]])[1:]
        return (
            moved,
            x * y,
            x < y,
            x.max(0),
            x.astype(jnp.int32),
            y.astype(jnp.bfloat16).astype(dtype),
        )

    assert_matches_xla(
        function, normal(4, 6, dtype=dtype), normal(4, 6, dtype=dtype, seed=1), rtol=0
    )


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_a_scaled_product(dtype):
    def function(x, w):
        scale = abs(x).max() / 400
        operands = (x / scale).astype(dtype), (w * 16).astype(dtype).T
        return jnp.dot(*operands, preferred_element_type=jnp.float32) * scale

    assert_matches_xla(function, normal(8, 32), normal(16, 32), rtol=1e-4)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_bytes_become_small_floats(dtype):
    bits = np.arange(256, dtype=np.uint8)
    assert_matches_xla(lambda x: lax.bitcast_convert_type(x, dtype).astype("f4"), bits, rtol=0)


SIX_BITS = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = stablehlo.constant dense<[0.125, -1.5, 7.5, 2.0]> : tensor<4xf6E2M3FN>
  %q = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xf6E2M3FN>
  %p = stablehlo.multiply %q, %w : tensor<4xf6E2M3FN>
  %y = stablehlo.convert %p : (tensor<4xf6E2M3FN>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def test_a_constant_of_six_bits():
    built = build(read(SIX_BITS))
    assert built.backends == ["tensorrt"]
    assert_same(built.model(f32([3.1, 1, 2, -0.3])), [f32([0.375, -1.5, 7.5, -0.5])], 0)


def test_six_bits_never_reach_xla_which_would_abort():
    with pytest.raises(UnsupportedError, match=r"m.mlir:\d.*XLA has no f6E2M3FN"):
        plan_of(SIX_BITS, force_fallback=["multiply"])
