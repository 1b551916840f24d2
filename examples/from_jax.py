"""A JAX model with a dynamic batch, built into an engine and checked against JAX's own result."""

import jax
import jax.numpy as jnp
import numpy as np

import hlo2trt

random = np.random.default_rng(0)
HIDDEN = random.normal(0, 0.2, (32, 64)).astype(np.float32)
CLASSES = random.normal(0, 0.2, (64, 10)).astype(np.float32)


@jax.jit
def classify(features: jax.Array) -> jax.Array:
    hidden = jax.nn.gelu(jnp.dot(features, HIDDEN))
    return jax.nn.softmax(jnp.dot(hidden, CLASSES))


spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 32"), np.float32)
exported = jax.export.export(classify, platforms=["cuda"])(spec)

features = random.normal(size=(5, 32)).astype(np.float32)
with hlo2trt.Client() as client:
    build = client.build(
        exported,
        "classifier.engine",
        {"dims": {"batch": "1:8:64"}},
        samples=[{"in0": features, "out0": classify(features)}],
    )
check = build.checks[0]
print(f"Wrote classifier.engine. The check of its {check.checked} {check.verdict}.")
