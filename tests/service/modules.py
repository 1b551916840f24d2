"""Small modules. Unless given a `bias`, each call makes one that no cache has seen."""

import io
import random

import numpy as np


def fresh() -> float:
    return random.SystemRandom().randrange(1, 2**23) / 2**23


def tiny(bias: float | None = None, *, depth: int = 1, location: str = "") -> str:
    """tanh, `depth` times, of x + bias."""
    at = f' loc("{location}":1:1)' if location else ""
    steps = "".join(f"  %{k + 1} = stablehlo.tanh %{k} : tensor<4xf32>{at}\n" for k in range(depth))
    return (
        "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
        f"  %bias = stablehlo.constant dense<{fresh() if bias is None else bias:.9e}> "
        ": tensor<4xf32>\n"
        "  %0 = stablehlo.add %x, %bias : tensor<4xf32>\n"
        f"{steps}  return %{depth} : tensor<4xf32>\n}}\n"
    )


def lengthy() -> str:
    """Builds for long enough that a test can catch its process."""
    return tiny(depth=500)


def endless() -> str:
    """TensorRT needs minutes for so long a chain."""
    return tiny(depth=8000)


def weighted(weights: np.ndarray) -> str:
    rows, columns = weights.shape
    return f"""\
func.func @main(%x: tensor<1x{rows}xf32>) -> tensor<1x{columns}xf32> {{
  %w = stablehlo.constant dense<"0x{weights.astype("<f4").tobytes().hex()}">
    : tensor<{rows}x{columns}xf32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<1x{rows}xf32>, tensor<{rows}x{columns}xf32>) -> tensor<1x{columns}xf32>
  return %y : tensor<1x{columns}xf32>
}}
"""


def two_layers() -> str:
    """Products on lines 10 and 20 of model.py. A large row makes the second lossy in int4."""
    first, second = np.random.default_rng(0).normal(0, 0.125, (2, 64, 64)).astype("<f4")
    first[0, 0] = fresh() / 8
    first[:, 1], second[1] = 0, 50
    rows, square = "tensor<8x64xf32>", "tensor<64x64xf32>"
    product = f"contracting_dims = [1] x [0] : ({rows}, {square}) -> {rows}"
    return f"""\
func.func @main(%x: {rows}) -> {rows} {{
  %a = stablehlo.constant dense<"0x{first.tobytes().hex()}"> : {square}
  %b = stablehlo.constant dense<"0x{second.tobytes().hex()}"> : {square}
  %0 = stablehlo.dot_general %x, %a, {product} loc("model.py":10:1)
  %1 = stablehlo.tanh %0 : {rows}
  %2 = stablehlo.dot_general %1, %b, {product} loc("model.py":20:1)
  return %2 : {rows}
}}
"""


def rows(seed: int) -> np.ndarray:
    """An input of `two_layers`."""
    return np.random.default_rng(seed).normal(size=(8, 64)).astype("f4")


DYNAMIC = """\
func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = stablehlo.tanh %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
"""

FOURIER = """\
func.func @main(%x: tensor<8xf32>) -> tensor<5xcomplex<f32>> {
  %y = stablehlo.fft %x, type = RFFT, length = [8] : (tensor<8xf32>) -> tensor<5xcomplex<f32>>
  return %y : tensor<5xcomplex<f32>>
}
"""

GIGABYTE = """\
func.func @main(%x: tensor<4xf32>) -> tensor<67108864x4xf32> {
  %y = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<4xf32>) -> tensor<67108864x4xf32>
  return %y : tensor<67108864x4xf32>
}
"""

ALL_NAN = """\
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %nan = stablehlo.constant dense<0x7FC00000> : tensor<4xf32>
  %y = stablehlo.add %x, %nan : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""

X = np.array([-2, -0.5, 0.25, 3], np.float32)


def npz(**arrays) -> bytes:
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def attention(file: str = "model.py") -> str:
    """Attention in f32 on line 40 of `file`, and other work on line 41."""
    x, scores, rows = "tensor<4x256x64xf32>", "tensor<4x256x256xf32>", "tensor<4x256xf32>"
    at, batch = f'loc("{file}":40:1)', "batching_dims = [0] x [0], contracting_dims = [2]"
    return f"""\
func.func @main(%q: {x}, %k: {x}, %v: {x}) -> {x} {{
  %0 = stablehlo.dot_general %q, %k, {batch} x [2] : ({x}, {x}) -> {scores} {at}
  %1 = stablehlo.exponential %0 : {scores} {at}
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = [2]
    : ({scores}, tensor<f32>) -> {rows} {at}
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : ({rows}) -> {scores} {at}
  %4 = stablehlo.divide %1, %3 : {scores} {at}
  %5 = stablehlo.dot_general %4, %v, {batch} x [1] : ({scores}, {x}) -> {x} {at}
  %bias = stablehlo.constant dense<{fresh():.9e}> : {x}
  %6 = stablehlo.add %5, %bias : {x} loc("{file}":41:1)
  %7 = stablehlo.reverse %6, dims = [1] : {x} loc("{file}":41:1)
  return %7 : {x}
}}
"""


def remembering(factor):
    """Adds `x @ w` to a donated total, and returns the total times `factor`."""
    return f"""\
func.func @main(%w: tensor<4x4xf32> loc("params['w']"), %b: tensor<1x4xf32> loc("params['b']"),
    %x: tensor<1x4xf32> loc("x"), %total: tensor<1x4xf32> {{tf.aliasing_output = 1}} loc("total"))
    -> (tensor<4xf32> {{jax.result_info = "result['y']"}}, tensor<1x4xf32>) {{
  %product = stablehlo.dot %x, %w : (tensor<1x4xf32>, tensor<4x4xf32>) -> tensor<1x4xf32>
  %biased = stablehlo.add %product, %b : tensor<1x4xf32>
  %new = stablehlo.add %total, %biased : tensor<1x4xf32>
  %factor = stablehlo.constant dense<{factor:.1f}> : tensor<1x4xf32>
  %scaled = stablehlo.multiply %new, %factor : tensor<1x4xf32>
  %y = stablehlo.reshape %scaled : (tensor<1x4xf32>) -> tensor<4xf32>
  return %y, %new : tensor<4xf32>, tensor<1x4xf32>
}}
"""


def heavy() -> str:
    """Its engine, of 6 MiB, is verified in two pieces."""
    return weighted(np.random.default_rng().standard_normal((1536, 1024)))
