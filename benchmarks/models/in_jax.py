"""The five pretrained models as a user of JAX writes them, with Flax's layouts."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

gelu = partial(jax.nn.gelu, approximate=False)


@dataclass(frozen=True)
class Layer:
    """The weights of a PyTorch checkpoint whose names start with `path`."""

    checkpoint: dict[str, np.ndarray]
    path: str = ""

    def __truediv__(self, name: object) -> "Layer":
        return Layer(self.checkpoint, f"{self.path}{name}.")

    def __getitem__(self, name: str) -> np.ndarray:
        return self.checkpoint[self.path + name]

    def biased(self, x: Array) -> Array:
        return x + self["bias"] if self.path + "bias" in self.checkpoint else x

    def dense(self, x: Array) -> Array:
        return self.biased(x @ self["weight"].T)

    def embed(self, ids: Array) -> Array:
        return jnp.asarray(self["weight"])[ids]

    def layer_norm(self, x: Array, epsilon: float = 1e-5) -> Array:
        mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
        return self.biased((x - mean) * lax.rsqrt(variance + epsilon) * self["weight"])

    def batch_norm(self, x: Array) -> Array:
        scale = lax.rsqrt(self["running_var"] + 1e-5) * self["weight"]
        return self.biased((x - self["running_mean"]) * scale)

    def convolution(self, x: Array, stride: int = 1, padded: bool = True) -> Array:
        kernel = np.moveaxis(self["weight"], (0, 1), (-1, -2))
        window, axes = kernel.shape[:-2], "HW"[: kernel.ndim - 2]
        layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
        padding = [(side // 2 * padded,) * 2 for side in window]
        return self.biased(
            lax.conv_general_dilated(x, kernel, [stride] * len(window), padding, None, None, layout)
        )


def resnet_50(model: Layer, images: Array) -> list[Array]:
    def normed(layer: Layer, x: Array, stride: int = 1) -> Array:
        return (layer / "normalization").batch_norm((layer / "convolution").convolution(x, stride))

    x = jax.nn.relu(normed(model / "resnet.embedder.embedder", jnp.moveaxis(images, 1, -1), 2))
    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for stage, depth in enumerate((3, 4, 6, 3)):
        for index in range(depth):
            block = model / f"resnet.encoder.stages.{stage}.layers.{index}"
            stride = 2 if stage and not index else 1
            y = jax.nn.relu(normed(block / "layer.0", x))
            y = jax.nn.relu(normed(block / "layer.1", y, stride))
            y = normed(block / "layer.2", y)
            x = jax.nn.relu(y + (x if index else normed(block / "shortcut", x, stride)))
    return [(model / "classifier.1").dense(x.mean((1, 2)))]


def minilm(model: Layer, ids: Array, mask: Array) -> list[Array]:
    table = model / "embeddings"
    x = (table / "word_embeddings").embed(ids) + table["token_type_embeddings.weight"][0]
    x += (table / "position_embeddings").embed(jnp.arange(ids.shape[1]))
    x = (table / "LayerNorm").layer_norm(x, 1e-12)
    for index in range(6):
        block = model / "encoder.layer" / index
        q, k, v = ((block / "attention.self" / n).dense(x) for n in ("query", "key", "value"))
        y = _einsum_attention(*_heads(12, q, k, v), mask[:, None, None] != 0)
        x += (block / "attention.output.dense").dense(y.reshape(x.shape))
        x = (block / "attention.output.LayerNorm").layer_norm(x, 1e-12)
        x += (block / "output.dense").dense(gelu((block / "intermediate.dense").dense(x)))
        x = (block / "output.LayerNorm").layer_norm(x, 1e-12)
    return [x, jnp.tanh((model / "pooler.dense").dense(x[:, 0]))]


def distilgpt2(model: Layer, ids: Array, mask: Array) -> list[Array]:
    def dense(layer: Layer, x: Array) -> Array:
        return layer.biased(x @ layer["weight"])  # This checkpoint's are transposed already.

    model /= "transformer"
    words = jnp.asarray(model["wte.weight"])
    x = words[ids] + (model / "wpe").embed(jnp.arange(ids.shape[1]))
    for index in range(6):
        block = model / "h" / index
        q, k, v = jnp.split(dense(block / "attn.c_attn", (block / "ln_1").layer_norm(x)), 3, -1)
        y = jax.nn.dot_product_attention(
            *_heads(12, q, k, v), mask=mask[:, None, None] != 0, is_causal=True
        )
        x += dense(block / "attn.c_proj", y.reshape(x.shape))
        y = dense(block / "mlp.c_fc", (block / "ln_2").layer_norm(x))
        x += dense(block / "mlp.c_proj", jax.nn.gelu(y))
    return [(model / "ln_f").layer_norm(x) @ words.T]


def vit_b16(model: Layer, images: Array) -> list[Array]:
    table, batch = model / "vit.embeddings", images.shape[0]
    x = (table / "patch_embeddings.projection").convolution(jnp.moveaxis(images, 1, -1), 16, False)
    first = jnp.broadcast_to(table["cls_token"], (batch, 1, 768))
    x = jnp.concatenate([first, x.reshape(batch, -1, 768)], 1) + table["position_embeddings"]
    for index in range(12):
        block = model / "vit.encoder.layer" / index
        y = (block / "layernorm_before").layer_norm(x, 1e-12)
        q, k, v = ((block / "attention.attention" / n).dense(y) for n in ("query", "key", "value"))
        y = jax.nn.dot_product_attention(*_heads(12, q, k, v))
        x += (block / "attention.output.dense").dense(y.reshape(x.shape))
        y = (block / "layernorm_after").layer_norm(x, 1e-12)
        x += (block / "output.dense").dense(gelu((block / "intermediate.dense").dense(y)))
    return [(model / "classifier").dense((model / "vit.layernorm").layer_norm(x, 1e-12)[:, 0])]


def whisper_tiny(model: Layer, features: Array) -> list[Array]:
    model /= "model.encoder"
    x = gelu((model / "conv1").convolution(jnp.moveaxis(features, 1, -1)))
    x = gelu((model / "conv2").convolution(x, 2)) + model["embed_positions.weight"]
    for index in range(4):
        block = model / "layers" / index
        y = (block / "self_attn_layer_norm").layer_norm(x)
        q, k, v = ((block / f"self_attn.{name}_proj").dense(y) for name in "qkv")
        y = _einsum_attention(*_heads(6, q, k, v))
        x += (block / "self_attn.out_proj").dense(y.reshape(x.shape))
        y = (block / "final_layer_norm").layer_norm(x)
        x += (block / "fc2").dense(gelu((block / "fc1").dense(y)))
    return [(model / "layer_norm").layer_norm(x)]


def _heads(count: int, *values: Array) -> list[Array]:
    return [x.reshape(*x.shape[:2], count, -1) for x in values]


def _einsum_attention(q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    if mask is not None:
        scores = jnp.where(mask, scores, jnp.finfo(scores.dtype).min)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
