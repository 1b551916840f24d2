"""The one entry that workers and the command line call: read, then compile or dry-run.

Call it on a thread with a stack of 256 MiB or more: TensorRT recurses once for each layer.
"""

import gc
import hashlib
import itertools
import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import hlo2trt.checking
import hlo2trt_conversions
import hlo2trt_plan
from hlo2trt.arrays import write_npz
from hlo2trt.errors import CheckFailedError, InvalidOptionsError, UnsupportedError
from hlo2trt.kernels import KernelReport, file_of_kernels
from hlo2trt.manifest import Manifest
from hlo2trt.options import Options
from hlo2trt.report import Check, Plan
from hlo2trt.version import __version__
from hlo2trt_conversions.driver import (
    bundling,
    checking,
    digests,
    kernels,
    planning,
    programs,
    recording,
    reporting,
    split_advice,
    targets,
)
from hlo2trt_conversions.driver.digests import fingerprint
from hlo2trt_conversions.driver.engines import Built, build_program
from hlo2trt_conversions.driver.on_gpu.engines import engines_of
from hlo2trt_conversions.driver.on_gpu.hardware import gpu_for_checks
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.quantizing import Quantizing, cautions
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.source import Source, read, signature
from hlo2trt_conversions.driver.transcripts import (
    Asking,
    Builder,
    NotReusableError,
    Replaying,
    Transcript,
)
from hlo2trt_conversions.network import backends
from hlo2trt_plan.pipeline import Measure
from hlo2trt_plan.program import Program
from hlo2trt_plan.sharing.weights import Store

__all__ = [
    "Compiled",
    "SamplesDifferError",
    "Source",
    "compile",
    "compiler_version",
    "dry_run",
    "fingerprint",
    "read",
    "register_plugins",
    "relocate",
    "signature",
    "warm_up",
]

log = logging.getLogger("hlo2trt.build")
_WARM_UP = """
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = stablehlo.dot %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}"""


@dataclass
class Compiled:
    manifest: Manifest
    plan: Plan
    checks: list[Check]
    planned: Planned
    """Of the first program."""
    kernels: KernelReport | None
    """Only TensorRT for RTX lists them."""


class SamplesDifferError(CheckFailedError):
    checks: list[Check]

    @classmethod
    def of(cls, failed: Check, checks: list[Check], *, over_budget: bool = False) -> Self:
        causes = [cause for cause in (failed.first_overflow, failed.first_departure) if cause]
        start = "The accuracy budget cannot hold, even with no layer quantized. " * over_budget
        advice = dict.fromkeys(x.advice for x in checks if x.advice and x.verdict == "failed")
        lines = [f"{start}{_title(failed)}: {failed.detail}", *map(str, causes), *advice]
        error = cls("\n".join(lines), *causes)
        error.checks = checks
        return error


def warm_up(*, builds: bool = True) -> None:
    """Pays for the first build's loading, so that forked children need not.

    Where NVIDIA's driver is installed a builder starts CUDA, so ask for no `builds` before a fork.
    """
    with tempfile.TemporaryDirectory() as scratch:
        (module := Path(scratch, "module.mlir")).write_text(_WARM_UP)
        source = read(module, Options(), scratch=Path(scratch))
        if builds:
            compile(source, Path(scratch))
        else:
            programs.prepared(source)
    gc.freeze()  # so that a child's collections do not walk, and copy, all that is loaded
    gc.set_threshold(100_000, 50, 100)  # a graph is many objects and little garbage


def register_plugins(options: Options, libraries: Sequence[Path]) -> None:
    """If the options map a call to one. A library may start CUDA, so call it after any fork."""
    if options.uses_plugins:
        backends.backend(options.backend).register_plugins(libraries)


def compiler_version(plugin_libraries: Sequence[Path] = ()) -> str:
    """Changes whenever the compiler's code does, so a cache never outlives a correction."""
    digest = hashlib.sha256()
    for library in plugin_libraries:
        digest.update(library.read_bytes())
    for package in (hlo2trt.checking, hlo2trt_plan, hlo2trt_conversions):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"


