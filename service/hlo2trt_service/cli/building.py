"""The commands that take a module: `build` and `plan`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from hlo2trt import roofline
from hlo2trt.client import Client
from hlo2trt.errors import CheckFailedError, Error, InvalidOptionsError, InvalidRequestError
from hlo2trt.files import names_zip
from hlo2trt.options import Options
from hlo2trt.progress import reporting
from hlo2trt.report import Check
from hlo2trt_service.cli import describe, flags, kernels, local
from hlo2trt_service.cli.describe import Summary
from hlo2trt_service.cli.exits import FailedChecksError, problem_as_json
from hlo2trt_service.cli.options import with_options
from hlo2trt_service.options.texts import read_labels, stem


@with_options()
def build(
    module: flags.Module,
    options: Options,
    more_modules: flags.MoreModules = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            help="A name ending in .zip gets a bundle; any other, one engine.",
            show_default="MODULE's name with .engine, or with .zip if it must be a bundle",
        ),
    ] = None,
    weights: flags.Weights = None,
    samples: Annotated[
        list[Path] | None,
        typer.Option(
            "--sample",
            metavar="FILE",
            help="An .npz of inputs, and any expected outputs.",
            **flags.FILE,
        ),
    ] = None,
    show_kernels: Annotated[
        bool,
        typer.Option("--kernels", help="Also show where the time is estimated to go, with advice."),
    ] = False,
    kernels_gpu: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{flags.ESTIMATE_HELP} Implies --kernels.")
    ] = None,
    server: flags.Server = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="KEY=VALUE", help="Kept by the server; repeatable."),
    ] = None,
    as_json: flags.AsJson = False,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Build a TensorRT engine, or a bundle, from StableHLO modules."""
    modules = [module, *(more_modules or ())]
    with problem_as_json(as_json):
        suffix = "zip" if more_modules or _asks_for_a_bundle(options) else "engine"
        output = _writable(output or Path(f"{stem(module.name)}.{suffix}"), modules)
        if show_kernels := show_kernels or bool(kernels_gpu):
            _check_kernels(options, kernels_gpu)
        with reporting(not quiet, show_log=verbose) as report:
            if server:
                with Client(server, retry_seconds=flags.RETRY_SECONDS) as client:
                    try:
                        built = client.build(
                            modules,
                            output,
                            options,
                            samples=samples or (),
                            weights=weights,
                            labels=read_labels(labels or ()),
                            progress=report,
                        )
                    except CheckFailedError as error:
                        checks = client.get(error.build_id or "").checks
                        raise _with_checks(error, checks, options, output) from None
                    summary = Summary(output=str(output), build=built.id, **built.model_dump())
                    if names_zip(output) or options.print_after:
                        summary.tell(client.get_plan(built))
                    if show_kernels:
                        summary.list_kernels(
                            lambda x: client.get_kernels(built, kernels_gpu, entry=x)
                        )
            else:
                with local.run(
                    "build",
                    modules,
                    options,
                    report,
                    weights=weights or (),
                    samples=samples or (),
                    single_engine=not names_zip(output),
                ) as here:
                    if here.failed_check:
                        if options.keep_failed:
                            _saved(here, output)
                        raise _with_checks(here.failed_check, here.checks, options, output)
                    summary = _saved(here, output)
                    summary.tell(here.plan)
                    if show_kernels:
                        summary.list_kernels(
                            lambda x: roofline.estimated(here.kernels(x), kernels_gpu)
                        )
    print(describe.as_json(summary) if as_json else describe.build(summary))
    for listed in [summary.kernels, *summary.more_kernels] if not as_json else ():
        if listed:
            print(f"\n{kernels.as_text(listed, verbose)}")


@with_options(without="Check")
def plan(
    module: flags.Module,
    options: Options,
    more_modules: flags.MoreModules = None,
    weights: flags.Weights = None,
    server: flags.Server = None,
    as_json: flags.AsJson = False,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Show how a module would be split and why, without building. -v adds every op."""
    modules = [module, *(more_modules or ())]
    with problem_as_json(as_json), reporting(not quiet) as report:
        if server:
            with Client(server, retry_seconds=flags.RETRY_SECONDS) as client:
                found = client.plan(modules, options, weights=weights, progress=report)
        else:
            with local.run("plan", modules, options, report, weights=weights or ()) as built:
                found = built.plan
    print(describe.as_json(found) if as_json else describe.plan(found, verbose))


def _asks_for_a_bundle(options: Options) -> bool:
    is_outside = options.simulatable or options.weight_storage == "bundle"
    return bool(options.entries or options.state or is_outside)


def _writable(output: Path, modules: list[Path]) -> Path:
    """Checked first, because a build may take an hour."""
    if output.exists() and any(map(output.samefile, modules)):
        raise InvalidRequestError(f"The output {output} is the module itself.")
    is_device = output.exists() and not output.is_file()
    if not is_device and not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise InvalidRequestError(f"{output.parent} is not a folder that can be written to.")
    return output


def _check_kernels(options: Options, gpu: str | None) -> None:
    """Checked first too."""
    if options.backend != "tensorrt-rtx":
        raise InvalidOptionsError("--kernels needs TensorRT for RTX: only it lists its kernels.")
    if not options.record_kernels:
        raise InvalidOptionsError("--kernels needs record_kernels, which is turned off.")
    if gpu:
        roofline.gpu_named(gpu)


def _with_checks(error: Error, checks: list[Check], options: Options, output: Path) -> Error:
    kept = [f"Wrote {output} all the same. It FAILED its check."] * options.keep_failed
    lines = [error.detail, *describe.checks(checks), *kept * bool(checks)]
    return FailedChecksError(describe.harmless(lines), error.causes, checks)


def _saved(built: local.Built, output: Path) -> Summary:
    (built.write_bundle if names_zip(output) else built.write_engine)(output)
    return Summary(
        output=str(output),
        target=built.manifest.target,
        segments=[segment.backend for segment in built.manifest.segments],
        checks=built.checks,
        stages=built.stages,
        peak_memory_bytes=built.peak_memory_bytes,
    )
