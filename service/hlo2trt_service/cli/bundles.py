"""The commands that take a bundle: `inspect` and `run`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hlo2trt.arrays import read_npz, write_npz
from hlo2trt.bundle import Bundle
from hlo2trt.errors import InvalidBundleError, InvalidInputError
from hlo2trt.files import replacing
from hlo2trt.runner import load
from hlo2trt_service.cli import describe, flags
from hlo2trt_service.cli.exits import problem_as_json

BundlePath = Annotated[Path, typer.Argument(help="A bundle's zip file or folder.", exists=True)]

_ENGINE_MAGIC = {b"vtrt": "TensorRT for RTX", b"ftrt": "classic TensorRT"}


def inspect(bundle: BundlePath, as_json: flags.AsJson = False) -> None:
    """Verify a bundle, and tell what it holds and what can load it. Needs no GPU."""
    with problem_as_json(as_json):
        opened = _open(bundle)
        opened.verify()
    if as_json:
        needs = {"requirements": describe.requirements(opened.manifest)}
        print(json.dumps(opened.manifest.model_dump(mode="json") | needs, indent=2))
    else:
        print(describe.manifest(opened.manifest))


def run(
    bundle: BundlePath,
    inputs: Annotated[
        Path | None, typer.Argument(help="An .npz with an array for each input.", **flags.FILE)
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False)] = Path("outputs.npz"),
    device: Annotated[int, typer.Option(min=0, help="The GPU's number.")] = 0,
    allow_host_code: Annotated[
        bool, typer.Option("--allow-host-code", help="Trust a version-compatible engine's code.")
    ] = False,
) -> None:
    """Run a bundle on this machine's GPU, and write its outputs as an .npz."""
    opened = _open(bundle)
    arrays = read_npz(inputs) if inputs else {}
    names = [spec.name for spec in opened.manifest.inputs]
    if missing := [name for name in names if name not in arrays]:
        found = ", ".join(arrays) or "none"
        raise InvalidInputError(f"The model needs {', '.join(missing)}. Arrays given: {found}.")
    model = load(opened, device=device, allow_host_code=allow_host_code)
    results = model(*(arrays[name] for name in names))
    named = {spec.name: result for spec, result in zip(opened.manifest.outputs, results)}
    with replacing(output) as file:
        write_npz(file, named)
    for name, result in named.items():
        print(f"{name}: {result.dtype}{list(result.shape)}")
    print(f"Wrote {output}.")


def _open(path: Path) -> Bundle:
    if path.is_file():
        with path.open("rb") as file:
            if runtime := _ENGINE_MAGIC.get(file.read(4)):
                raise InvalidBundleError(
                    f"{path} is a bare engine for {runtime}, and carries no manifest. "
                    "Build with -o NAME.zip to get a bundle."
                )
    return Bundle(path)
