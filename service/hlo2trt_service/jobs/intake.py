"""What callers do to the job table: submit, retry, cancel and delete."""

import logging
import secrets
import time
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sql

from hlo2trt.builds import BuildRequest
from hlo2trt.calibration import check_count
from hlo2trt.errors import (
    BlobMissingError,
    ConflictError,
    EvictedError,
    IdempotencyError,
    LimitExceededError,
    QueueFullError,
)
from hlo2trt_service import logs
from hlo2trt_service.builder.messages import Kind
from hlo2trt_service.database import Counters, Database
from hlo2trt_service.database.tables import builds, labels
from hlo2trt_service.jobs.cache import Cache, builder_key, request_key
from hlo2trt_service.jobs.lanes import Lane, lane_for, target_for
from hlo2trt_service.jobs.nodes import Nodes
from hlo2trt_service.jobs.records import UNFINISHED, Records, count_builds
from hlo2trt_service.jobs.results import INPUT, Result, list_files, settle, tally
from hlo2trt_service.jobs.signals import Signals
from hlo2trt_service.settings import Settings
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.catalogue import Blobs

logger = logging.getLogger(__name__)


@dataclass
class Intake:
    settings: Settings
    database: Database
    blobs: Blobs
    nodes: Nodes
    cache: Cache
    records: Records
    counters: Counters
    signals: Signals

    def submit(self, kind: Kind, request: BuildRequest, idempotency_key: str | None = None) -> str:
        """The id of a build that is now stored: queued, or already answered from the cache."""
        if earlier := self._replay(kind, request, idempotency_key):
            return earlier
        options = request.options
        able = self.nodes.able_to_build(kind, options)
        builders = {builder_key(x.compiler_version, target_for(kind, options, x)) for x in able}
        lane = lane_for(kind, options, able)
        inputs = self._inputs(request)
        result = self.cache.by_request(kind, request, builders)
        try:
            build_id = self._insert(kind, request, lane, idempotency_key, inputs, result)
        except sql.exc.IntegrityError:
            if earlier := self._replay(kind, request, idempotency_key):
                return earlier
            raise
        logger.info("accepted", extra=logs.fields(build_id=build_id, cached=bool(result)))
        if not result:
            self.signals.send("queued")
        return build_id

    def retry(self, build_id: str, idempotency_key: str | None = None) -> str:
        """Submits a finished build's request again, as a new build."""
        build = self.records.get(build_id)
        if not build.finished:
            raise ConflictError(f"The build is still {build.status}.")
        try:
            return self.submit("build", self.records.request(build_id), idempotency_key)
        except BlobMissingError:
            raise EvictedError("The build's uploads were evicted. Submit them again.") from None

    def cancel(self, build_id: str) -> None:
        cancel = builds.update().where(builds.c.id == build_id, UNFINISHED)
        with self.database.write() as connection:
            values = {"status": "cancelled", "finished_at": time.time(), "lease": None}
            if connection.execute(cancel, values).rowcount:
                self.counters.add(connection, Counter(["builds cancelled"]))
        self._stop(build_id)
        if (status := self.records.get(build_id).status) != "cancelled":
            raise ConflictError(f"The build has already {status}.")

    def delete(self, build_id: str) -> None:
        self.records.get(build_id)
        with self.database.write() as connection:
            connection.execute(builds.delete().where(builds.c.id == build_id))
        self._stop(build_id)

    def _stop(self, build_id: str) -> None:
        self.signals.send("stopped", build_id)
        self.signals.send("changed", build_id)
        self.signals.send("queued")  # An identical request may have been waiting for its result.

    def _replay(self, kind: Kind, request: BuildRequest, key: str | None) -> str | None:
        if key is None:
            return None
        with self.database.read() as connection:
            row = connection.execute(_BY_IDEMPOTENCY_KEY, {"key": key}).first()
        if row and (row.kind != kind or _unnamed(request) != BuildRequest(**row.request)):
            raise IdempotencyError(f"That Idempotency-Key was used for build {row.id}.")
        return str(row.id) if row else None

    def _inputs(self, request: BuildRequest) -> dict[str, Blob]:
        if len(request.samples) > (most := self.settings.max_samples):
            raise LimitExceededError(f"A build takes at most {most} samples (HLO2TRT_MAX_SAMPLES).")
        check_count(len(request.calibration))
        digests = {"module": request.module}
        digests |= {"weights": request.weights} if request.weights else {}
        digests |= {f"module-{k}": x.sha256 for k, x in enumerate(request.more_modules, 1)}
        digests |= {f"weights-{k}": digest for k, digest in enumerate(request.more_weights, 1)}
        digests |= {f"sample-{k}": digest for k, digest in enumerate(request.samples)}
        digests |= {f"calibration-{k}": x.sha256 for k, x in enumerate(request.calibration)}
        digests |= {"scales": request.scales} if request.scales else {}
        stored = self.blobs.touch(*digests.values())
        for role, digest in digests.items():
            if digest not in stored:
                raise BlobMissingError(f"Upload the {role} first, with PUT /v1/blobs/{digest}.")
        return {INPUT + role: stored[digest] for role, digest in digests.items()}

    def _insert(
        self,
        kind: Kind,
        request: BuildRequest,
        lane: Lane,
        idempotency_key: str | None,
        inputs: dict[str, Blob],
        result: Result | None,
    ) -> str:
        build_id = secrets.token_hex(10)
        names = request.name, *(each.name for each in request.more_modules)
        words = [build_id, *names, *(f"{k}={v}" for k, v in request.labels.items())]
        uploaded = {blob.sha256 for blob in inputs.values()}
        row = {
            "id": build_id,
            "kind": kind,
            "status": "queued",
            "search": "\n".join(words).casefold(),
            "backend": lane.backend,
            "gpu": lane.gpu,
            "idempotency_key": idempotency_key,
            "request_key": request_key(kind, request),
            "request": _unnamed(request).model_dump(mode="json", exclude_defaults=True),
            "file_names": {k: name for k, name in request.file_names.items() if k in uploaded},
            "cached": False,
            "evicted": False,
            "attempts": 0,
            "created_at": time.time(),
        }
        with self.database.write(durable=True) as connection:
            if not result and count_builds(connection, "queued") >= self.settings.max_queued:
                raise QueueFullError(
                    f"{self.settings.max_queued} builds are waiting already (HLO2TRT_MAX_QUEUED)."
                )
            number = connection.scalar(_INSERT, row)
            list_files(connection, build_id, inputs)
            if request.labels:
                pairs = [
                    {"number": number, "key": k, "value": v} for k, v in request.labels.items()
                ]
                connection.execute(labels.insert(), pairs)
            if result:
                settle(connection, build_id, result)
            if result and kind == "build":
                self.counters.add(connection, tally(result))
        return build_id


def _unnamed(request: BuildRequest) -> BuildRequest:
    """As it is stored: the names of files have their own column."""
    return request.model_copy(update={"file_names": {}})


_INSERT = builds.insert().returning(builds.c.number)
_BY_IDEMPOTENCY_KEY = sql.select(builds.c.id, builds.c.kind, builds.c.request).where(
    builds.c.idempotency_key == sql.bindparam("key")
)
