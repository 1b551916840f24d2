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
from typing import Any

import plan
from conversions import backends, building, checking, kernels, measuring, planning, reporting
from conversions.conversion import Conversion, has_definition
from conversions.planning import Planned
from conversions.source import Source, fingerprint, read, signature
from hlo2trt.arrays import read_npz, write_npz
from hlo2trt.errors import BuilderError, CheckFailedError, InvalidModuleError
from hlo2trt.kernels import KernelReport
from hlo2trt.manifest import Manifest, Segment
from hlo2trt.options import Options
from hlo2trt.report import Check, Plan
from hlo2trt.version import __version__
from plan.graph.ssa import Op
from plan.program import Measure, Program, optimise
from plan.segmentation.segments import with_copies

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
    for package in (Path(plan.__file__).parent, Path(__file__).parent):
        for file in sorted(package.rglob("*.py")):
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
    if samples or options.check:
        on_stage("check")
        checker = checking.Checker(source, planned, measure)
        checks = _check(checker, loaders or checking.random_samples(manifest), folder)
    (folder / "manifest.json").write_text(manifest.model_dump_json(indent=2), "utf-8")
    return Compiled(manifest, report, checks, planned, launched)


def _program(source: Source, measure: Measure | None = None) -> Program:
    if not source.module.main.results:
        raise InvalidModuleError(f"The function {source.module.entry} returns nothing.")
    return with_copies(optimise(source.module, source.options, source.limits, measure=measure))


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
    checker: checking.Checker, samples: Sequence[Callable[[], checking.Arrays]], folder: Path
) -> list[Check]:
    checks = []
    for index, load in enumerate(samples):
        check, outputs = checker.check(index, load())
        write_npz(folder / f"sample-{index}.npz", outputs)
        log.info("Sample %d %s. %s", index, check.status, check.detail or "")
        checks.append(check)
    if failed := [check for check in checks if check.status == "failed"]:
        causes = [failed[0].first_departure] if failed[0].first_departure else []
        lines = [f"Sample {failed[0].sample}: {failed[0].detail}", *map(str, causes)]
        error = SamplesDifferError("\n".join(lines), *causes)
        error.checks = checks
        raise error
    return checks
