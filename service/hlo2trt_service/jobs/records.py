"""Reading the job table: one build, pages of them, and their logs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from hlo2trt.builds import Build, BuildPage, BuildRequest, File, Status
from hlo2trt.errors import NotFoundError
from hlo2trt_service.database import Database
from hlo2trt_service.database.tables import builds, files, log_chunks, reports
from hlo2trt_service.jobs.listing import Listing
from hlo2trt_service.jobs.results import INPUT
from hlo2trt_service.storage.blob import Blob

Rows = Sequence[sql.Row[Any]]

MANIFEST = "manifest.json"

UNFINISHED = builds.c.status.in_(["queued", "running"])


def count_builds(connection: sql.Connection, status: Status) -> int:
    return connection.execute(_COUNT, {"status": status}).scalar_one()


class Records:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, build_id: str) -> Build:
        with self._database.read() as connection:
            parts = _parts(connection, rows := [_row(connection, build_id)])
        return _describe(rows, *parts)[0]

    def locked(self, connection: sql.Connection, build_id: str) -> Build:
        """Within a write, until whose end it cannot be changed, evicted or deleted."""
        rows = [_row(connection, build_id, lock=True)]
        return _describe(rows, *_parts(connection, rows))[0]

    def request(self, build_id: str) -> BuildRequest:
        with self._database.read() as connection:
            row = _row(connection, build_id)
        return BuildRequest(**row.request, file_names=row.file_names or {})

    def upload(self, build_id: str, role: str) -> Blob | None:
        """None once the build is evicted."""
        named = (files.c.build_id == build_id) & (files.c.name == INPUT + role)
        with self._database.read() as connection:
            row = connection.execute(sql.select(files).where(named)).first()
        return Blob(row.sha256, row.bytes) if row else None

    def page(
        self, listing: Listing, *, limit: int, cursor: int | None = None, count: bool = False
    ) -> BuildPage:
        offset = total = previous = None
        with self._database.read() as connection:
            found = connection.execute(listing.rows(cursor, limit + 1)).all()
            parts = _parts(connection, rows := found[:limit])
            if count:
                is_all = cursor is None and len(found) <= limit
                offset, total = (0, len(rows)) if is_all else listing.count(connection, cursor)
            if cursor is not None and offset and offset > limit:
                previous = listing.previous_cursor(connection, cursor, limit)
        return BuildPage(
            builds=_describe(rows, *parts),
            next_cursor=str(rows[-1].number) if len(found) > limit else None,
            total=total,
            offset=offset,
            previous_cursor=None if previous is None else str(previous),
        )

    def log(self, build_id: str, after: int = 0) -> list[tuple[int, str]]:
        """Numbered pieces of the log, each of whole lines."""
        with self._database.read() as connection:
            rows = connection.execute(_LOG, {"build": build_id, "after": after})
            return [(row.number, row.text) for row in rows]

    def seal(self, build_id: str) -> dict[str, Any] | None:
        with self._database.read() as connection:
            seal: dict[str, Any] | None = _row(connection, build_id).seal
            return seal

    def keep_seal(self, build_id: str, seal: dict[str, Any]) -> None:
        with self._database.write() as connection:
            connection.execute(builds.update().where(builds.c.id == build_id), {"seal": seal})


def _row(connection: sql.Connection, build_id: str, *, lock: bool = False) -> sql.Row[Any]:
    query = _GET.with_for_update() if lock else _GET
    if not (row := connection.execute(query, {"build": build_id}).first()):
        raise NotFoundError(f"There is no build {build_id}. It may have been deleted or expired.")
    return row


def _parts(connection: sql.Connection, rows: Rows) -> tuple[Rows, Rows, Rows]:
    """The builds' outputs and reports, and the failed verifications of their bundles."""
    if not (finished := [row.id for row in rows if row.finished_at]):
        return [], [], []
    stored, attached, failures = (
        connection.execute(query, {"builds": finished}).all()
        for query in (_OUTPUTS, _REPORTS, _FAILURES)
    )
    return stored, attached, failures


def _failed_elsewhere(build_id: str, outputs: list[File], failures: Rows) -> object:
    manifest = next((file.sha256 for file in outputs if file.name == MANIFEST), None)
    same = (x.summary for x in failures if x.manifest_sha256 == manifest and x.build_id != build_id)
    return min(same, key=lambda summary: summary["gpu"] is None, default=None)


def _describe(rows: Rows, stored: Rows, attached: Rows, failures: Rows) -> list[Build]:
    outputs, summaries = defaultdict(list), defaultdict(list)
    for report in attached:
        summaries[report.build_id].append(report.summary)
    for file in stored:
        outputs[file.build_id].append(File(name=file.name, sha256=file.sha256, bytes=file.bytes))
    return [
        Build.model_validate(
            _UNSAID
            | row.request
            | row._asdict()
            | {name: getattr(row, name) or [] for name in _LISTS}
            | {"file_names": row.file_names or {}}
            | {"files": outputs[row.id], "reports": summaries[row.id]}
            | {"failed_elsewhere": _failed_elsewhere(row.id, outputs[row.id], failures)}
        )
        for row in rows
    ]


_LISTS = "stages", "interruptions", "checks", "segments", "entries"
_UNSAID: dict[str, Any] = BuildRequest(module="0" * 64).model_dump() | {"options": {}}
"""A stored request leaves out its defaults."""

_GET = sql.select(builds).where(builds.c.id == sql.bindparam("build"))
_COUNT = sql.select(sql.func.count()).where(builds.c.status == sql.bindparam("status"))
_OUTPUTS = (
    sql.select(files)
    .where(files.c.build_id.in_(sql.bindparam("builds", expanding=True)))
    .where(~files.c.name.startswith(INPUT))
    .order_by(files.c.name)
)
_REPORTS: sql.Executable = (
    sql.select(reports.c.build_id, reports.c.summary)
    .where(reports.c.build_id.in_(sql.bindparam("builds", expanding=True)))
    .order_by(reports.c.number)
)
_MANIFESTS = _OUTPUTS.with_only_columns(files.c.sha256).where(files.c.name == MANIFEST)
_FAILURES: sql.Executable = (
    sql.select(reports.c.build_id, reports.c.manifest_sha256, reports.c.summary)
    .where(reports.c.failed, reports.c.manifest_sha256.in_(_MANIFESTS.order_by(None)))
    .order_by(reports.c.number.desc())
)
_LOG = (
    sql.select(log_chunks)
    .where(log_chunks.c.build_id == sql.bindparam("build"))
    .where(log_chunks.c.number > sql.bindparam("after"))
    .order_by(log_chunks.c.number)
)
