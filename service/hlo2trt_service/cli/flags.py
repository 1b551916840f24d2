"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hlo2trt.roofline import GPUS

RETRY_SECONDS = 15
ESTIMATE_HELP = f"The GPU to estimate times on: {', '.join(GPUS)}."
FILE: dict[str, Any] = {"exists": True, "dir_okay": False}

Module = Annotated[Path, typer.Argument(help="StableHLO in any of its forms.", **FILE)]
MoreModules = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Further modules. Each becomes an entry of one bundle.", show_default=False, **FILE
    ),
]
WEIGHTS_HELP = (
    "A .safetensors or .npz file, an index of shards, or a checkpoint's folder. Repeatable."
)
Weights = Annotated[list[Path] | None, typer.Option(metavar="PATH", help=WEIGHTS_HELP, exists=True)]
_QUANTIZATION: dict[str, Any] = {"rich_help_panel": "Quantization"}
Calibrate = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="PATH",
        help="An .npz of typical inputs, or a folder of them, to quantize activations. Repeatable.",
        exists=True,
        **_QUANTIZATION,
    ),
]
Scales = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Saved scales, in place of --calibrate.", **FILE, **_QUANTIZATION
    ),
]
SaveScales = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Write what calibration finds, for --scales.",
        dir_okay=False,
        **_QUANTIZATION,
    ),
]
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