def dry_run(source: Source) -> Plan:
    backend = backends.backend(source.options.backend)
    target, (found, store) = backend.target(source.options), programs.prepared(source)
    manifests, reports = [], []
    for each, program in zip(source.every, found):
        planned = planning.plan(program, backend, each.options)
        manifests.append(reporting.manifest(each, planned, target))
        reports.append(reporting.report(each, planned, manifests[-1]))
        targets.narrow(planned, manifests[-1], reports[-1])
    return bundling.joined_plan(reports, bundling.joined_manifest(manifests), store)


def compile(
    source: Source,
    folder: Path,
    *,
    samples: Sequence[Path] = (),
    calibration: Sequence[tuple[str, Path]] = (),
    scales: Path | None = None,
    single_engine: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    timing_cache: Path | None = None,
    transcript: Path | None = None,
) -> Compiled:
    """Fills `folder`: the bundle's files, plan.json, kernels.json and sample-<k>.npz.

    `transcript` is a file to write, which `relocate` takes.
    """
    options, sources = source.asked, source.every
    backends.backend(options.backend).target(options)
    if single_engine and source.needs_runner:
        raise UnsupportedError(
            "Entries, state and weights outside the engine need a manifest, so the result is no "
            f"bare engine. {split_advice.ASK_FOR_A_BUNDLE}"
        )
    if single_engine and options.verifiable:
        raise InvalidOptionsError(
            "verifiable stores samples beside the engine, so the result is no bare engine. "
            f"{split_advice.ASK_FOR_A_BUNDLE}"
        )
    if options.uses_plugins and (samples or options.simulatable or checking.is_asked_for(options)):
        raise InvalidOptionsError(
            "A plugin cannot be simulated, so its build takes no samples, check or simulatable, "
            "and is not verifiable."
        )
    if options.check_on_gpu:
        gpu_for_checks(options)
    on_stage("plan")
    digests.start(source)
    loaders = checking.routed(source, samples)
    quantizing = Quantizing(source, folder, loaders, calibration, scales, on_stage, on_progress)
    measures = quantizing.measures
    found, store = programs.prepared(source, measures, quantizing)
    for each, program, own in zip(sources, found, loaders):
        checking.screen(each, program, own)
    builder = Asking(timing_cache)
    built = _build(sources, found, folder, single_engine, on_stage, builder)
    if transcript:
        transcript.write_text(builder.transcript.model_dump_json(), "utf-8")
    manifest = bundling.joined_manifest([each.manifest for each in built])
    bundling.write_weights(source, store, manifest, folder)
    report, launched = _write_reports(sources, built, manifest, store, folder)
    checks = []
    if samples or checking.is_asked_for(options):
        on_stage("check")
        checks = _check(sources, built, measures, loaders, manifest, folder)
    failed = [check for check in checks if check.verdict == "failed"]
    manifest.failed_check = bool(failed)
    recording.record(manifest, source, report, checks, folder)
    if options.keep_failed or not failed:
        (folder / "manifest.json").write_text(manifest.model_dump_json(indent=2), "utf-8")
    if failed:
        raise SamplesDifferError.of(failed[0], checks, over_budget=not quantizing.holds)
    return Compiled(manifest, report, checks, built[0].planned, launched)


def relocate(
    source: Source,
    folder: Path,
    transcript: Path,
    checks: list[Check],
    *,
    samples: Sequence[Path] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
) -> list[Check]:
    """Tells of an earlier build of the same graph in this source's locations, building no engine.

    Gives the checks, and leaves in `folder` only the files that replace the earlier build's.
    Raises `NotReusableError` if only a build will do.
    """

    def unless_building(stage: str) -> None:
        if stage != "build":
            on_stage(stage)

    must_check = any(map(_may_name_a_line, checks))
    if must_check and source.asked.check_on_gpu:
        raise NotReusableError("Its checks may name source lines, and need the engines.")
    on_stage("plan")
    sources, loaders = source.every, checking.routed(source, samples)
    quantizing = Quantizing(source, samples=loaders)
    measures = quantizing.measures
    found, store = programs.prepared(source, measures, quantizing)
    builder = Replaying(Transcript.model_validate_json(transcript.read_bytes()))
    with tempfile.TemporaryDirectory(dir=folder) as unwanted:
        built = _build(sources, found, Path(unwanted), False, unless_building, builder)
        builder.require_all_used()
        manifest = bundling.joined_manifest([each.manifest for each in built])
        _write_reports(sources, built, manifest, store, folder)
        if not must_check:
            return checks
        on_stage("check")
        again = _check(sources, built, measures, loaders, manifest, Path(unwanted))
    if [each.verdict for each in again] != [each.verdict for each in checks]:
        raise NotReusableError("Its checks now give other verdicts than its manifest records.")
    return again


