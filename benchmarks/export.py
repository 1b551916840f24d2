"""Exports the benchmarks' models through torch-mlir, torchax or JAX, static and dynamic.

python -m benchmarks.export OUT [NAME...]

Needs benchmarks/requirements-export.txt, or requirements-torchax.txt for torchax and JAX. With no
names, it writes all that the environment can. OUT/NAME holds:

    module.mlirbc  StableHLO, in f32
    sample.npz     in0, in1, … at the middle sizes, and the framework's out0, out1, … in f32
    shapes.json    A dynamic model's profile
    model.onnx     The ONNX twin. For torchax and JAX, a link to that of the torch-mlir export.
    half.onnx      Likewise, of the model after `.half()`, with the same f32 signature
"""

import argparse
import importlib
import importlib.util
from pathlib import Path
from typing import NamedTuple

from benchmarks.models.catalogue import MODELS
from benchmarks.models.folder import link_twins, write_shapes

INFIXES = {"torch_mlir": "", "torchax": "-torchax", "jax": "-jax"}


class Export(NamedTuple):
    model: str
    exporter: str
    """The package that it needs."""
    dynamic: bool

    @property
    def name(self) -> str:
        return f"{self.model}{INFIXES[self.exporter]}-{'dynamic' if self.dynamic else 'static'}"


_ALL = [
    Export(model, exporter, dynamic)
    for exporter in INFIXES
    for model in MODELS
    for dynamic in (False, True)
    if model != "t5-small" or (exporter, dynamic) == ("torch_mlir", False)
]
EXPORTS = {each.name: each for each in _ALL}


def write(export: Export, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    exporter = importlib.import_module(f"benchmarks.models.by_{export.exporter}")
    exporter.export(export.model, export.dynamic, folder)
    if export.dynamic:
        write_shapes(folder, MODELS[export.model])
    if export.exporter != "torch_mlir":
        link_twins(folder, export._replace(exporter="torch_mlir").name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXPORTS)}")
    arguments = parser.parse_args()
    possible = [name for name, each in EXPORTS.items() if importlib.util.find_spec(each.exporter)]
    for name in arguments.names:
        if name not in EXPORTS:
            parser.error(f"there is no model {name}")
        if name not in possible:
            parser.error(f"{name} needs {EXPORTS[name].exporter}, which is not installed here")
    if not possible:
        parser.error("no exporter is installed here; see benchmarks/requirements-export.txt")
    for name in arguments.names or possible:
        write(EXPORTS[name], arguments.out / name)
        print(f"Exported {name}", flush=True)


if __name__ == "__main__":
    main()
