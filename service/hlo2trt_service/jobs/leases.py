"""What workers do to the job table.

A worker holds a build by a lease that it keeps renewing. Each of its writes names the lease, so
once a build is cancelled or given to another worker, nothing that the first one says is kept.
"""

import dataclasses
import secrets
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import sqlalchemy as sql

from hlo2trt.builds import BuildRequest, Interruption, Stage
from hlo2trt.errors import UnavailableError, WorkerLostError
from hlo2trt_service.builder.messages import Kind
from hlo2trt_service.database import NOW, Counters, Database
from hlo2trt_service.database.tables import builds
from hlo2trt_service.failures import CANNOT_WRITE
from hlo2trt_service.jobs.cache import NAME
from hlo2trt_service.jobs.lanes import Lane
from hlo2trt_service.jobs.results import Result, append_log, settle, tally
from hlo2trt_service.jobs.signals import Signals
from hlo2trt_service.settings import Settings

_RUNNING = builds.c.status == "running"
_twin = builds.alias()
_CLAIMABLE = (builds.c.status == "queued") & ~sql.exists().where(
    _twin.c.request_key == builds.c.request_key, _twin.c.status == "running"
)
_HELD = builds.update().where(
    builds.c.id == sql.bindparam("build"), builds.c.lease == sql.bindparam("held")
)
_LEASE = builds.update().where(builds.c.id == sql.bindparam("build")).values(leased_at=NOW)
_TWINS = (
    sql.select(builds.c.id, builds.c.request, NAME.label("name"))
    .where(builds.c.request_key == sql.bindparam("key"), builds.c.status == "queued")
    .with_for_update(skip_locked=True)
)


@dataclass(frozen=True)
class Job:
    id: str
    kind: Kind
    lease: str
    request: BuildRequest
    request_key: str


@dataclass(frozen=True)
class Progress:
    stages: list[Stage]
    log: str
    """What is new since the last report."""
    peak_memory_bytes: int | None = None


