"""A Llama-style model of Hugging Face, from its download to generated text.

python examples/llama.py "The capital of France is" [--simulate]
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

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_LENGTH, LONGEST_PROMPT = 1024, 512


def rms_norm(x, weight, epsilon):
    wide = x.astype(jnp.float32)
    wide *= jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + epsilon)
    return wide.astype(x.dtype) * weight


def rotated(x, cos, sin):
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def step(config, params, tokens, position, cache, scored=-1):
    """Reads `tokens` into the cache from `position` on. Gives the logits after the last one."""
    count, epsilon = tokens.shape[1], config["rms_norm_eps"]
    width = cache[0]["k"].shape[-1]
    x = params["model.embed_tokens.weight"][tokens]
    positions = position + jnp.arange(count)
    frequencies = config["rope_theta"] ** (-np.arange(0, width, 2, dtype=np.float32) / width)
    angles = positions[:, None, None] * frequencies
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    visible = jnp.arange(cache[0]["k"].shape[1]) <= positions[:, None]

    updated = []
    for index, before in enumerate(cache):
        start = f"model.layers.{index}."
        own = {key.removeprefix(start).removesuffix(".weight"): w for key, w in params.items()}
        h = rms_norm(x, own["input_layernorm"], epsilon)
        q, k, v = ((h @ own[f"self_attn.{n}_proj"].T).reshape(1, count, -1, width) for n in "qkv")
        k = jax.lax.dynamic_update_slice_in_dim(before["k"], rotated(k, cos, sin), position, 1)
        v = jax.lax.dynamic_update_slice_in_dim(before["v"], v, position, 1)
        updated.append({"k": k, "v": v})
        mixed = jax.nn.dot_product_attention(rotated(q, cos, sin), k, v, mask=visible[None, None])
        x += mixed.reshape(1, count, -1) @ own["self_attn.o_proj"].T
        h = rms_norm(x, own["post_attention_layernorm"], epsilon)
        gated = jax.nn.silu(h @ own["mlp.gate_proj"].T) * (h @ own["mlp.up_proj"].T)
        x += gated @ own["mlp.down_proj"].T

    last = rms_norm(x[:, scored], params["model.norm.weight"], epsilon)
    head = params.get("lm_head.weight", params["model.embed_tokens.weight"])
    return {"logits": last @ head.T, "cache": updated}


def exported(checkpoint: Path, dtype=jnp.bfloat16, cache_length: int = CACHE_LENGTH) -> dict:
    """Only the weights' shapes go into the modules."""
    config, params = json.loads((checkpoint / "config.json").read_text()), {}
    for shard in checkpoint.glob("*.safetensors"):
        with safe_open(shard, "numpy") as file:
            shapes = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
        params |= {key: jax.ShapeDtypeStruct(shape, dtype) for key, shape in shapes.items()}
    width = config["hidden_size"] // config["num_attention_heads"]
    held = jax.ShapeDtypeStruct((1, cache_length, config["num_key_value_heads"], width), dtype)
    cache = [{"k": held, "v": held}] * config["num_hidden_layers"]

    function = jax.jit(partial(step, config), donate_argnames="cache")
    position = jax.ShapeDtypeStruct((), np.int32)
    (length,) = jax.export.symbolic_shape("length", constraints=[f"length <= {cache_length}"])
    export = jax.export.export(function, platforms=["cuda"])
    return {
        entry: export(params, jax.ShapeDtypeStruct((1, count), np.int32), position, cache)
        for entry, count in {"prefill": length, "decode": 1}.items()
    }


OPTIONS = {"state": "donated", "names": "module", "dims": {"length": f"1:64:{LONGEST_PROMPT}"}}


def generate(session: hlo2trt.Session, prompt: list[int], count: int) -> Iterator[int]:
    session.reset()
    outputs = session.call("prefill", tokens=[prompt], position=0)
    for position in range(len(prompt), len(prompt) + count):
        yield (token := int(outputs["logits"].argmax()))
        outputs = session.call("decode", tokens=[[token]], position=position)


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", default=REPOSITORY)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--simulate", action="store_true", help="run without a GPU")
    given = parser.parse_args()

    checkpoint = Path(snapshot_download(given.model, allow_patterns=["*.json", "*.safetensors"]))
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    prompt = tokenizer.encode(given.prompt).ids
    if len(prompt) + given.tokens > CACHE_LENGTH:
        parser.error(f"the cache holds {CACHE_LENGTH} tokens")
    with hlo2trt.Client() as client:
        options = OPTIONS | {"simulatable": given.simulate}
        client.build(exported(checkpoint), "llama.zip", options, weights=checkpoint, progress=True)
    session = hlo2trt.Session("llama.zip", simulate=given.simulate)
    print(tokenizer.decode([*prompt, *generate(session, prompt, given.tokens)]))


if __name__ == "__main__":
    main()
