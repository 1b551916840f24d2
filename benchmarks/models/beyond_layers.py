"""Models that need complex numbers, Fourier transforms or ragged products, in JAX."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax

from benchmarks.models import in_jax
from examples import llama
from hlo2trt.weights import files


@dataclass
class Example:
    function: Callable[[Array], Array]
    given: np.ndarray
    shape: str
    dims: dict[str, str] = field(default_factory=dict)


def _checkpoint(repository: str, settings: str) -> tuple[in_jax.Layer, dict]:
    weights = files.read([Path(hf_hub_download(repository, "model.safetensors"))])
    layer = in_jax.Layer({key: np.asarray(x, np.float32) for key, x in weights.items()})
    return layer, json.loads(Path(hf_hub_download(repository, settings)).read_text())


def _random(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _weight(*shape: int, seed: int = 0) -> np.ndarray:
    return _random(*shape, seed=seed) / np.float32(shape[-2] ** 0.5)


def _hann(length: int) -> np.ndarray:
    return np.hanning(length + 1)[:-1].astype(np.float32)


def whisper() -> Example:
    """Whisper-tiny's encoder, from 30 seconds of samples."""
    model, settings = _checkpoint("openai/whisper-tiny", "preprocessor_config.json")
    filters, window, hop = np.float32(settings["mel_filters"]), settings["n_fft"], 160

    def encode(audio: Array) -> Array:
        padded = jnp.pad(audio, [(0, 0), (window // 2,) * 2], "reflect")
        frames = padded[:, jnp.arange(3000)[:, None] * hop + jnp.arange(window)]
        power = jnp.abs(jnp.fft.rfft(frames * _hann(window))) ** 2
        mel = jnp.log10(jnp.maximum(filters @ power.mT, 1e-10))
        features = (jnp.maximum(mel, mel.max((1, 2), keepdims=True) - 8) + 4) / 4
        return in_jax.whisper_tiny(model, features)[0]

    seconds = np.arange(480_000, dtype=np.float32) / 16_000
    chirp = np.sin(2 * np.pi * (200 + 50 * seconds) * seconds) * np.sin(seconds) / 4
    return Example(encode, chirp + _random(1, 480_000) / 50, "batch, _", {"batch": "1:1:4"})


def rotary() -> Example:
    """SmolLM2-135M, whose queries and keys are turned by a product of complex numbers."""
    model, config = _checkpoint(llama.REPOSITORY, "config.json")
    model, width = model / "model", config["hidden_size"] // config["num_attention_heads"]
    frequencies = config["rope_theta"] ** (-np.arange(0, width, 2, dtype=np.float32) / width)

    def normed(layer: in_jax.Layer, x: Array) -> Array:
        return llama.rms_norm(x, layer["weight"], config["rms_norm_eps"])

    def logits(tokens: Array) -> Array:
        turns = jnp.exp(1j * jnp.arange(tokens.shape[1])[:, None, None] * frequencies)

        def turned(x: Array) -> Array:
            z = lax.complex(*jnp.split(x, 2, -1)) * turns
            return jnp.concatenate([z.real, z.imag], -1)

        words = jnp.asarray(model["embed_tokens.weight"])
        x = words[tokens]
        for index in range(config["num_hidden_layers"]):
            block = model / "layers" / index
            h = normed(block / "input_layernorm", x)
            q, k, v = (
                (block / f"self_attn.{name}_proj").dense(h).reshape(*tokens.shape, -1, width)
                for name in "qkv"
            )
            mixed = jax.nn.dot_product_attention(turned(q), turned(k), v, is_causal=True)
            x += (block / "self_attn.o_proj").dense(mixed.reshape(x.shape))
            h = normed(block / "post_attention_layernorm", x)
            gate, up = ((block / f"mlp.{name}_proj").dense(h) for name in ("gate", "up"))
            x += (block / "mlp.down_proj").dense(jax.nn.silu(gate) * up)
        return normed(model / "norm", x[:, -1]) @ words.T

    prompt = np.int32([[504, 3575, 282, 4649, 314]])  # "The capital of France is"
    return Example(logits, prompt, "1, length", {"length": "1:64:512"})


def vocoder() -> Example:
    """A head of Vocos's size: magnitudes and phases, an inverse FFT, and overlap-add."""
    window, hop = 1024, 256

    def overlapped(frames: Array) -> Array:
        pieces, last = frames.reshape(*frames.shape[:2], -1, hop), window // hop - 1
        shifted = [
            jnp.pad(pieces[:, :, k], [(0, 0), (k, last - k), (0, 0)]) for k in range(last + 1)
        ]
        trimmed = (window - hop) // 2
        return sum(shifted).reshape(frames.shape[0], -1)[:, trimmed:-trimmed]

    def audio(hidden: Array) -> Array:
        level, phase = jnp.split(hidden @ _weight(512, window + 2), 2, -1)
        spectrum = jnp.minimum(jnp.exp(level), 100) * jnp.exp(1j * phase)
        frames = jnp.fft.irfft(spectrum) * _hann(window)
        return overlapped(frames) / overlapped(jnp.broadcast_to(_hann(window) ** 2, frames.shape))

    return Example(audio, _random(1, 94, 512), "1, frames, _", {"frames": "1:94:1024"})


def experts() -> Example:
    """Each token goes to two of eight gated experts. Tokens are sorted by their expert."""
    count, width, inner = 8, 512, 1024

    def mixed(x: Array) -> Array:
        shares, chosen = lax.top_k(x @ _weight(width, count), 2)
        order = jnp.argsort(chosen.ravel())
        sizes = jnp.bincount(chosen.ravel(), length=count)
        gate, up = (
            lax.ragged_dot(x[order // 2], _weight(count, width, inner, seed=seed), sizes)
            for seed in range(2)
        )
        y = lax.ragged_dot(jax.nn.silu(gate) * up, _weight(count, inner, width), sizes)
        y = y[jnp.argsort(order)].reshape(-1, 2, width)
        return (y * jax.nn.softmax(shares)[..., None]).sum(1)

    return Example(mixed, _random(64, width), "tokens, _", {"tokens": "1:64:512"})


EXAMPLES = {each.__name__: each for each in (whisper, rotary, vocoder, experts)}
