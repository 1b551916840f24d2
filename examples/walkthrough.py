"""Exports the model that docs/walkthrough.md follows through the compiler."""

from pathlib import Path

import jax
import numpy as np

KERNEL = np.linspace(-1, 1, 384, dtype=np.float32).reshape(3, 8, 16)
BIAS = np.linspace(0, 1, 16, dtype=np.float32)


@jax.jit
def tag(frames: jax.Array) -> jax.Array:
    layout = "NWC", "WIO", "NWC"
    scores = jax.lax.conv_general_dilated(frames, KERNEL, (1,), "VALID", dimension_numbers=layout)
    return jax.nn.softmax(scores + BIAS)


shape = jax.export.symbolic_shape("batch, length, 8", constraints=["length >= 3"])
exported = jax.export.export(tag, platforms=["cuda"])(jax.ShapeDtypeStruct(shape, np.float32))
Path("tag.jaxexport").write_bytes(exported.serialize())
