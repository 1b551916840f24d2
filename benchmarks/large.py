"""A module with gigabytes of weights, built through the service: how much memory it takes.

.venv/bin/python -m benchmarks.large [FORM...]
"""

import argparse
import math
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import (
    MB,
    MiB,
    in_child,
    print_machine,
    print_table,
    request_engine,
    verdict,
)
from hlo2trt.options import Options
from tests.service.harness import Deployment

WIDTH = 4096
LAYER_BYTES = WIDTH * WIDTH * 4
FORMS = {"bytecode": "Bytecode, `dense_resource`", "portable": "Portable artifact, `dense`"}
MOST_TIMES_THE_WEIGHTS, MOST_API_MIB = 4, 400


def write_module(file: Path, layers: int, form: str) -> None:
    """Dense layers with tanh. The weights are random, since equal ones would be stored once."""
    from jax.interpreters.mlir import make_ir_context
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    row, matrix = f"tensor<1x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    body = "".join(
        f"""%w{k} = stablehlo.constant dense<0.0> : {matrix}
        %y{k} = stablehlo.dot %x{k}, %w{k} : ({row}, {matrix}) -> {row}
        %x{k + 1} = stablehlo.tanh %y{k} : {row}
        """
        for k in range(layers)
    )
    text = f"func.func @main(%x0: {row}) -> {row} {{ {body} return %x{layers} : {row} }}"
    with make_ir_context(), file.open("wb") as sink:
        module, random = ir.Module.parse(text), np.random.default_rng(0)
        for op in module.body.operations[0].regions[0].blocks[0]:
            if op.operation.name == "stablehlo.constant":
                weights = (random.random((WIDTH, WIDTH), np.float32) - 0.5) / math.sqrt(WIDTH)
                op.attributes["value"] = (
                    ir.DenseResourceElementsAttr.get_from_buffer(weights, "w", op.result.type)
                    if form == "bytecode"
                    else ir.DenseElementsAttr.get(weights)
                )
        if form == "bytecode":
            module.operation.write_bytecode(sink)
        else:
            version = stablehlo.get_current_version()
            sink.write(stablehlo.serialize_portable_artifact(module, version))


def peak_bytes(pid: int) -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024


def measure(form: str, layers: int) -> tuple[list[str], bool]:
    """A row of the table, and whether it meets both targets."""
    with tempfile.TemporaryDirectory() as folder:
        module, engine = Path(folder, "module.mlirbc"), Path(folder, "engine")
        in_child(write_module, module, layers, form)
        with Deployment(Path(folder)) as service:
            served = request_engine(service, module, Options(), engine)
            api = peak_bytes(service.api.process.pid)
        engine_bytes = engine.stat().st_size
    weights, worker = layers * LAYER_BYTES, served.build.peak_memory_bytes
    assert worker
    met = worker < MOST_TIMES_THE_WEIGHTS * weights and api < MOST_API_MIB * MiB
    return [
        FORMS[form],
        f"{weights / MB:,.0f}",
        f"{engine_bytes / MB:,.0f}",
        f"{sum(served.stages.values()):.0f}",
        f"{sum(served.cpu.values()):.0f}",
        f"{worker / MiB:,.0f}",
        f"{worker / weights:.2f}x",
        f"{api / MiB:.0f}",
        verdict(met),
    ], met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("forms", nargs="*", metavar="FORM", help=f"of {', '.join(FORMS)}")
    parser.add_argument("--gigabytes", type=float, default=3, help="of weights")
    arguments = parser.parse_args()
    if unknown := set(arguments.forms) - FORMS.keys():
        parser.error(f"there is no form {unknown.pop()}")

    layers = math.ceil(arguments.gigabytes * 1e9 / LAYER_BYTES)
    rows, met = zip(*(measure(form, layers) for form in arguments.forms or FORMS))
    print_machine()
    sizes = ["Form", "Weights, MB", "Engine, MB", "Time, s", "CPU time, s"]
    print_table([*sizes, "Worker, MiB", "Worker / weights", "API, MiB", "Targets"], rows)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
