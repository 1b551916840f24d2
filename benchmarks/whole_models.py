"""Models beyond TensorRT's layers: whether each is one engine, and how far it is from JAX.

.venv/bin/python -m benchmarks.whole_models [MODEL...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np

import hlo2trt
from benchmarks.measuring import MB, print_machine, print_table, verdict
from benchmarks.models.beyond_layers import EXAMPLES
from hlo2trt.kernels import KernelReport
from tests.service.harness import HLO2TRT

MOST_ERROR = {"fp32": 1e-4, "fp16": 1e-2}


def measure(name: str, folder: Path) -> list[list[object]]:
    example = EXAMPLES[name]()
    function, rows = jax.jit(example.function), []
    specs = jax.export.symbolic_args_specs([example.given], [example.shape])
    exported = jax.export.export(function, platforms=["cuda"])(*specs)
    (module := folder / "model").write_bytes(exported.serialize())
    wanted, bundle = np.asarray(function(example.given)), folder / "model.zip"
    for precision, most in MOST_ERROR.items():
        print(name, precision, file=sys.stderr)
        options = hlo2trt.Options(dims=example.dims, precision=precision, simulatable=True)
        flags = ["--options", options.model_dump_json(), "--kernels", "--json", "-q"]
        printed = subprocess.check_output([*HLO2TRT, "build", module, "-o", bundle, *flags])
        totals = KernelReport.model_validate(json.loads(printed)["kernels"]).totals
        model = hlo2trt.load(bundle, simulate=True)
        backends = [segment.backend for segment in model.manifest.segments]
        error = np.linalg.norm(model(example.given)[0] - wanted) / np.linalg.norm(wanted)
        counts = ", ".join(backends), totals.kernels, f"{totals.bytes / MB:.1f}", f"{error:.1e}"
        rows.append([name, precision, *counts, verdict(backends == ["tensorrt"] and error <= most)])
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(EXAMPLES)}")
    names = parser.parse_args().models or [*EXAMPLES]
    if unknown := set(names) - EXAMPLES.keys():
        parser.error(f"there is no model {unknown.pop()}")
    warnings.filterwarnings("ignore", "Simulated")
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in names for row in measure(name, Path(folder))]
    print_machine()
    print_table(["Model", "Precision", "Segments", "Kernels", "MB moved", "Error", "Target"], rows)
    return 0 if all(row[-1] == verdict(True) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
