"""One try at one build: fetch its uploads, run the builder, store what it made."""

import logging
import shutil
import threading
import time
from contextlib import closing
from pathlib import Path

from hlo2trt.errors import BlobMissingError, Error, UnavailableError
from hlo2trt.manifest import Manifest
from hlo2trt_service import logs
from hlo2trt_service.builder.builder import Builder, KilledError, Output
from hlo2trt_service.builder.journal import Journal
from hlo2trt_service.builder.messages import Fingerprint, Outcome, StageStarted, Task
from hlo2trt_service.failures import explain
from hlo2trt_service.jobs.cache import TIMING_CACHE, builder_key, graph_key
from hlo2trt_service.jobs.leases import Job, Progress
from hlo2trt_service.jobs.nodes import Lane
from hlo2trt_service.jobs.results import Result
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.storage.blob import Blob

REPORT_SECONDS = 0.2

logger = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


class Attempt:
    def __init__(self, jobs: Jobs, builder: Builder, job: Job) -> None:
        self._jobs, self._builder, self.job = jobs, builder, job
        self._stopped = threading.Event()
        self._journal = Journal(jobs.folder.path)
        self._reported_at = time.monotonic()
        self._peak_memory_bytes: int | None = None
        lane = Lane(job.request.options.backend, job.request.options.gpu)
        target = next(filter(lane.suits, builder.offer.targets))
        self._builder_key = builder_key(builder.offer.compiler_version, target)

    def stop(self) -> None:
        """Kills the build within a tick. If it still holds its lease, it is queued again."""
        self._stopped.set()

    def run(self) -> None:
        logger.info("started")
        scratch = None
        try:
            scratch = self._jobs.folder.scratch()
            result = self._build(Path(scratch.name))
        except _StoppedError:
            return self._release("its worker was shut down", counted=False)
        except KilledError:
            return self._release("its process was killed by SIGKILL", counted=True)
        except Exception as exception:
            error = explain(exception)
            if not isinstance(exception, Error):
                logger.exception("attempt failed")
            if isinstance(error, UnavailableError):
                return self._release(f"of an outage: {error.detail.rstrip('.')}", counted=True)
            result = Result(error=error.problem)
        finally:
            if scratch:
                scratch.cleanup()  # Before the result is written: on a full disk, it makes room.
        self._finish(result)

    def _build(self, scratch: Path) -> Result:
        self._journal.start("read")
        task = self._task(scratch)
        result = Result(builder_key=self._builder_key)
        with closing(self._builder.run(task)) as messages:
            for message in messages:
                match message:
                    case Output(lines):
                        self._journal.write(lines)
                    case StageStarted(name=name, at=at):
                        self._journal.start(name, at)
                    case Fingerprint(digest=digest):
                        result.graph_key = graph_key(digest, self.job.request)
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
        self._store(task, result)
        return result

    def _task(self, scratch: Path) -> Task:
        request = self.job.request

        def fetch(digest: str) -> Path:
            try:
                return self._jobs.blobs.store.fetch(digest, scratch)
            except FileNotFoundError:
                raise BlobMissingError(f"The upload {digest} is no longer stored.") from None

        # Only classic TensorRT times kernels while it builds.
        timings = scratch / TIMING_CACHE if request.options.backend == "tensorrt" else None
        if timings and (latest := self._jobs.cache.latest_timings(self._builder_key)):
            shutil.copyfile(fetch(latest.sha256), timings)
        return Task(
            kind=self.job.kind,
            module=fetch(request.module),
            more_modules=[(each.name, fetch(each.sha256)) for each in request.more_modules],
            weights=[*map(fetch, request.weight_files)],
            samples=[fetch(digest) for digest in request.samples],
            name=request.name,
            options=request.options,
            single_engine=request.single_engine,
            limits=self._jobs.settings.limits,
            plugin_libraries=self._jobs.settings.plugin_libraries,
            scratch=scratch,
            timing_cache=timings,
            fingerprint=True,
        )

    def _store(self, task: Task, result: Result) -> None:
        known = {}
        is_kept = task.options.keep_failed and result.checks
        if result.error and not is_kept:
            # What explains a failed check is worth keeping; its engines are only if asked for.
            explaining = [task.folder / "plan.json", *task.folder.glob("sample-*.npz")]
            paths = [path for path in explaining if result.checks and path.exists()]
        else:
            self._journal.start("store")
            paths = list(task.folder.iterdir())
            if task.timing_cache and task.timing_cache.exists():
                paths.append(task.timing_cache)
            if task.kind == "build":
                manifest = Manifest.model_validate_json(
                    (task.folder / "manifest.json").read_bytes()
                )
                result.target = manifest.target
                result.segments = [segment.backend for segment in manifest.segments]
                result.entries = [*manifest.entries]
                known = {s.file: Blob(s.sha256, s.bytes) for s in manifest.files}
        result.files = {path.name: known.get(path.name) or Blob.of(path) for path in paths}
        self._jobs.blobs.add(*((result.files[path.name], path) for path in paths))

    def _check_in(self) -> None:
        if self._stopped.is_set():
            raise _StoppedError
        if self._journal.has_news and time.monotonic() - self._reported_at > REPORT_SECONDS:
            self._reported_at = time.monotonic()
            try:
                self._jobs.leases.report(self.job, self._progress())
            except Exception as error:  # An hour's build is worth more than a piece of its log.
                logger.warning("progress was not recorded: %s", explain(error))

    def _progress(self) -> Progress:
        return Progress(self._journal.stages, self._journal.take_log(), self._peak_memory_bytes)

    def _release(self, why: str, *, counted: bool) -> None:
        self._jobs.leases.report(self.job, self._progress())
        self._jobs.leases.release(self.job, why, counted=counted)
        logger.info("interrupted")

    def _finish(self, result: Result) -> None:
        self._journal.end()
        if result.error:
            self._jobs.folder.tend_reserve()
            result.error = self._journal.conclude(result.error)
        if self._jobs.leases.finish(self.job, self._progress(), result):
            code = result.error and result.error.code
            seconds = round(sum(stage.seconds or 0 for stage in self._journal.stages), 3)
            logger.info(
                "finished", extra=logs.fields(status=result.status, code=code, seconds=seconds)
            )
        else:
            logger.info("interrupted")
