"""The one entry that workers and the command line call: read, then compile or dry-run.

Call it on a thread with a stack of 256 MiB or more: TensorRT recurses once for each layer.
"""

import gc
import hashlib
import logging
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import hlo2trt_conversions
import hlo2trt_plan
from hlo2trt.arrays import read_npz, write_npz
from hlo2trt.errors import BuilderError, CheckFailedError, InvalidModuleError
from hlo2trt.kernels import KernelReport
from hlo2trt.manifest import Manifest, Segment
from hlo2trt.options import Options
from hlo2trt.report import Check, Plan
from hlo2trt.version import __version__
from hlo2trt_conversions.driver import building, checking, kernels, measuring, planning, reporting
from hlo2trt_conversions.driver.conversion import Conversion, has_definition
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.source import Source, fingerprint, read, signature
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.pipeline import Measure, optimise
from hlo2trt_plan.program import Program
from hlo2trt_plan.segmentation.segments import with_copies

__all__ = [
    "Compiled",
    "SamplesDifferError",
    "Source",
    "compile",
    "compiler_version",
    "dry_run",
    "fingerprint",
    "read",
    "signature",
    "warm_up",
]

log = logging.getLogger("hlo2trt.build")
_MOST_REJECTIONS = 16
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
    kernels: KernelReport | None
    """Only TensorRT for RTX lists them."""


class SamplesDifferError(CheckFailedError):
    checks: list[Check]

    @classmethod
    def of(cls, failed: Check, checks: list[Check]) -> Self:
        causes = [cause for cause in (failed.first_overflow, failed.first_departure) if cause]
        error = cls("\n".join([f"{_title(failed)}: {failed.detail}", *map(str, causes)]), *causes)
        error.checks = checks
        return error


def warm_up() -> None:
    """Pays for the first build's loading, so that forked children need not."""
    with tempfile.TemporaryDirectory() as scratch:
        (module := Path(scratch, "module.mlir")).write_text(_WARM_UP)
        compile(read(module, Options(), scratch=Path(scratch)), Path(scratch))
    gc.freeze()  # so that a child's collections do not walk, and copy, all that is loaded
    gc.set_threshold(100_000, 50, 100)  # a graph is many objects and little garbage


def compiler_version() -> str:
    """Changes whenever the compiler's code does, so a cache never outlives a correction."""
    digest = hashlib.sha256()
    for package in (hlo2trt_plan, hlo2trt_conversions):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"


def dry_run(source: Source) -> Plan:
    backend = backends.backend(source.options.backend)
    target = backend.target(source.options)
    planned = planning.plan(_program(source), backend, source.options)
    return reporting.report(source, planned, reporting.manifest(source, planned, target))


