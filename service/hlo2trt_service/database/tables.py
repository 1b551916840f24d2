"""The schema. A change here needs a migration; times are seconds since the epoch."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")
_Json = JSON(none_as_null=True)
_RUNNING = text("status = 'running'")
_DRY_RUN = text("kind != 'build'")


def _build_id(*, primary_key: bool) -> Column[str]:
    build = ForeignKey("builds.id", ondelete="CASCADE")
    return Column("build_id", Text, build, primary_key=primary_key, nullable=False)


builds = Table(
    "builds",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),  # build; or plan or signature, which no list shows
    Column("status", Text, nullable=False),
    Column("search", Text, nullable=False),
    Column("backend", Text, nullable=False),
    Column("gpu", Text),
    Column("idempotency_key", Text),
    # A result is reused when builder_key and one of the other two keys are equal.
    Column("request_key", Text, nullable=False),
    Column("graph_key", Text),
    Column("builder_key", Text),
    Column("cached", Boolean, nullable=False),
    Column("evicted", Boolean, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("worker", Text),
    Column("lease", Text),
    Column("leased_at", Double),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("peak_memory_bytes", BigInteger),
    Column("request", _Json, nullable=False),
    Column("stages", _Json),
    Column("error", _Json),
    Column("checks", _Json),
    Column("target", _Json),
    Column("segments", _Json),
    Column("seal", _Json),
    Column("entries", _Json),
    # Not in `request` and `stages`, which an earlier release reads strictly during an upgrade.
    Column("file_names", _Json),
    Column("interruptions", _Json),
    Index("builds_by_id", "id", unique=True),
    Index("builds_by_idempotency_key", "idempotency_key", unique=True),
    Index("builds_by_status", "status", "number"),
    Index("builds_by_request", "request_key", "status", "number"),
    Index("builds_by_graph", "graph_key", "status", "number"),
    Index("builds_by_end", "finished_at"),
    Index("dry_runs_by_end", "finished_at", sqlite_where=_DRY_RUN, postgresql_where=_DRY_RUN),
    # Identical requests take turns, so the second finds the first one's result.
    Index(
        "builds_running_once",
        "request_key",
        unique=True,
        sqlite_where=_RUNNING,
        postgresql_where=_RUNNING,
    ),
)

labels = Table(
    "labels",
    metadata,
    Column("number", _Serial, ForeignKey("builds.number", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Index("labels_by_pair", "key", "value", "number"),
)

files = Table(
    "files",
    metadata,
    _build_id(primary_key=True),
    Column("name", Text, primary_key=True),  # an upload's starts with "input/"
    Column("sha256", Text, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Index("files_by_digest", "sha256"),
)

log_chunks = Table(
    "log_chunks",
    metadata,
    Column("number", _Serial, primary_key=True),
    _build_id(primary_key=False),
    Column("text", Text, nullable=False),
    Index("log_chunks_by_build", "build_id", "number"),
)

reports = Table(  # of `verify` and `bench`; like the log, they outlast the build's files
    "reports",
    metadata,
    Column("number", _Serial, primary_key=True),
    _build_id(primary_key=False),
    Column("id", Text, nullable=False),  # a digest, so that a repeat finds the first
    Column("manifest_sha256", Text, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("summary", _Json, nullable=False),
    Column("document", LargeBinary, nullable=False),  # JSON, compressed with zlib
    Index("reports_by_build", "build_id", "id", unique=True),
    Index("reports_by_manifest", "manifest_sha256"),
)

blobs = Table(
    "blobs",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
    Column("touched_at", Double, nullable=False),
    Column("pieces", LargeBinary),  # the SHA-256 of each piece, if it has several
)

nodes = Table(
    "nodes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seen_at", Double, nullable=False),
    Column("workers", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("compiler_version", Text, nullable=False),
    Column("targets", _Json, nullable=False),
    Column("problem", Text),
    Column("last_work", _Json),  # what it was building when it fell silent
)

ended_sessions = Table(  # signed out of before their time
    "ended_sessions",
    metadata,
    Column("sha256", Text, primary_key=True),  # of the cookie
    Column("expires_at", Double, nullable=False),
)

installation = Table(  # one row
    "installation",
    metadata,
    Column("id", Text, primary_key=True),
    Column("storage_url", Text),  # of a farm's first replica
    Column("damaged_at", Double),  # when a damaged blob was last found
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

increments = Table(  # not yet added to the counters
    "increments",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("name", Text, nullable=False),
    Column("value", Double, nullable=False),
)

gauges = Table(
    "gauges",
    metadata,
    Column("minute", BigInteger, primary_key=True, autoincrement=False),
    Column("queued", Integer, nullable=False),
    Column("stored_bytes", BigInteger, nullable=False),
)
