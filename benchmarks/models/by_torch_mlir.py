"""Exports a pretrained model through torch-mlir, with its two ONNX twins."""

from pathlib import Path

import torch
from torch_mlir import fx

from benchmarks.models.catalogue import MODELS
from benchmarks.models.folder import HALF_TWIN, TWIN, write_module, write_sample
from benchmarks.models.pretrained import Network


def export(name: str, dynamic: bool, folder: Path) -> None:
    """The module and the f32 twin come from one traced program, so they compute the same thing."""
    model = MODELS[name]
    network = Network(model)
    write_sample(folder, model.examples(), network.expected())
    program = network.traced(dynamic)
    _write_onnx(program, folder / TWIN)
    write_module(folder, fx.export_and_import(program, output_type="stablehlo"))
    _write_onnx(Network(model, torch.float16).traced(dynamic), folder / HALF_TWIN)


def _write_onnx(program: torch.export.ExportedProgram, file: Path) -> None:
    torch.onnx.export(program, f=file, external_data=False, verbose=False)
