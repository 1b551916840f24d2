"""A PyTorch model through torchax, with its weights in a file of their own."""

import jax
import numpy as np
import torch
import torchax
from safetensors.numpy import save_file
from torch import nn

import hlo2trt

torch.manual_seed(0)
model = nn.Sequential(
    nn.Embedding(100, 32), nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 4)
).eval()
weights, forward = torchax.extract_jax(model)


@jax.jit
def tag(weights: dict[str, jax.Array], ids: jax.Array) -> jax.Array:
    return forward(weights, (ids,))


spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length"), np.int32)
exported = jax.export.export(tag, platforms=["cuda"])(weights, spec)

# The weights are the module's first arguments. That leaves `ids` as the engine's in0.
leaves = jax.tree.leaves(weights)
save_file({f"arg{k}": np.asarray(leaf) for k, leaf in enumerate(leaves)}, "tagger.safetensors")

ids = torch.randint(100, (2, 7), dtype=torch.int32)
with hlo2trt.Client() as client:
    build = client.build(
        exported,
        "tagger.engine",
        {"dims": {"batch": "1:4:16", "length": "1:32:128"}},
        weights="tagger.safetensors",
        samples=[{"in0": ids.numpy(), "out0": model(ids).detach().numpy()}],
    )
print(f"Wrote tagger.engine. The check of its {build.checks[0].checked} {build.checks[0].verdict}.")
