"""The commands that take a module: `build` and `plan`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from hlo2trt import roofline
from hlo2trt.client import Client
from hlo2trt.errors import CheckFailedError, Error, InvalidOptionsError, InvalidRequestError
from hlo2trt.files import names_zip
from hlo2trt.options import Options
from hlo2trt.progress import reporting
from hlo2trt.report import Check, Plan
from hlo2trt_service.cli import describe, flags, kernels, local
from hlo2trt_service.cli.describe import Summary
from hlo2trt_service.cli.exits import FailedChecksError, problem_as_json
from hlo2trt_service.options import FLAG_NAMES, read_labels, read_options, stem


def build(
    module: flags.Module,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            help="A name ending in .zip gets a bundle; any other, one engine.",
            show_default="MODULE's name with .engine",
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
    check: Annotated[
        bool, typer.Option("--check", help="Compare the samples, or random ones, with XLA.")
    ] = False,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    thresholds: flags.Thresholds = None,
    keep_failed: flags.KeepFailed = None,
    document: flags.Document = None,
    entry: flags.Entry = None,
    dims: flags.Dims = None,
    min_shapes: flags.MinShapes = None,
    opt_shapes: flags.OptShapes = None,
    max_shapes: flags.MaxShapes = None,
    fp16: flags.Fp16 = False,
    bf16: flags.Bf16 = False,
    precision: flags.PrecisionFlag = None,
    activations: flags.ActivationsFlag = None,
    keep_fp32: flags.KeepFp32 = None,
    tf32: flags.Tf32 = None,
    narrow_f64: flags.NarrowF64 = None,
    keep_f64: flags.KeepF64 = None,
    fallback: flags.Fallback = None,
    force_fallback: flags.ForceFallback = None,
    backend: flags.BackendFlag = None,
    gpu: flags.Gpu = None,
    compute_capabilities: flags.ComputeCapabilities = None,
    optimization_level: flags.OptimizationLevel = None,
    show_kernels: flags.Kernels = False,
    kernels_gpu: flags.KernelsGpu = None,
    record_kernels: flags.RecordKernels = None,
    server: flags.Server = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="KEY=VALUE", help="Kept by the server; repeatable."),
    ] = None,
    as_json: flags.AsJson = False,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Build a TensorRT engine, or a bundle, from a StableHLO module."""
    given = dict(locals())
    with problem_as_json(as_json):
        options = _options(given | {"check": check or None})
        output = _writable(output or Path(f"{stem(module.name)}.engine"), module)
        if show_kernels := show_kernels or bool(kernels_gpu):
            _check_kernels(options, kernels_gpu)
        with reporting(not quiet, show_log=verbose) as report:
            if server:
                with Client(server, retry_seconds=flags.RETRY_SECONDS) as client:
                    try:
                        built = client.build(
                            module,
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
                    if show_kernels:
                        summary.kernels = client.get_kernels(built, kernels_gpu)
            else:
                with local.run(
                    "build",
                    module,
                    options,
                    report,
                    weights=weights,
                    samples=samples or (),
                    single_engine=not names_zip(output),
                ) as here:
                    if here.failed_check:
                        if options.keep_failed:
                            _saved(here, output)
                        raise _with_checks(here.failed_check, here.checks, options, output)
                    summary = _saved(here, output)
                    if show_kernels:
                        summary.kernels = roofline.estimated(here.kernels, kernels_gpu)
    print(summary.model_dump_json(indent=2) if as_json else describe.build(summary))
    if summary.kernels and not as_json:
        print(f"\n{kernels.as_text(summary.kernels, verbose)}")


def plan(
    module: flags.Module,
    weights: flags.Weights = None,
    document: flags.Document = None,
    entry: flags.Entry = None,
    dims: flags.Dims = None,
    min_shapes: flags.MinShapes = None,
    opt_shapes: flags.OptShapes = None,
    max_shapes: flags.MaxShapes = None,
    fp16: flags.Fp16 = False,
    bf16: flags.Bf16 = False,
    precision: flags.PrecisionFlag = None,
    activations: flags.ActivationsFlag = None,
    keep_fp32: flags.KeepFp32 = None,
    tf32: flags.Tf32 = None,
    narrow_f64: flags.NarrowF64 = None,
    keep_f64: flags.KeepF64 = None,
    fallback: flags.Fallback = None,
    force_fallback: flags.ForceFallback = None,
    backend: flags.BackendFlag = None,
    gpu: flags.Gpu = None,
    compute_capabilities: flags.ComputeCapabilities = None,
    server: flags.Server = None,
    as_json: flags.AsJson = False,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Show how a module would be split and why, without building. -v adds every op."""
    given = dict(locals())
    with problem_as_json(as_json), reporting(not quiet) as report:
        options = _options(given)
        if server:
            with Client(server, retry_seconds=flags.RETRY_SECONDS) as client:
                found = client.plan(module, options, weights=weights, progress=report)
        else:
            with local.run("plan", module, options, report, weights=weights) as built:
                found = Plan.model_validate_json((built.folder / "plan.json").read_bytes())
    print(found.model_dump_json(indent=2) if as_json else describe.plan(found, verbose))


def _options(given: dict[str, Any]) -> Options:
    """A command's parameters that set options are named after them."""
    chosen = {name: given[name] for name in FLAG_NAMES if given.get(name) is not None}
    return read_options(flags.read_document(given["document"]), **chosen)


def _writable(output: Path, module: Path) -> Path:
    """Checked first, because a build may take an hour."""
    if output.exists() and output.samefile(module):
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
