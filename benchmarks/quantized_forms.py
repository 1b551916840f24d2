"""One step of a 2-layer SmolLM2, with its weights quantized by hand in each usual spelling.

.venv/bin/python -m benchmarks.quantized_forms [--rows 64] [--dtype bfloat16] [--only int4]

Fails if a form moves more bytes than plain weights do, and its build gives no warning.
"""

import argparse
import logging
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hlo2trt
from benchmarks.measuring import MB, print_machine, print_table
from examples import llama
from hlo2trt.arrays import write_npz
from hlo2trt_conversions.driver import compiler, kernels
from tests.conversions.quantized_spellings import PLAIN, SPELLINGS, Spelling
from tests.harness import HALF, on_a_large_stack

CONFIG = {"rms_norm_eps": 1e-5, "rope_theta": 1e5}
LAYERS, WORDS, WIDTH, INNER, SHARED, HEAD = 2, 49152, 576, 1536, 192, 64
MATRICES = {
    **{f"self_attn.{x}_proj": (n, WIDTH) for x, n in zip("qkvo", (WIDTH, SHARED, SHARED, WIDTH))},
    **{f"mlp.{x}_proj": (INNER, WIDTH) for x in ("gate", "up")},
    "mlp.down_proj": (WIDTH, INNER),
}


@dataclass
class Layer:
    """Stands for a matrix in the model, which only multiplies by its transpose or indexes it."""

    spelling: Spelling
    arrays: dict[str, Any]

    @property
    def T(self) -> "Layer":
        return self

    def __rmatmul__(self, x: jax.Array) -> jax.Array:
        return self.spelling.times(x, self.arrays)

    def __getitem__(self, tokens: jax.Array) -> jax.Array:
        return self.spelling.weights(**self.arrays)[tokens]


def checkpoint(spelling: Spelling, dtype: Any) -> dict[str, dict[str, np.ndarray]]:
    random, shapes = np.random.default_rng(0), {"model.embed_tokens": (WORDS, WIDTH)}
    shapes |= {f"model.layers.{i}.{x}": n for i in range(LAYERS) for x, n in MATRICES.items()}
    return {
        name: spelling.stored(random.standard_normal(shape, np.float32) * 0.1, dtype)
        for name, shape in shapes.items()
    }


def exported(spelling: Spelling, stored: Any, given: argparse.Namespace) -> bytes:
    norms = [
        f"model.layers.{i}.{x}_layernorm"
        for i in range(LAYERS)
        for x in ("input", "post_attention")
    ]
    gain = np.linspace(0.5, 1.5, WIDTH).astype(given.dtype)

    def step(params: Any, tokens: Any, position: Any, cache: Any) -> Any:
        params = params or jax.tree.map(jax.numpy.asarray, stored)
        layers = {f"{name}.weight": Layer(spelling, own) for name, own in params.items()}
        layers |= {f"{name}.weight": gain for name in (*norms, "model.norm")}
        return llama.step(CONFIG, layers, tokens, position, cache)

    held = jax.ShapeDtypeStruct((1, llama.CACHE_LENGTH, SHARED // HEAD, HEAD), given.dtype)
    (rows,) = jax.export.symbolic_shape(given.rows, constraints=["n <= 512"])
    return jax.export.export(jax.jit(step, donate_argnames="cache"), platforms=["cuda"])(
        {} if given.constants else stored,
        jax.ShapeDtypeStruct((1, rows), np.int32),
        jax.ShapeDtypeStruct((), np.int32),
        [{"k": held, "v": held}] * LAYERS,
    ).serialize()


def built(spelling: Spelling, given: argparse.Namespace, folder: Path) -> compiler.Compiled:
    stored = checkpoint(spelling, given.dtype)
    (module := folder / "step").write_bytes(exported(spelling, stored, given))
    arrays = {f"{name}.{key}": x for name, own in stored.items() for key, x in own.items()}
    write_npz(weights := folder / "weights.npz", arrays)
    options: dict[str, Any] = {"state": "donated", "weight_storage": given.weight_storage}
    options |= (HALF if given.fp16 else {}) | (
        {"dims": {"n": "1:64:512"}} if given.rows == "n" else {}
    )
    source = compiler.read(
        module,
        hlo2trt.Options(**options),
        scratch=folder,
        weights=[] if given.constants else [weights],
    )
    return on_a_large_stack(compiler.compile, source, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", default="1", help="tokens in the step, or n for 1 to 512")
    parser.add_argument("--dtype", default="float16", type=np.dtype)
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--constants", action="store_true", help="put the weights in the module")
    parser.add_argument("--weight-storage", default="engine", choices=["engine", "bundle"])
    parser.add_argument("--only", default="", help="the forms whose names have this")
    given = parser.parse_args()
    logging.disable(logging.WARNING)

    forms = {given.dtype.name: PLAIN} | {k: x for k, x in SPELLINGS.items() if given.only in k}
    rows, moved, silent = [], [], []
    for name, spelling in forms.items():
        with tempfile.TemporaryDirectory() as folder:
            found = built(spelling, given, Path(folder))
        assert found.kernels
        totals, warnings = found.kernels.totals, kernels.warnings_in(found.kernels)
        size = sum(x.bytes for x in found.manifest.segments) + (found.plan.weight_bytes or 0)
        moved.append(totals.bytes)
        silent += [name] * (totals.bytes > moved[0] and not warnings)
        figures = f"{size / MB:.0f}", f"{totals.bytes / MB:.0f}", totals.kernels
        rows.append([name, *figures, totals.f32_products, len(warnings)])
    print_machine()
    print_table(["Weights", "Engine, MB", "Moved, MB", "Kernels", "f32 products", "Warnings"], rows)
    if silent:
        sys.exit(f"More bytes than plain weights, and no warning: {'; '.join(silent)}.")


if __name__ == "__main__":
    main()
