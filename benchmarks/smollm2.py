"""Exports SmolLM2-135M in bf16, with a right and a wrong sample, to try the check on.

Run it where torch-mlir is installed: python -m benchmarks.smollm2 FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch_mlir import fx

from benchmarks.models.catalogue import DECODER, Input, Model
from benchmarks.models.folder import write_module
from benchmarks.models.pretrained import Network

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The capital of France is Paris, and the river that runs through it is the Seine."
TOKENS = 16


def main(folder: Path) -> None:
    sentence = tuple(transformers.AutoTokenizer.from_pretrained(REPOSITORY)(TEXT).input_ids)
    ids = Input("input_ids", (1, TOKENS), np.int64, sentence)
    model = Model((ids,), REPOSITORY, "LlamaForCausalLM", config=DECODER)
    network = Network(model, torch.bfloat16)
    (inputs,), (logits,) = model.examples(), network.expected()
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "right.npz", in0=inputs, out0=logits)
    np.savez(folder / "scaled.npz", in0=inputs, out0=logits * 1.03)
    write_module(folder, fx.export_and_import(network.traced(False), output_type="stablehlo"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
