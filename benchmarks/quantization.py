"""What --quantize gains in bytes and costs in accuracy, on real models with real data.

.venv/bin/python -m benchmarks.quantization MODELS [resnet-50] [minilm] [smollm2]

MODELS holds benchmarks.export's resnet-50-static and minilm-static.
"""

import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from scipy.special import log_softmax
from tokenizers import Tokenizer

from benchmarks import real_data
from benchmarks.measuring import MB, print_machine, print_table, verdict
from benchmarks.models.catalogue import MODELS
from examples import llama
from hlo2trt import Options, roofline
from hlo2trt.weights import files
from hlo2trt_conversions.driver import checking, compiler
from hlo2trt_conversions.driver.checking import references
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_plan.pipeline import optimise
from tests.harness import HALF, on_a_large_stack

CALIBRATED, SENTENCES, WINDOW, WINDOWS = 64, 256, 512, 8
COSTS = ["Layers quantized", "Engine, MB", "Kernels", "MB moved", "Estimate, ms", "Build, s"]
Target = tuple[str, float, str, float]


@dataclass
class Build:
    source: compiler.Source
    compiled: compiler.Compiled
    seconds: float

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        return checking.simulated(self.source, self.compiled.planned)(*inputs)[0]

    @property
    def moved(self) -> int:
        return self.compiled.kernels.totals.bytes

    @property
    def costs(self) -> list[object]:
        report, kernels = self.compiled.plan.quantization, self.compiled.kernels
        return [
            f"{sum(bool(x.weights) for x in report.layers)} of {len(report.layers)}"
            if report
            else "",
            f"{self.compiled.manifest.segments[0].bytes / MB:.0f}",
            kernels.totals.kernels,
            f"{self.moved / MB:.1f}",
            f"{roofline.estimated(kernels, 'rtx-5090').estimate.seconds * 1e3:.3f}",
            f"{self.seconds:.0f}",
        ]


def build(
    module: Path, options: dict[str, Any], data: dict[str, np.ndarray] | None = None, **more: Any
) -> Build:
    with tempfile.TemporaryDirectory() as name:
        began, folder = time.monotonic(), Path(name)
        source = compiler.read(module, Options(**options), scratch=folder, **more)
        calibration = [("data.npz", folder / "data.npz")] * source.asked.needs_calibration
        for _, path in calibration:
            np.savez(path, **data)
        compiled = compiler.compile(source, folder, calibration=calibration)
        return Build(source, compiled, time.monotonic() - began)


def in_xla(module: Path, calls: Sequence[Any]) -> list[np.ndarray]:
    """The first output of the module as it is, in f32, for each call's inputs."""
    with tempfile.TemporaryDirectory() as scratch:
        source = compiler.read(module, Options(), scratch=Path(scratch))
        signature = checking.signature_of(source, optimise(source.module, source.options))
        with Session(source.limits) as session:
            run = references.of_upload(session, source, signature)
            return [run("xla", {f"in{k}": x for k, x in enumerate(xs)})["out0"] for xs in calls]


