"""Exports five pretrained models through torch-mlir, static and dynamic, each with its ONNX twin.

python -m benchmarks.export OUT [NAME...]

Needs benchmarks/requirements-export.txt. Writes OUT/NAME/{module.mlirbc,model.onnx} and, for a
dynamic model, shapes.json.
"""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch_mlir import fx


class Axis(NamedTuple):
    """A size that is free in a dynamic export, and `opt` in a static one."""

    name: str
    min: int
    opt: int
    max: int


BATCH, TOKENS = Axis("batch", 1, 2, 4), Axis("tokens", 2, 128, 256)


@dataclass(frozen=True)
class Model:
    repository: str
    architecture: str
    shape: tuple[int | Axis, ...]
    """Of every input."""
    inputs: tuple[str, ...] = ("pixel_values",)
    dtype: torch.dtype = torch.float32
    part: str = ""
    config: dict[str, Any] = field(default_factory=dict)

    def shape_at(self, point: str) -> list[int]:
        return [getattr(size, point) if isinstance(size, Axis) else size for size in self.shape]


IMAGE = (BATCH, 3, 224, 224)
TEXT = (BATCH, TOKENS), ("input_ids", "attention_mask"), torch.int64
MODELS = {
    "resnet-50": Model("microsoft/resnet-50", "ResNetForImageClassification", IMAGE),
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", "BertModel", *TEXT),
    "distilgpt2": Model(
        "distilbert/distilgpt2",
        "GPT2LMHeadModel",
        *TEXT,
        # torch-mlir cannot lower this model's fused attention.
        config={"attn_implementation": "eager", "use_cache": False},
    ),
    "vit-b16": Model("google/vit-base-patch16-224", "ViTForImageClassification", IMAGE),
    "whisper-tiny": Model(
        "openai/whisper-tiny",
        "WhisperModel",
        (BATCH, 80, 3000),
        ("input_features",),
        part="encoder",
    ),
}
EXPORTS = {
    f"{name}-{mode}": (model, mode == "dynamic")
    for name, model in MODELS.items()
    for mode in ("static", "dynamic")
    if (name, mode) != ("whisper-tiny", "dynamic")
}


class Pretrained(torch.nn.Module):
    """Takes and returns plain tensors, by position."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        whole = getattr(transformers, model.architecture).from_pretrained(
            model.repository, dtype=torch.float32, **model.config
        )
        self.network, self.keywords = whole.get_submodule(model.part), model.inputs
        # A buffer outside the state dict is invisible to torch-mlir's importer.
        for layer in self.modules():
            for name, buffer in list(layer.named_buffers(recurse=False)):
                layer.register_buffer(name, buffer, persistent=True)
        self.eval().requires_grad_(False)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.network(**dict(zip(self.keywords, inputs))).to_tuple()


def export(model: Model, dynamic: bool, folder: Path) -> None:
    """Both files come from one traced program, so they compute the same thing."""
    examples = tuple(torch.ones(model.shape_at("opt"), dtype=model.dtype) for _ in model.inputs)
    free = {
        index: torch.export.Dim(size.name, min=size.min, max=size.max)
        for index, size in enumerate(model.shape)
        if isinstance(size, Axis)
    }
    program = torch.export.export(
        Pretrained(model), examples, dynamic_shapes=((free,) * len(examples),) if dynamic else None
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(program, f=folder / "model.onnx", external_data=False, verbose=False)
    module = fx.export_and_import(program, output_type="stablehlo")
    with (folder / "module.mlirbc").open("wb") as file:
        module.operation.write_bytecode(file)
    if dynamic:
        bounds = {point: model.shape_at(point) for point in ("min", "opt", "max")}
        profile = {f"in{index}": bounds for index in range(len(examples))}
        (folder / "shapes.json").write_text(json.dumps(profile) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXPORTS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - EXPORTS.keys():
        parser.error(f"there is no model {unknown.pop()}")
    for name in arguments.names or EXPORTS:
        export(*EXPORTS[name], arguments.out / name)
        print(f"Exported {name}", flush=True)


if __name__ == "__main__":
    main()