def _may_name_a_line(check: Check) -> bool:
    """An explanation does, and so may the error of a run that a detail or a note quotes."""
    is_explained = check.first_departure or check.first_overflow or check.advice
    return bool(is_explained or check.notes or check.verdict == "inconclusive")


def _build(
    sources: Sequence[Source],
    found: Sequence[Program],
    folder: Path,
    single_engine: bool,
    on_stage: Callable[[str], None],
    builder: Builder,
) -> list[Built]:
    build = partial(build_program, folder, single_engine, on_stage, builder)
    built: list[Built] = []
    for each, program in zip(sources, found):
        built.append(build(each, program, sum(len(x.manifest.segments) for x in built)))
    return built


def _write_reports(
    sources: Sequence[Source],
    built: Sequence[Built],
    manifest: Manifest,
    store: Store,
    folder: Path,
) -> tuple[Plan, KernelReport | None]:
    launched = _write_kernels(sources, built, manifest, folder)
    report = bundling.joined_plan([each.report for each in built], manifest, store)
    (folder / "plan.json").write_text(report.model_dump_json(), "utf-8")
    return report, launched


def _write_kernels(
    sources: Sequence[Source], built: Sequence[Built], manifest: Manifest, folder: Path
) -> KernelReport | None:
    """One file for each entry. Gives the first's, and adds what they warn of to the plans."""
    reports, names = [], manifest.entry_names
    for source, each in zip(sources, built):
        for entry, (profile, *_) in source.profiles.items():
            if report := kernels.of_build(each.planned, each.listings, source.options, profile):
                costs = cautions.of_bytes(each.report.quantization, report, entry)
                for warning in (*kernels.warnings_in(report), *costs):
                    log.warning("%s", warning)
                    each.report.warnings.append(warning)
                if len(names) > 1:
                    report.entry, report.entries = entry, names
                    for kernel in report.kernels:
                        kernel.segment = manifest.entries[entry].segments[kernel.segment]
                name = file_of_kernels(None if report.entry == names[0] else report.entry)
                (folder / name).write_text(report.model_dump_json(), "utf-8")
                reports.append(report)
    return next(iter(reports), None)


def _check(
    sources: Sequence[Source],
    built: Sequence[Built],
    measures: Sequence[Measure | None],
    loaders: Sequence[checking.Loaders],
    manifest: Manifest,
    folder: Path,
) -> list[Check]:
    """A program with no sample of the caller's gets random ones, if a check is asked for."""
    checks, numbers = [], itertools.count(sum(map(len, loaders)))
    is_asked_for = checking.is_asked_for(sources[0].asked)
    has_entries = len(sources) > 1 or len(sources[0].profiles) > 1
    for source, each, measure, own in zip(sources, built, measures, loaders):
        samples = {number: checking.Sample(load) for number, load in own.items()}
        if is_asked_for and not samples:
            samples = {next(numbers): x for x in checking.random_samples(each.manifest)}
        with Session(source.limits) as session, engines_of(source, manifest, folder) as engines:
            if is_asked_for:
                session.start()  # it loads while the first sample is simulated
            checker = checking.Keeper(session, source, each.planned, measure, engines)
            for index, sample in samples.items():
                check, outputs = checker.check(index, sample)
                check.entry = ", ".join(source.profiles) if has_entries else None
                if outputs:
                    write_npz(folder / f"sample-{index}.npz", outputs)
                if outputs and source.asked.verifiable:
                    manifest.samples.append(checker.keep(index, sample, outputs, folder))
                told = _title(check), check.verdict, check.ran_on, check.detail or ""
                log.info("%s %s on %s. %s", *told)
                checks.append(check)
    return sorted(checks, key=lambda check: check.sample)


def _title(check: Check) -> str:
    of = f" of {check.entry}" if check.entry else ""
    return f"Sample {check.sample}{of}" + (f" ({check.inputs})" if check.inputs else "")