def resnet(models: Path) -> list[Target]:
    module, images = models / "resnet-50-static/module.mlirbc", real_data.photographs()
    data, pairs = {"in0": images[:CALIBRATED]}, images[CALIBRATED : len(images) // 2 * 2]
    pairs = pairs.reshape(-1, 2, *images.shape[1:])
    classes = np.concatenate(in_xla(module, pairs[:, None])).argmax(1)
    rows, moved, agreement = [], {}, {}
    for form, options in {
        "fp16": HALF,
        "int8": {"quantize": "int8"},
        "fp8": {"quantize": "fp8"},
    }.items():
        built = build(module, options, data)
        agreement[form] = np.mean(np.concatenate([built(x).argmax(1) for x in pairs]) == classes)
        moved[form] = built.moved
        rows.append([form, *built.costs, f"{agreement[form]:.1%}"])
    print_table(["ResNet-50", *COSTS, f"Top class as in f32, of {len(classes)}"], rows)
    return [
        ("ResNet-50: int8's bytes over fp16's", moved["int8"] / moved["fp16"], "≤", 0.6),
        ("ResNet-50: int8's agreement", agreement["int8"], "≥", 0.95),
    ]


def minilm(models: Path) -> list[Target]:
    module = models / "minilm-static/module.mlirbc"
    tokenizer = Tokenizer.from_file(hf_hub_download(MODELS["minilm"].repository, "tokenizer.json"))
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding(length=128)
    encoded = tokenizer.encode_batch(real_data.sentences()[: CALIBRATED + SENTENCES])
    ids, masks = np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded])
    data = {"in0": ids[:CALIBRATED], "in1": masks[:CALIBRATED]}
    batches = [*zip(*(x[CALIBRATED:].reshape(-1, 2, 128) for x in (ids, masks)))]

    def embeddings(states: list[np.ndarray]) -> np.ndarray:
        sums = (np.concatenate(states) * masks[CALIBRATED:, :, None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    exact, rows, least = embeddings(in_xla(module, batches)), [], {}
    for form in ("fp16", "int8", "fp8", "nvfp4", "int8-weights", "int4-weights"):
        options = HALF if form == "fp16" else {"quantize": form}
        built = build(module, options, data)
        cosines = (embeddings([built(*x) for x in batches]) * exact).sum(1)
        least[form] = cosines.min()
        rows.append([form, *built.costs, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"])
    print_table(["MiniLM", *COSTS, "Mean cosine", f"Least of {SENTENCES}"], rows)
    return [(f"MiniLM: least cosine in {x}", least[x], "≥", 0.99) for x in ("int8", "fp8")]


def smollm2(_: Path) -> list[Target]:
    checkpoint = Path(
        snapshot_download(llama.REPOSITORY, allow_patterns=["*.json", "*.safetensors"])
    )
    text = "\n\n".join(real_data.paragraphs())
    tokens = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).encode(text).ids
    windows = np.int32(tokens[: WINDOW * WINDOWS]).reshape(WINDOWS, 1, WINDOW)
    weights, rows, moved = [checkpoint / "model.safetensors"], [], {}
    with tempfile.TemporaryDirectory() as name:
        decode, scoring = Path(name, "decode"), Path(name, "scoring")
        decode.write_bytes(llama.exported(checkpoint)["decode"].serialize())
        scoring.write_bytes(_scoring(checkpoint).serialize())
        int4 = {"quantize": "int4-weights"}
        for form, options in {
            "bf16": {},
            "int8-weights": {"quantize": "int8-weights"},
            "int4-weights": int4,
            "int4-weights, but for the table": int4 | {"keep_unquantized": ["embed_tokens*"]},
        }.items():
            step = build(decode, options | {"state": "donated"}, weights=weights)
            scorer = build(scoring, options, weights=weights)
            losses = [
                -np.take_along_axis(
                    log_softmax(np.float32(scorer(x)[0, :-1]), 1), x[0, 1:, None], 1
                )
                for x in windows
            ]
            moved[form] = step.moved
            rows.append([form, *step.costs, f"{np.exp(np.mean(losses)):.2f}"])
    print_table(["SmolLM2-135M, decode", *COSTS, "Perplexity"], rows)
    return [("SmolLM2: int4's bytes over bf16's", moved["int4-weights"] / moved["bf16"], "≤", 0.5)]


def _scoring(checkpoint: Path) -> Any:
    """The same model, with the logits of every position of a window."""
    config = json.loads((checkpoint / "config.json").read_text())
    params = files.read([checkpoint / "model.safetensors"])
    shapes = {key: jax.ShapeDtypeStruct(x.shape, x.dtype) for key, x in params.items()}

    def score(params: Any, tokens: Any) -> Any:
        empty = jax.numpy.zeros((1, WINDOW, config["num_key_value_heads"], 64), jax.numpy.bfloat16)
        cache = [{"k": empty, "v": empty}] * config["num_hidden_layers"]
        return llama.step(config, params, tokens, 0, cache, slice(None))["logits"]

    export = jax.export.export(jax.jit(score), platforms=["cuda"])
    return export(shapes, jax.ShapeDtypeStruct((1, WINDOW), np.int32))


def main(models: str, *names: str) -> int:
    print_machine()
    every = {"resnet-50": resnet, "minilm": minilm, "smollm2": smollm2}
    targets = [x for name in names or every for x in every[name](Path(models))]
    met = [x <= limit if sign == "≤" else x >= limit for _, x, sign, limit in targets]
    print_table(
        ["Figure", "Is", "Target", ""],
        ([t[0], f"{t[1]:.4g}", f"{t[2]} {t[3]}", verdict(m)] for t, m in zip(targets, met)),
    )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(on_a_large_stack(main, *sys.argv[1:]))