def compile(
    source: Source,
    folder: Path,
    *,
    samples: Sequence[Path] = (),
    single_engine: bool = False,
    on_stage: Callable[[str], None] = lambda stage: None,
    timing_cache: Path | None = None,
) -> Compiled:
    """Fills `folder`: manifest.json, plan.json, kernels.json, segments and sample-<k>.npz."""
    options, backend = source.options, backends.backend(source.options.backend)
    target, rejected, by_definition = backend.target(options), dict[Op, str](), set[Op]()
    on_stage("plan")
    loaders = [partial(read_npz, path, source.limits.decompressed_bytes) for path in samples]
    measure = partial(measuring.peaks, source, loaders) if samples else None
    program = _program(source, measure)
    while True:
        on_stage("convert")
        planned = planning.plan(
            program,
            backend,
            options,
            single_engine=single_engine,
            rejected=rejected,
            by_definition=by_definition,
        )
        manifest = reporting.manifest(source, planned, target)
        report = reporting.report(source, planned, manifest)
        _log(report)
        on_stage("build")
        listings: dict[int, str] = {}
        rejection = _build(source, planned, manifest, report, listings, folder, timing_cache)
        if not rejection:
            break
        op, reason = rejection
        cause = planning.refusal(op, reason)
        if has_definition(op) and op not in by_definition:
            by_definition.update(x for x in program.graph.body.ops if x.name == op.name)
        elif (
            options.fallback
            and not single_engine
            and op not in rejected
            and len(rejected) < _MOST_REJECTIONS
        ):
            rejected[op] = reason
        else:
            raise BuilderError.because(cause)
        log.warning("%s Planning again.", cause)
    (folder / "plan.json").write_text(report.model_dump_json(), "utf-8")
    if launched := kernels.of_build(planned, listings, options):
        (folder / "kernels.json").write_text(launched.model_dump_json(), "utf-8")
    checks = []
    if samples or checking.is_asked_for(options):
        on_stage("check")
        chosen = [*map(checking.Sample, loaders)] or checking.random_samples(manifest)
        checks = _check(source, planned, measure, chosen, folder)
    failed = [check for check in checks if check.verdict == "failed"]
    manifest.failed_check = bool(failed)
    if options.keep_failed or not failed:
        (folder / "manifest.json").write_text(manifest.model_dump_json(indent=2), "utf-8")
    if failed:
        raise SamplesDifferError.of(failed[0], checks)
    return Compiled(manifest, report, checks, planned, launched)


def _program(source: Source, measure: Measure | None = None) -> Program:
    if not source.module.main.results:
        raise InvalidModuleError(f"The function {source.module.entry} returns nothing.")
    program = optimise(source.module, source.options, source.limits, measure=measure)
    checking.require_known_outputs(source.options, program.output_names)
    return with_copies(program)


def _log(report: Plan) -> None:
    for index, segment in enumerate(report.segments):
        layers = f", layers: {sum(segment.layers.values())}" if segment.layers else ""
        log.info("Segment %d: %s. Ops: %d%s.", index, segment.backend, len(segment.ops), layers)


def _build(
    source: Source,
    planned: Planned,
    manifest: Manifest,
    report: Plan,
    listings: dict[int, str],
    folder: Path,
    timing_cache: Path | None,
) -> tuple[Op, str] | None:
    """Writes every segment's file, or else gives the op that the builder rejects, and why."""
    for index, (part, spec) in enumerate(zip(planned.parts, manifest.segments)):
        data: Any = part
        if isinstance(part, Conversion):
            try:
                data = building.build(planned, part, source.options, timing_cache)
            except building.Rejection as rejection:
                for earlier in manifest.segments:
                    (folder / earlier.file).unlink(missing_ok=True)
                op = building.first_rejected(planned, part, source.options)
                return op, f"the builder rejects it: {str(rejection).rstrip('. ')}"
            report.segments[index].activation_bytes = part.net.backend.activation_bytes
            listings[index] = part.net.backend.listing or ""
        _write(memoryview(data), spec, folder)
    return None


def _write(data: memoryview, spec: Segment, folder: Path) -> None:
    with ThreadPoolExecutor(1) as aside:
        written = aside.submit((folder / spec.file).write_bytes, data)
        spec.sha256, spec.bytes = hashlib.sha256(data).hexdigest(), written.result()


def _check(
    source: Source,
    planned: Planned,
    measure: Measure | None,
    samples: Sequence[checking.Sample],
    folder: Path,
) -> list[Check]:
    checks = []
    with Session(source.limits) as session:
        if checking.is_asked_for(source.options):
            session.start()  # it loads while the first sample is simulated
        checker = checking.Checker(session, source, planned, measure)
        for index, sample in enumerate(samples):
            check, outputs = checker.check(index, sample)
            if outputs:
                write_npz(folder / f"sample-{index}.npz", outputs)
            log.info("%s %s. %s", _title(check), check.verdict, check.detail or "")
            checks.append(check)
    return checks


def _title(check: Check) -> str:
    return f"Sample {check.sample}" + (f" ({check.inputs})" if check.inputs else "")
