"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import Activations, Backend, Precision
from hlo2trt.roofline import GPUS
from hlo2trt_service.options import read_json

RETRY_SECONDS = 15
ESTIMATE_HELP = f"The GPU to estimate times on: {', '.join(GPUS)}."
FILE: dict[str, Any] = {"exists": True, "dir_okay": False}
_SHAPES, _NUMERICS, _TARGET, _KERNELS = "Shapes", "Numerics", "Target", "Kernels"
_CHECK = "Check"


def _flag(help: str, panel: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


def _shapes(bound: str, help: str) -> Any:
    return _flag(help, _SHAPES, f"--{bound}Shapes", f"--{bound}-shapes", metavar="SHAPES")


Module = Annotated[Path, typer.Argument(help="StableHLO in any of its forms.", **FILE)]
Weights = Annotated[Path | None, typer.Option(help="A .safetensors or .npz of weights.", **FILE)]
Document = Annotated[
    str | None,
    typer.Option("--options", metavar="JSON|FILE", help="Any options. Flags override them."),
]
Entry = Annotated[str | None, typer.Option(help="The function to build, if not main.")]
Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="HLO2TRT_SERVER",
        help="Use this service, with the key in HLO2TRT_API_KEY, and not this machine.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show more.")]

Dims = Annotated[
    list[str] | None,
    _flag("As batch=1:8:32; repeatable.", _SHAPES, "--dim", metavar="NAME=MIN:OPT:MAX"),
]
MinShapes = Annotated[str | None, _shapes("min", "As trtexec's: in0:1x3x224x224,in1:1x8.")]
OptShapes = Annotated[str | None, _shapes("opt", "The shapes to tune for.")]
MaxShapes = Annotated[str | None, _shapes("max", "The largest shapes.")]

PrecisionFlag = Annotated[
    Precision | None,
    _flag("The operand type of f32 matrix products and convolutions.", _NUMERICS),
]
ActivationsFlag = Annotated[
    Activations | None,
    _flag("half keeps values in --precision's type between products.", _NUMERICS),
]
Fp16 = Annotated[bool, _flag("--precision fp16 with --activations half.", _NUMERICS, "--fp16")]
Bf16 = Annotated[bool, _flag("--precision bf16 with --activations half.", _NUMERICS, "--bf16")]
KeepFp32 = Annotated[
    list[str] | None,
    _flag(
        "What to leave in f32, as softmax or model.py:40-52; repeatable.",
        _NUMERICS,
        metavar="OP|FILE:LINE",
    ),
]
Tf32 = Annotated[bool | None, _flag("Let f32 matrix products round to TF32.", _NUMERICS)]
NarrowF64 = Annotated[bool | None, _flag("Compute an f64 module in f32.", _NUMERICS)]
KeepF64 = Annotated[bool | None, _flag("Run f64 in XLA, and never narrow it.", _NUMERICS)]
Rtol = Annotated[float | None, _flag("Each float's relative tolerance. Implies --check.", _CHECK)]
Atol = Annotated[float | None, _flag("Each float's absolute tolerance. Implies --check.", _CHECK)]
Thresholds = Annotated[
    list[str] | None,
    _flag(
        "As out0:min_cosine=0.999; repeatable. Implies --check.",
        _CHECK,
        "--threshold",
        metavar="[OUTPUT:]NAME=LIMIT",
    ),
]
KeepFailed = Annotated[
    bool | None, _flag("Write the output even if a check fails. The exit code stays 5.", _CHECK)
]
Fallback = Annotated[bool | None, _flag("Run in XLA what TensorRT cannot take.", _TARGET)]
ForceFallback = Annotated[
    list[str] | None, _flag("An op to run in XLA; repeatable.", _TARGET, metavar="OP")
]
BackendFlag = Annotated[
    Backend | None,
    _flag("tensorrt-rtx (the default) or tensorrt.", _TARGET, "--backend", metavar="NAME"),
]
Gpu = Annotated[str | None, _flag("Classic TensorRT: the GPU model to build on.", _TARGET)]
ComputeCapabilities = Annotated[
    list[int] | None,
    _flag(
        "TensorRT for RTX: a GPU to build for, as 89; repeatable.",
        _TARGET,
        "--compute-capability",
        metavar="N",
    ),
]
Kernels = Annotated[
    bool, _flag("Also show where the time is estimated to go, with advice.", _KERNELS, "--kernels")
]
RecordKernels = Annotated[bool | None, _flag("Keep the list of kernels; on by default.", _KERNELS)]
KernelsGpu = Annotated[
    str | None, _flag(f"{ESTIMATE_HELP} Implies --kernels.", _KERNELS, metavar="NAME")
]
OptimizationLevel = Annotated[int | None, _flag("The builder's, from 0 to 5.", _TARGET)]


def read_document(given: str | None) -> dict[str, Any]:
    if given is None or given.lstrip().startswith(("{", "[")):
        return read_json(given, InvalidOptionsError, "The options")
    try:
        content = Path(given).read_bytes()
    except OSError as error:
        raise InvalidOptionsError(f"--options {given}: {error.strerror}.") from None
    if not content.strip():  # As a step that failed to write it leaves it.
        raise InvalidOptionsError(f"--options {given}: the file is empty. Write {{}} for none.")
    return read_json(content, InvalidOptionsError, given)
