"""SmolLM2-135M with prefill and decode: bundle size, kernels, tokens, and a swap of its weights.

.venv/bin/python -m benchmarks.language_model [--check]
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from huggingface_hub import snapshot_download

import hlo2trt
from benchmarks.measuring import MB, print_machine, print_table, verdict
from examples import llama
from hlo2trt.weights import files
from tests.service.harness import HLO2TRT

OTHER = "HuggingFaceTB/SmolLM2-135M"
PROMPT, TOKENS = [504, 3575, 282, 4649, 314], 32  # "The capital of France is"
LENGTHS = f"length=1:64:{llama.LONGEST_PROMPT}"
SHARED = "Two engines, weights in the bundle"
TWO, ONE = f"prefill decode --dim {LENGTHS}", f"prefill --entries prefill:{LENGTHS},decode:length=1"
FORMS = {
    SHARED: f"{TWO} --simulatable",
    "One engine with two profiles, weights in the bundle": ONE,
    "One engine with two profiles, weights in it": f"{ONE} --weight-storage engine",
    "Two engines, weights in each": f"{TWO} --weight-storage engine",
}


def command(folder: Path, words: str, weights: Path) -> tuple[dict[str, Any], float]:
    began = time.monotonic()
    printed = subprocess.check_output(
        [*HLO2TRT, *words.split(), "--weights", weights, "--json"], cwd=folder
    )
    return json.loads(printed), time.monotonic() - began


def build(folder: Path, form: str, weights: Path, flags: str) -> tuple[dict[str, Any], float]:
    return command(
        folder, f"build {FORMS[form]} --state donated --names module -q {flags}", weights
    )


def export(folder: Path, checkpoint: Path, dtype: Any) -> Path:
    folder.mkdir()
    for entry, exported in llama.exported(checkpoint, dtype).items():
        (folder / entry).write_bytes(exported.serialize())
    return folder


def in_jax(checkpoint: Path) -> list[int]:
    config = json.loads((checkpoint / "config.json").read_text())
    stored = files.read([checkpoint / "model.safetensors"])
    step = jax.jit(partial(llama.step, config))
    params = {key: jax.numpy.asarray(x, np.float32) for key, x in stored.items()}
    empty = np.zeros((1, llama.CACHE_LENGTH, config["num_key_value_heads"], 64), np.float32)
    cache, tokens, position = [{"k": empty, "v": empty}] * config["num_hidden_layers"], [*PROMPT], 0
    while len(tokens) < len(PROMPT) + TOKENS:
        results = step(params, np.array([tokens[position:]]), position, cache)
        cache, position = results["cache"], len(tokens)
        tokens.append(int(results["logits"].argmax()))
    return tokens[len(PROMPT) :]


def agreement(bundle: Path, checkpoint: Path) -> int:
    with warnings.catch_warnings(action="ignore"):
        ours = llama.generate(hlo2trt.Session(bundle, simulate=True), PROMPT, TOKENS)
    return sum(a == b for a, b in zip(ours, in_jax(checkpoint), strict=True))


def main(scratch: Path) -> int:
    patterns = ["*.json", "*.safetensors"]
    first, second = (
        Path(snapshot_download(x, allow_patterns=patterns)) for x in (llama.REPOSITORY, OTHER)
    )
    half = export(scratch / "bf16", first, jax.numpy.bfloat16)
    rows, seconds, sizes, steps = [], {}, {}, {}
    for number, form in enumerate(FORMS):
        summary, seconds[form] = build(half, form, first, f"-o {number}.zip --kernels")
        prefill, steps[form] = (x["totals"] for x in (summary["kernels"], *summary["more_kernels"]))
        sizes[form] = (half / f"{number}.zip").stat().st_size
        figures = (f"{x['kernels']}, {x['bytes'] / MB:.0f}" for x in (prefill, steps[form]))
        rows.append([form, f"{sizes[form] / MB:.0f}", *figures, f"{seconds[form]:.1f}"])
    print_machine()
    print_table(
        ["Form", "Bundle, MB", "Prefill: kernels, MB", "Decode: kernels, MB", "Build, s"], rows
    )

    _, swap = command(half, "swap 0.zip -o swapped.zip", second)
    wide = export(scratch / "f32", first, np.float32)
    build(wide, SHARED, first, "-o first.zip")
    hlo2trt.swap_weights(wide / "first.zip", second, wide / "second.zip")
    same = agreement(wide / "first.zip", first), agreement(wide / "second.zip", second)

    state = hlo2trt.Bundle(half / "0.zip").manifest.state
    weights, step = (first / "model.safetensors").stat().st_size, steps[SHARED]
    floor = weights + 2 * sum(np.prod(each.shape) for each in state)
    targets = [
        ("Bundle over weights", sizes[SHARED] / weights, 1.1),
        ("Decode's bytes over weights and cache", step["bytes"] / floor, 1.1),
        ("Decode's kernels for each layer", step["kernels"] / (len(state) / 2), 12),
        ("Decode's copies to the host", step["host_copies"], 0),
        ("Swap's time over the build's", swap / seconds[SHARED], 0.2),
        (f"Of {TOKENS} tokens in f32, those that differ from JAX's", TOKENS - same[0], 0),
        ("The same after a swap", TOKENS - same[1], 0),
    ]
    print_table(
        ["Figure", "Is", "At most", "Target"],
        ([name, f"{x:.3g}", most, verdict(x <= most)] for name, x, most in targets),
    )
    if "--check" in sys.argv:
        verdicts = [
            x["verdict"] for x in build(half, SHARED, first, "-o checked.zip --check")[0]["checks"]
        ]
        print(
            "The check in bf16:", ", ".join(f"{verdicts.count(x)} {x}" for x in sorted({*verdicts}))
        )
    return int(any(x > most for _, x, most in targets))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
