"""Builds with no server, in the same kind of child process that the service uses."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hlo2trt.builds import Stage
from hlo2trt.errors import BuilderCrashedError, Error, from_problem
from hlo2trt.files import printable, replacing
from hlo2trt.kernels import KernelReport, file_of_kernels
from hlo2trt.manifest import Manifest
from hlo2trt.options import Options
from hlo2trt.progress import OnProgress, Progress
from hlo2trt.quantization import SCALES_FILE
from hlo2trt.report import Check, Plan
from hlo2trt.weights.files import with_shards
from hlo2trt_service.builder.builder import Builder, KilledError, Output
from hlo2trt_service.builder.journal import Journal
from hlo2trt_service.builder.messages import Advanced, Kind, Outcome, StageStarted, Task
from hlo2trt_service.settings import read_settings
from hlo2trt_service.storage import archive
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.store import Reader


@dataclass(frozen=True)
class Built:
    folder: Path
    stages: list[Stage]
    checks: list[Check]
    peak_memory_bytes: int | None
    failed_check: Error | None
    """Any other error is raised."""

    @property
    def manifest(self) -> Manifest:
        return Manifest.model_validate_json((self.folder / "manifest.json").read_bytes())

    @property
    def plan(self) -> Plan:
        return Plan.model_validate_json((self.folder / "plan.json").read_bytes())

    def kernels(self, entry: str | None) -> KernelReport:
        return KernelReport.model_validate_json((self.folder / file_of_kernels(entry)).read_bytes())

    def write_engine(self, path: Path) -> None:
        self._copy(self.manifest.segments[0].file, path)

    def write_scales(self, path: Path) -> None:
        self._copy(SCALES_FILE, path)

    def write_bundle(self, path: Path) -> None:
        """The same bytes as the service would send."""
        members = {"manifest.json": Blob.of(self.folder / "manifest.json")}
        members |= {each.file: Blob(each.sha256, each.bytes) for each in self.manifest.files}
        paths = {blob.sha256: self.folder / name for name, blob in members.items()}

        def open_blob(sha256: str) -> Reader:
            return paths[sha256].open("rb")

        parts = archive.zip_parts(members, archive.crcs(members, open_blob))
        with replacing(path) as file:
            file.writelines(archive.read(parts, open_blob))

    def _copy(self, name: str, path: Path) -> None:
        with (self.folder / name).open("rb") as source, replacing(path) as file:
            shutil.copyfileobj(source, file, archive.CHUNK_BYTES)


@contextmanager
def run(
    kind: Kind,
    modules: Sequence[Path],
    options: Options,
    report: OnProgress,
    *,
    weights: Sequence[Path] = (),
    samples: Sequence[Path] = (),
    calibration: Sequence[Path] = (),
    scales: Path | None = None,
    single_engine: bool = False,
) -> Iterator[Built]:
    """The result, whose files last until the block ends."""
    settings, journal = read_settings(), Journal()
    with tempfile.TemporaryDirectory(prefix="hlo2trt-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        task = Task(
            kind=kind,
            module=_reachable(modules[0], scratch),
            more_modules=[(printable(str(x)), _reachable(x, scratch)) for x in modules[1:]],
            weights=[_reachable(x, scratch) for x in with_shards(weights) if isinstance(x, Path)],
            samples=[_reachable(sample, scratch) for sample in samples],
            calibration=[(printable(str(x)), _reachable(x, scratch)) for x in calibration],
            scales=_reachable(scales, scratch) if scales else None,
            name=printable(str(modules[0])),
            options=options,
            single_engine=single_engine,
            limits=settings.limits,
            plugin_libraries=settings.plugin_libraries,
            scratch=scratch,
        )
        report(now := Progress("start"))
        try:
            with closing(Builder(settings)) as builder, closing(builder.run(task)) as messages:
                for message in messages:
                    match message:
                        case Output(lines) if lines:
                            report(replace(now, log="\n".join([*lines, ""])))
                        case StageStarted():
                            journal.start(message.name, message.at)
                            report(now := Progress(message.name))
                        case Advanced(done=done, total=total):
                            journal.advance(done, total)
                            report(now := replace(now, done=done, total=total))
                        case Outcome():
                            outcome = message
                            journal.end()
        except KilledError:
            raise BuilderCrashedError("The builder was killed; memory may have run out.") from None
        error = from_problem(outcome.error) if outcome.error else None
        if error and not outcome.checks:
            raise type(error)(outcome.traceback) if outcome.traceback else error
        yield Built(task.folder, journal.stages, outcome.checks, outcome.peak_memory_bytes, error)


def _reachable(path: Path, scratch: Path) -> Path:
    """A name that the child can open: it has none of this process's pipes."""
    handle = Path(tempfile.mkdtemp(dir=scratch)) / "input"
    if path.is_file():
        handle.symlink_to(path.resolve())
    else:
        with path.open("rb") as pipe, handle.open("wb") as file:
            shutil.copyfileobj(pipe, file)
    return handle
