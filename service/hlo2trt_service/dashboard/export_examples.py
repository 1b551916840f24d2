"""Writes the modules of `examples/`: `python -m hlo2trt_service.dashboard.export_examples`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax.interpreters import mlir
from jaxlib.mlir import ir

Array = Any
Example = tuple[Callable[..., Array], list[Any]]


def weights(seed: int, *shape: int) -> Array:
    scale = np.prod(shape[:-1]) ** -0.5
    return np.random.default_rng(seed).normal(0, scale, shape).astype(np.float32)


def spec(shape: str, dtype: Any = np.float32) -> Any:
    return jax.ShapeDtypeStruct(export.symbolic_shape(shape), dtype)


def cnn() -> Example:
    def classify(images: Array) -> Array:
        x = images
        for seed, channels in enumerate((8, 16)):
            kernel = weights(seed, 3, 3, x.shape[-1], channels)
            x = lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = lax.reduce_window(jax.nn.relu(x), -np.inf, lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
        return jax.nn.softmax(x.mean((1, 2)) @ weights(2, 16, 10))

    return classify, [spec("1, 32, 32, 3")]


def transformer() -> Example:
    width, heads = 16, 2

    def normalised(x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)

    def block(x: Array) -> Array:
        y = normalised(x)
        q, k, v = (
            (y @ weights(seed, width, width)).reshape(*x.shape[:2], heads, width // heads)
            for seed in range(3)
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (width // heads) ** -0.5
        attended = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        x += attended @ weights(3, width, width)
        hidden = jax.nn.gelu(normalised(x) @ weights(4, width, 2 * width))
        return x + hidden @ weights(5, 2 * width, width)

    return block, [spec(f"batch, sequence, {width}")]


def spectrogram() -> Example:
    frames, window = 16, 64

    def spot_keyword(audio: Array) -> Array:
        framed = audio.reshape(-1, frames, window)
        centred = framed - framed.mean(-1, keepdims=True)
        spectrum = jnp.abs(jnp.fft.rfft(centred * np.hanning(window).astype(np.float32)))
        features = jax.nn.gelu(jnp.log1p(spectrum) @ weights(0, window // 2 + 1, 16))
        loudness = jnp.sqrt((centred * centred).mean(-1, keepdims=True))
        return jax.nn.softmax((features * loudness).mean(1) @ weights(1, 16, 12))

    return spot_keyword, [spec(f"batch, {frames * window}")]


def decode() -> Example:
    vocabulary, width, most = 32, 16, 12

    def generate(state: Array) -> Array:
        embedding = jnp.asarray(weights(0, vocabulary, width))

        def unfinished(carried: tuple[Array, ...]) -> Array:
            step, token, _, _ = carried
            return (step < most) & (token != 0)

        def advance(carried: tuple[Array, ...]) -> tuple[Array, ...]:
            step, token, state, tokens = carried
            state = jnp.tanh(state @ weights(1, width, width) + embedding[token])
            token = jnp.argmax(embedding @ state)
            return step + 1, token, state, lax.dynamic_update_index_in_dim(tokens, token, step, 0)

        start = jnp.int32(0), jnp.int32(1), state, jnp.zeros(most, jnp.int32)
        return lax.while_loop(unfinished, advance, start)[-1]

    return generate, [spec(str(width))]


def as_text(example: Example) -> str:
    """Without locations, which would name this file instead of the module's own lines."""
    function, inputs = example
    exported = export.export(jax.jit(function), platforms=["cuda"])(*inputs)
    module = ir.Module.parse(exported.mlir_module(), mlir.make_ir_context())
    return str(module.operation.get_asm(enable_debug_info=False))


if __name__ == "__main__":
    for make in (cnn, transformer, spectrogram, decode):
        (Path(__file__).parent / "examples" / f"{make.__name__}.mlir").write_text(as_text(make()))
