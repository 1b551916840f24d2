"""The `hlo2trt` command. It loads neither jaxlib nor TensorRT: a child process does."""

import sys
from typing import Annotated

import typer

from hlo2trt.errors import Error
from hlo2trt.terminal import visible
from hlo2trt.version import __version__
from hlo2trt_service.cli import building, bundles, daemons, diff, kernels
from hlo2trt_service.cli.exits import exit_code

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    building.build,
    building.plan,
    kernels.kernels,
    bundles.inspect,
    diff.diff,
    bundles.run,
    bundles.swap,
    daemons.serve,
    daemons.worker,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hlo2trt {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """StableHLO in, serialized TensorRT engines out."""


def main() -> None:
    try:
        app()
    except Error as error:
        print(visible(f"error: {error}"), file=sys.stderr)
        sys.exit(exit_code(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(visible(f"error: {place}{error.strerror}"), file=sys.stderr)
        sys.exit(1)
