"""T5, an encoder and a decoder, from its download to generated text.

python examples/t5.py "translate English to German: The house is small." [--simulate]
"""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import safe_open

import hlo2trt

REPOSITORY = "google-t5/t5-small"
LONGEST_SOURCE, LONGEST_TARGET = 256, 128
_FARTHEST = 128


def rms_norm(x, weight):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def position_bias(table, queries, keys, *, both_ways):
    """Near distances have a bucket each, and far ones share them on a logarithmic scale."""
    count = len(table) // (2 if both_ways else 1)
    distances, exact = np.arange(_FARTHEST + 1), count // 2
    far = np.log(np.maximum(distances, 1) / exact) / np.log(_FARTHEST / exact) * (count - exact)
    buckets = np.where(distances < exact, distances, np.minimum(exact + far.astype(int), count - 1))
    ahead = keys - queries[:, None]
    distance = jnp.abs(ahead) if both_ways else jnp.maximum(-ahead, 0)
    bucket = jnp.asarray(buckets)[jnp.minimum(distance, _FARTHEST)] + both_ways * count * (
        ahead > 0
    )
    return table[bucket].transpose(2, 0, 1)[None]


class Layer:
    """One of a block's layers, with the norm that comes before it."""

    def __init__(self, config, params, start):
        self._config, self._params, self._start = config, params, start

    def weight(self, name):
        return self._params[f"{self._start}.{name}.weight"]

    def normed(self, x):
        return rms_norm(x, self.weight("layer_norm"))

    def heads(self, x, name):
        split = (x @ self.weight(name).T).reshape(*x.shape[:2], -1, self._config["d_kv"])
        return split.transpose(0, 2, 1, 3)

    def attend(self, name, q, k, v, bias=0, visible=True):
        weights = jax.nn.softmax(jnp.where(visible, q @ k.mT + bias, -jnp.inf))
        mixed = (weights @ v).transpose(0, 2, 1, 3)
        return mixed.reshape(*mixed.shape[:2], -1) @ self.weight(f"{name}.o").T

    def feed_forward(self, x):
        hidden = jax.nn.relu(self.normed(x) @ self.weight("DenseReluDense.wi").T)
        return hidden @ self.weight("DenseReluDense.wo").T


def blocks(config, params, stack):
    for index in range(config["num_layers"]):
        yield [Layer(config, params, f"{stack}.block.{index}.layer.{at}") for at in range(3)]


def encode(config, params, tokens):
    """Gives the keys and values that each of the decoder's blocks attends to."""
    x, positions = params["shared.weight"][tokens], jnp.arange(tokens.shape[1])
    table = params["encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    bias = position_bias(table, positions, positions, both_ways=True)
    for first, second, _ in blocks(config, params, "encoder"):
        q, k, v = (first.heads(first.normed(x), f"SelfAttention.{name}") for name in "qkv")
        x += first.attend("SelfAttention", q, k, v, bias)
        x += second.feed_forward(x)
    x = rms_norm(x, params["encoder.final_layer_norm.weight"])
    crossing = (second for _, second, _ in blocks(config, params, "decoder"))
    return {
        "source": [{n: each.heads(x, f"EncDecAttention.{n}") for n in "kv"} for each in crossing]
    }


def decode(config, params, token, position, source, cache):
    x, positions = params["shared.weight"][token], jnp.arange(LONGEST_TARGET)
    table = params["decoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    bias, updated = position_bias(table, position[None], positions, both_ways=False), []
    for (first, second, third), seen, before in zip(
        blocks(config, params, "decoder"), source, cache
    ):
        q, k, v = (first.heads(first.normed(x), f"SelfAttention.{name}") for name in "qkv")
        k = jax.lax.dynamic_update_slice_in_dim(before["k"], k, position, 2)
        v = jax.lax.dynamic_update_slice_in_dim(before["v"], v, position, 2)
        updated.append({"k": k, "v": v})
        x += first.attend("SelfAttention", q, k, v, bias, positions <= position)
        q = second.heads(second.normed(x), "EncDecAttention.q")
        x += second.attend("EncDecAttention", q, seen["k"], seen["v"])
        x += third.feed_forward(x)
    x = rms_norm(x[:, 0], params["decoder.final_layer_norm.weight"]) * config["d_model"] ** -0.5
    return {"logits": x @ params["shared.weight"].T, "cache": updated}


def exported(checkpoint: Path) -> dict:
    config = json.loads((checkpoint / "config.json").read_text())
    with safe_open(checkpoint / "model.safetensors", "numpy") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
    params = {key: jax.ShapeDtypeStruct(shape, np.float32) for key, shape in shapes.items()}
    (length,) = jax.export.symbolic_shape("length")

    def keys_and_values(count):
        held = jax.ShapeDtypeStruct((1, config["num_heads"], count, config["d_kv"]), np.float32)
        return [{"k": held, "v": held}] * config["num_layers"]

    def integers(*shape):
        return jax.ShapeDtypeStruct(shape, np.int32)

    export = partial(jax.export.export, platforms=["cuda"])
    step = jax.jit(partial(decode, config), donate_argnames="cache")
    state = keys_and_values(length), keys_and_values(LONGEST_TARGET)
    return {
        "encode": export(jax.jit(partial(encode, config)))(params, integers(1, length)),
        "decode": export(step)(params, integers(1, 1), integers(), *state),
    }


OPTIONS = {
    "state": ["donated", "source=source"],
    "names": "module",
    "dims": {"length": f"1:32:{LONGEST_SOURCE}"},
}


def generate(session: hlo2trt.Session, source: list[int], start: int, end: int) -> Iterator[int]:
    session.reset()
    session.call("encode", tokens=[source])
    token = start
    for position in range(LONGEST_TARGET):
        outputs = session.call("decode", token=[[token]], position=position)
        if (token := int(outputs["logits"].argmax())) == end:
            return
        yield token


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text")
    parser.add_argument("--simulate", action="store_true", help="run without a GPU")
    given = parser.parse_args()

    checkpoint = Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors"]))
    with hlo2trt.Client() as client:
        options = OPTIONS | {"simulatable": given.simulate}
        client.build(exported(checkpoint), "t5.zip", options, weights=checkpoint, progress=True)
    session = hlo2trt.Session("t5.zip", simulate=given.simulate)
    config = json.loads((checkpoint / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    marks = config["decoder_start_token_id"], config["eos_token_id"]
    print(tokenizer.decode([*generate(session, tokenizer.encode(given.text).ids, *marks)]))


if __name__ == "__main__":
    main()
