"""Finds an earlier build whose result answers a request.

The request key needs only the digests of the uploads, so a repeat is answered without a worker.
The graph key needs the module read, and matches across wire forms and source locations.
Either counts only with the builder key: the same compiler, backend version and GPU.

A plan names its module's file and lines. So the request key answers only under the same name, and
what the graph key finds is told again in the new module's locations.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping

import sqlalchemy as sql

from hlo2trt.builds import BuildRequest
from hlo2trt.manifest import Target
from hlo2trt.report import Check
from hlo2trt_service.builder.messages import Kind
from hlo2trt_service.database import Database
from hlo2trt_service.database.tables import builds, files
from hlo2trt_service.jobs.results import INPUT, Result
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.catalogue import Blobs

TIMING_CACHE = "timing.cache"
TRANSCRIPT = "transcript.json"


def request_key(kind: Kind, request: BuildRequest) -> str:
    name = None if kind == "build" else request.name  # A dry run is all about source locations.
    return _key(
        kind, name, request.module, request.weights, *request.more_weights, *_asked(request)
    )


def graph_key(fingerprint: str, request: BuildRequest) -> str:
    return _key(fingerprint, *_asked(request))


def builder_key(compiler_version: str, target: Target) -> str:
    return _key(compiler_version, target.model_dump())


def depends_on_locations(request: BuildRequest) -> bool:
    """If so, both keys match only the same bytes under the same names."""
    options = request.options
    # The same graph, or the same text under another name, has other ops on those source lines.
    by_line = any(":" in kept for kept in options.keep_fp32)
    # Entries are named after their files, and quantized layers after what the module calls them.
    return bool(by_line or request.more_modules or options.entries or options.quantize)


def _asked(request: BuildRequest) -> tuple[object, ...]:
    others = [each.model_dump() for each in request.more_modules]
    located = (request.module, request.name, *others) if depends_on_locations(request) else ()
    ranges = [each.sha256 for each in request.calibration], request.scales
    return request.samples, ranges, request.options.model_dump(mode="json"), *located


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Cache:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def by_request(
        self, kind: Kind, request: BuildRequest, builders: Iterable[str]
    ) -> Result | None:
        wanted = {"key": request_key(kind, request), "by": [*builders], "name": request.name}
        return self._find(_BY_REQUEST, wanted, request.single_engine)

    def by_graph(self, key: str, builder: str, single_engine: bool) -> Result | None:
        return self._find(_BY_GRAPH, {"key": key, "by": [builder]}, single_engine)

    def holds(self, result: Result) -> bool:
        """Whether its files are all there. If so, they stay for another grace period."""
        digests = {blob.sha256 for blob in result.files.values()}
        return bool(digests) and self._blobs.touch(*digests).keys() == digests

    def latest_timings(self, builder: str) -> Blob | None:
        """The timing cache left by the last build on the same backend version and GPU model."""
        newest = (
            sql.select(files.c.sha256)
            .join(builds)
            .where(builds.c.builder_key == builder, files.c.name == TIMING_CACHE, ~builds.c.cached)
            .order_by(builds.c.finished_at.desc())
            .limit(1)
        )
        with self._database.read() as connection:
            digest = connection.scalar(newest)
        return self._blobs.touch(digest).get(digest) if digest else None

    def _find(
        self, query: sql.Executable, wanted: Mapping[str, object], single_engine: bool
    ) -> Result | None:
        with self._database.read() as connection:
            if not (row := connection.execute(query, wanted).first()):
                return None
            outputs = connection.execute(_OUTPUTS, {"build": row.id}).all()
        result = Result(
            files={file.name: Blob(file.sha256, file.bytes) for file in outputs},
            checks=[Check.model_validate(check) for check in row.checks],
            target=row.target and Target.model_validate(row.target),
            segments=row.segments,
            entries=row.entries or [],
            graph_key=row.graph_key,
            builder_key=row.builder_key,
            seal=row.seal,
            reused_from=row.id,
        )
        return result if self.holds(result) and result.answers(single_engine) else None


def _newest(key: sql.Column[str], *more: sql.ColumnElement[bool]) -> sql.Executable:
    built_by = builds.c.builder_key.in_(sql.bindparam("by", expanding=True))
    return (
        sql.select(builds)
        .where(key == sql.bindparam("key"), builds.c.status == "succeeded")
        .where(built_by, ~builds.c.evicted, *more)
        .order_by(builds.c.number.desc())
        .limit(1)
    )


NAME = sql.func.coalesce(
    builds.c.request["name"].as_string(), BuildRequest.model_fields["name"].default
)
"""A stored request leaves out its defaults."""
_BY_REQUEST = _newest(builds.c.request_key, sql.bindparam("name") == NAME)
_BY_GRAPH = _newest(builds.c.graph_key)
_OUTPUTS = sql.select(files).where(
    files.c.build_id == sql.bindparam("build"), ~files.c.name.startswith(INPUT)
)