@dataclass
class Leases:
    settings: Settings
    database: Database
    counters: Counters
    signals: Signals
    _abandoned: set[str] = field(default_factory=set)
    """Leases that nobody works on, but that the database, being away, may still show."""

    def waiting(self) -> dict[Lane, int]:
        """How many builds could start now."""
        lane = builds.c.backend, builds.c.gpu
        query = sql.select(*lane, sql.func.count(builds.c.request_key.distinct()))
        with self.database.read() as connection:
            rows = connection.execute(query.where(_CLAIMABLE).group_by(*lane))
            return {Lane(backend, gpu): count for backend, gpu, count in rows}

    def running(self) -> dict[Lane, int]:
        lane = builds.c.backend, builds.c.gpu
        query = sql.select(*lane, sql.func.count()).where(_RUNNING).group_by(*lane)
        with self.database.read() as connection:
            return {Lane(backend, gpu): count for backend, gpu, count in connection.execute(query)}

    def claim(self, node_id: str, lanes: Collection[Lane]) -> Job | None:
        """The oldest build of those lanes. Dry runs go first: they are short, and someone waits."""
        in_lanes = [(builds.c.backend == to.backend) & (builds.c.gpu == to.gpu) for to in lanes]
        oldest = (
            sql.select(builds)
            .where(_CLAIMABLE, sql.or_(sql.false(), *in_lanes))
            .order_by(builds.c.kind == "build", builds.c.number)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        lease = secrets.token_hex(8)
        while True:
            row = None
            try:
                with self.database.write() as connection:
                    if not (row := connection.execute(oldest).first()):
                        return None
                    attempt = {"attempts": row.attempts + 1, "started_at": time.time()}
                    holder = {"status": "running", "worker": node_id, "lease": lease}
                    connection.execute(_LEASE, {"build": row.id, **attempt, **holder})
                self.signals.send("changed", row.id)
                request = BuildRequest.model_validate(row.request)
                return Job(row.id, row.kind, lease, request, row.request_key)
            except sql.exc.IntegrityError:
                continue  # Another worker has just started an identical request.
            except UnavailableError:
                if row:
                    self._abandoned.add(lease)
                raise

    def renew(self, leases: Collection[str]) -> set[str]:
        """Those that still stand."""
        renew = builds.update().where(_RUNNING, builds.c.lease.in_(leases)).values(leased_at=NOW)
        with self.database.write(urgent=True) as connection:
            return set(connection.scalars(renew.returning(builds.c.lease)))

    def report(self, job: Job, progress: Progress) -> None:
        with self.database.write() as connection:
            _report(connection, job, progress)
        self.signals.send("changed", job.id)

    def finish(self, job: Job, progress: Progress, result: Result) -> bool:
        """Ends the build, and with it the identical ones that wait. False if the lease is lost."""
        ended, counts = [job.id], tally(result, progress.stages)
        with self.database.write(durable=True) as connection:
            if not _report(connection, job, progress):
                return False
            settle(connection, job.id, result)
            shared = dataclasses.replace(result, reused_from=job.id)
            twins = connection.execute(_TWINS, {"key": job.request_key}).all()
            for twin in twins:
                answers = result.answers(twin.request.get("single_engine", False))
                if answers and not result.error and twin.name == job.request.name:
                    settle(connection, twin.id, shared)
                    ended.append(twin.id)
                    counts += tally(shared)
            if job.kind == "build":
                self.counters.add(connection, counts)
        for build_id in ended:
            self.signals.send("changed", build_id)
        if len(ended) <= len(twins):
            self.signals.send("queued")
        return True

    def release(self, job: Job, why: str, *, counted: bool) -> None:
        """Puts the build back in the queue. An attempt that is not `counted` costs it nothing."""
        try:
            self._requeue(builds.c.lease == job.lease, why, counted)
        except CANNOT_WRITE:
            self._abandoned.add(job.lease)

    def recover_node(self, node_id: str) -> None:
        self._requeue(builds.c.worker == node_id, "its worker was restarted", counted=True)

    def recover_abandoned(self) -> None:
        if leases := set(self._abandoned):
            self._requeue(builds.c.lease.in_(leases), "the database was away", counted=False)
            self._abandoned -= leases

    def recover_expired(self, as_of: float | None = None) -> None:
        expired = (
            builds.c.leased_at < (NOW if as_of is None else as_of) - self.settings.lease_seconds
        )
        self._requeue(expired, "its worker stopped answering", counted=True)

    def _requeue(self, which: sql.ColumnElement[bool], why: str, counted: bool) -> None:
        known = builds.c.id, builds.c.attempts, builds.c.started_at, builds.c.interruptions
        lost = sql.select(*known).where(_RUNNING, which)
        counts: Counter[str] = Counter()
        with self.database.write() as connection:
            rows = connection.execute(lost.with_for_update(skip_locked=True)).all()
            for build_id, attempts, started_at, earlier in rows:
                append_log(connection, build_id, f"Attempt {attempts} ended because {why}.\n")
                if counted and attempts >= self.settings.max_attempts:
                    detail = f"Gave up after {attempts} attempts. The last ended because {why}."
                    result = Result(error=WorkerLostError(detail).problem)
                    settle(connection, build_id, result)
                    counts += tally(result)
                else:
                    cut = Interruption(started_at=started_at, requeued_at=time.time(), reason=why)
                    history = [*(earlier or ()), cut.model_dump(mode="json")]
                    again = builds.update().where(builds.c.id == build_id)
                    again = again.values(status="queued", attempts=attempts - (not counted))
                    again = again.values(interruptions=history)
                    connection.execute(
                        again, dict.fromkeys(["lease", "worker", "started_at", "stages"])
                    )
                    counts["retries"] += 1
            self.counters.add(connection, counts)
        for row in rows:
            self.signals.send("changed", row.id)
            self.signals.send("queued")


def _report(connection: sql.Connection, job: Job, progress: Progress) -> bool:
    values = {
        "stages": [stage.model_dump(mode="json") for stage in progress.stages],
        "peak_memory_bytes": progress.peak_memory_bytes,
    }
    if held := connection.execute(_HELD, values | {"build": job.id, "held": job.lease}).rowcount:
        append_log(connection, job.id, progress.log)
    return bool(held)
