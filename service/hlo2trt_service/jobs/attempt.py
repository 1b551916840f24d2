"""One try at one build: fetch its uploads, run the builder, store what it made."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from hlo2trt.errors import BlobMissingError, Cause, Error, StorageFullError, UnavailableError
from hlo2trt.manifest import Manifest
from hlo2trt.quantization import SCALES_FILE
from hlo2trt_service import logs
from hlo2trt_service.builder.builder import Builder, KilledError, NotStartedError, Output
from hlo2trt_service.builder.journal import Journal
from hlo2trt_service.builder.messages import (
    Advanced,
    Earlier,
    Fingerprint,
    Outcome,
    StageStarted,
    Task,
)
from hlo2trt_service.failures import CANNOT_WRITE, explain
from hlo2trt_service.jobs.cache import (
    TIMING_CACHE,
    TRANSCRIPT,
    builder_key,
    depends_on_locations,
    graph_key,
)
from hlo2trt_service.jobs.lanes import target_for
from hlo2trt_service.jobs.leases import Job, Progress
from hlo2trt_service.jobs.probes import Probes
from hlo2trt_service.jobs.results import Result
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.catalogue import LostError

REPORT_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 2
_MAYBE_THE_NODES_FAULT = BlobMissingError.code, StorageFullError.code, UnavailableError.code

T = TypeVar("T")

logger = logging.getLogger(__name__)


class _InterruptedError(Exception):
    """The build goes back to the queue. It is `counted` if the build itself may be the cause."""

    def __init__(self, why: str, *, counted: bool = False) -> None:
        self.why, self.counted = why, counted


def _outage(problem: str, *, counted: bool = False) -> _InterruptedError:
    return _InterruptedError(f"of an outage: {problem.rstrip('.')}", counted=counted)


def _afresh(task: Task, folder: str) -> Task:
    """For another child, out of the way of what the last one left. It does not ask the cache."""
    (scratch := task.scratch / folder).mkdir()
    return task.model_copy(update={"scratch": scratch, "fingerprint": False})


class Attempt:
    def __init__(self, jobs: Jobs, builder: Builder, probes: Probes, job: Job) -> None:
        self._jobs, self._builder, self._probes, self.job = jobs, builder, probes, job
        self._stopped = threading.Event()
        self._journal = Journal(jobs.folder.path)
        self._unreported = ""
        self._reported_at = time.monotonic()
        self._peak_memory_bytes: int | None = None
        target = target_for(job.kind, job.request.options, builder.offer)
        self._builder_key = builder_key(builder.offer.compiler_version, target)

    def stop(self) -> None:
        """Kills the build within a tick. If it still holds its lease, it is queued again."""
        self._stopped.set()

    def run(self) -> None:
        logger.info("started")
        try:
            self._finish(self._result())
        except _InterruptedError as interruption:
            self._release(interruption.why, counted=interruption.counted)
        except CANNOT_WRITE as error:  # The result was refused, though every probe passes.
            why = _outage(error.detail).why
            self._release(why, counted=not isinstance(error, StorageFullError))

    def _result(self) -> Result:
        scratch = None
        try:
            scratch = self._jobs.folder.scratch()
            result = self._build(Path(scratch.name))
        except _InterruptedError:
            raise
        except NotStartedError:
            raise _InterruptedError("its worker's builder was down") from None
        except KilledError:
            raise _InterruptedError("its process was killed by SIGKILL", counted=True) from None
        except Exception as exception:
            if not isinstance(exception, Error):
                logger.exception("attempt failed")
            result = Result(error=explain(exception).problem)
        finally:
            was_removed = scratch and not Path(scratch.name).exists()
            if scratch:
                scratch.cleanup()  # Before the result is written: on a full disk, it makes room.
        if result.error and was_removed:
            raise _InterruptedError("its scratch folder was removed")
        if result.error and result.error.code in _MAYBE_THE_NODES_FAULT:
            if problem := self._probes.look_again():
                raise _outage(problem)
            if result.error.code == UnavailableError.code:
                raise _outage(result.error.detail, counted=True)
        return result

    def _build(self, scratch: Path) -> Result:
        self._journal.start("read")
        task = self._task(scratch)
        result = Result(builder_key=self._builder_key)
        if earlier := self._run(task, result):
            if depends_on_locations(self.job.request):
                return earlier
            if relocated := self._relocated(earlier, task):
                return relocated
            task = _afresh(task, "rebuilding")
            # The killed child may have been writing its timing cache.
            task.timing_cache = self._timings(task.scratch)
            self._run(task, result)
        self._store(task, result)
        return result

    def _run(self, task: Task, result: Result) -> Result | None:
        """Fills in `result`, unless it first finds an earlier one of the same graph."""
        with closing(self._builder.run(task)) as messages:
            for message in messages:
                match message:
                    case Output(lines):
                        self._journal.write(lines)
                    case StageStarted(name=name, at=at):
                        self._journal.start(name, at)
                    case Advanced(done=done, total=total):
                        self._journal.advance(done, total)
                    case Fingerprint(digest=digest):
                        result.graph_key = graph_key(digest, self.job.request)
                        with suppress(*CANNOT_WRITE):  # Building goes on without the cache.
                            if earlier := self._jobs.cache.by_graph(
                                result.graph_key, self._builder_key, task.single_engine
                            ):
                                return earlier
                    case Outcome():
                        result.error, result.checks = message.error, message.checks
                        self._peak_memory_bytes = message.peak_memory_bytes
                        if message.traceback:
                            logger.error("bug", extra=logs.fields(traceback=message.traceback))
                self._check_in()
        return None

    def _relocated(self, earlier: Result, task: Task) -> Result | None:
        """The same bundle, with a plan, kernels and checks that name this module's lines."""
        blob = earlier.files.get(TRANSCRIPT)
        if not (transcript := blob and self._fetch(blob.sha256, task.scratch)):
            return None
        task = _afresh(task, "relocating")
        task.earlier = Earlier(transcript=transcript, checks=earlier.checks)
        self._run(task, told := Result())
        if told.error:
            self._journal.write([f"Build {earlier.reused_from} is not reused. {told.error.detail}"])
            return None
        self._journal.start("store")
        files = earlier.files | {path.name: self._keep(path) for path in task.folder.iterdir()}
        result = replace(earlier, files=files, checks=told.checks)
        # The earlier build may have been deleted meanwhile, and its files collected.
        return result if self._patiently(partial(self._jobs.cache.holds, result)) else None

    def _task(self, scratch: Path) -> Task:
        request = self.job.request

        modules = [request.module, *(each.sha256 for each in request.more_modules)]
        ranges = [*(each.sha256 for each in request.calibration), *filter(None, [request.scales])]
        uploads = dict.fromkeys([*modules, *request.weight_files, *request.samples, *ranges])
        # All are tried, so that the caller can replace all that are damaged in one go.
        paths = {digest: path for digest in uploads if (path := self._fetch(digest, scratch))}
        if lost := [digest for digest in uploads if digest not in paths]:
            raise BlobMissingError.because(
                *(Cause(message=f"The upload {x} is damaged or no longer stored.") for x in lost),
                advice="Upload it again.",
            )
        return Task(
            kind=self.job.kind,
            module=paths[request.module],
            more_modules=[(each.name, paths[each.sha256]) for each in request.more_modules],
            weights=[paths[digest] for digest in request.weight_files],
            samples=[paths[digest] for digest in request.samples],
            calibration=[(each.name, paths[each.sha256]) for each in request.calibration],
            scales=paths[request.scales] if request.scales else None,
            name=request.name,
            options=request.options,
            single_engine=request.single_engine,
            limits=self._jobs.settings.limits,
            plugin_libraries=self._jobs.settings.plugin_libraries,
            scratch=scratch,
            timing_cache=self._timings(scratch),
            fingerprint=True,
            transcript=None if depends_on_locations(request) else scratch / TRANSCRIPT,
        )

    def _timings(self, scratch: Path) -> Path | None:
        """A copy of the latest timing cache. Only classic TensorRT times kernels as it builds."""
        if self.job.request.options.backend != "tensorrt":
            return None
        if latest := self._jobs.cache.latest_timings(self._builder_key):
            if earlier := self._fetch(latest.sha256, scratch):
                shutil.copyfile(earlier, scratch / TIMING_CACHE)
        return scratch / TIMING_CACHE

    def _fetch(self, digest: str, scratch: Path) -> Path | None:
        # No work is lost yet by leaving the build to a worker that is better off.
        seconds = 2 * self._jobs.settings.io_timeout_seconds
        try:
            return self._patiently(partial(self._jobs.blobs.fetch, digest, scratch), seconds)
        except LostError:
            return None

    def _store(self, task: Task, result: Result) -> None:
        known = {}
        is_kept = task.options.keep_failed and result.checks
        if result.error and not is_kept:
            # What explains a failed check is worth keeping; its engines are only if asked for.
            explaining = [task.folder / "plan.json", *task.folder.glob("sample-*.npz")]
            explaining.append(task.folder / SCALES_FILE)  # The next try need not calibrate.
            paths = [path for path in explaining if result.checks and path.exists()]
        else:
            self._journal.start("store")
            paths = list(task.folder.iterdir())
            paths += [x for x in (task.timing_cache, task.transcript) if x and x.exists()]
            if task.kind == "build":
                manifest = Manifest.model_validate_json(
                    (task.folder / "manifest.json").read_bytes()
                )
                result.target = manifest.target
                result.segments = [segment.backend for segment in manifest.segments]
                result.entries = [*manifest.entries]
                known = {s.file: Blob(s.sha256, s.bytes) for s in manifest.files}
        for path in {*paths, *(task.folder / name for name in known)}:
            result.files[path.name] = self._keep(path, known.get(path.name))

    def _keep(self, path: Path, known: Blob | None = None) -> Blob:
        blob = known or Blob.of(path)
        self._patiently(partial(self._jobs.blobs.add, (blob, path)))
        return blob

    def _patiently(
        self,
        step: Callable[[], T],
        seconds: float | None = None,
        awaited: tuple[type[Error], ...] = (UnavailableError,),
    ) -> T:
        """Waits out an outage. What fails while all parts are well is no outage, and is raised."""
        seconds = self._jobs.settings.max_outage_seconds if seconds is None else seconds
        pause, deadline = 0.1, None
        while deadline is None or time.monotonic() < deadline:
            try:
                return step()
            except awaited as error:
                if deadline is None:
                    deadline = time.monotonic() + seconds
                    logger.warning("waiting: %s", error)
                    self._journal.write([f"{error} Waiting for it."])
                    self._probes.ask()
            self._stopped.wait(pause)
            self._check_in()
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
        if problem := self._probes.look_again():
            raise _outage(problem)
        return step()

    def _check_in(self) -> None:
        if self._stopped.is_set():
            raise _InterruptedError("its worker was shut down")
        has_news = self._journal.has_news or self._unreported
        if has_news and time.monotonic() - self._reported_at > REPORT_SECONDS:
            # Limits are watched on this thread, so it does not wait for what is known to be away.
            if not self._probes.problems["database"]:
                self._report()
            self._reported_at = time.monotonic()

    def _report(self) -> None:
        with suppress(*CANNOT_WRITE):  # An hour's build is worth more than a prompt log.
            self._jobs.leases.report(self.job, self._progress())
            self._unreported = ""

    def _progress(self) -> Progress:
        self._unreported += self._journal.take_log()
        return Progress(self._journal.stages, self._unreported, self._peak_memory_bytes)

    def _release(self, why: str, *, counted: bool) -> None:
        self._report()
        self._jobs.leases.release(self.job, why, counted=counted)
        logger.info("interrupted")

    def _finish(self, result: Result) -> None:
        self._journal.end()
        if result.error:
            with suppress(OSError):
                self._jobs.folder.tend_reserve()
            result.error = self._journal.conclude(result.error)

        def finish() -> bool:
            return self._jobs.leases.finish(self.job, self._progress(), result)

        if self._patiently(finish, awaited=CANNOT_WRITE):
            code = result.error and result.error.code
            seconds = round(sum(stage.seconds or 0 for stage in self._journal.stages), 3)
            logger.info(
                "finished", extra=logs.fields(status=result.status, code=code, seconds=seconds)
            )
        else:
            logger.info("interrupted")
