"""The last hour, minute by minute, and what each node is doing now."""

import statistics
import time
from datetime import UTC, datetime

import sqlalchemy as sql

from hlo2trt.status import Minute, Node
from hlo2trt_service.database.tables import builds, gauges
from hlo2trt_service.jobs.records import count_builds
from hlo2trt_service.jobs.system import Jobs

MINUTES = 60

_SECONDS = builds.c.finished_at - builds.c.started_at
_BUILT = (builds.c.status == "succeeded") & ~builds.c.cached


def sample_gauges(jobs: Jobs) -> None:
    minute, stored = int(time.time() // 60), jobs.blobs.total_bytes()
    with jobs.database.write() as connection:
        queued = count_builds(connection, "queued")
        most = sql.case((gauges.c.queued > queued, gauges.c.queued), else_=queued)
        connection.execute(
            jobs.database.insert(gauges)
            .values(minute=minute, queued=queued, stored_bytes=stored)
            .on_conflict_do_update(
                index_elements=["minute"], set_={"queued": most, "stored_bytes": stored}
            )
        )
        connection.execute(gauges.delete().where(gauges.c.minute <= minute - MINUTES))


def history(jobs: Jobs) -> list[Minute]:
    first = int(time.time() // 60) - MINUTES + 1
    minutes = {
        number: Minute(at=datetime.fromtimestamp(number * 60, UTC))
        for number in range(first, first + MINUTES)
    }
    # PostgreSQL's cast rounds where SQLite's truncates, and not every SQLite has floor().
    rounded = sql.func.round(builds.c.finished_at / 60 - 0.5).label("minute")
    ended = (
        sql.select(
            rounded,
            sql.func.count().filter(builds.c.status == "succeeded"),
            sql.func.count().filter(builds.c.status == "failed"),
            sql.func.count().filter(builds.c.cached),
            sql.func.avg(_SECONDS).filter(_BUILT),
        )
        .where(builds.c.finished_at >= first * 60, builds.c.kind == "build")
        .group_by("minute")
    )
    with jobs.database.read() as connection:
        for number, *counts in connection.execute(ended):
            if at := minutes.get(int(number)):
                at.succeeded, at.failed, at.cached, at.mean_build_seconds = counts
        for number, queued, stored_bytes in connection.execute(sql.select(gauges)):
            if at := minutes.get(number):
                at.queued, at.stored_bytes = queued, stored_bytes
    return list(minutes.values())


def build_seconds(jobs: Jobs) -> tuple[float | None, float | None]:
    """The median and the 95th percentile, over the hour's last thousand builds."""
    recent = builds.c.finished_at >= time.time() - MINUTES * 60
    query = sql.select(_SECONDS).where(recent, _BUILT, builds.c.kind == "build")
    with jobs.database.read() as connection:
        times = sorted(connection.scalars(query.order_by(builds.c.finished_at.desc()).limit(1000)))
    return (statistics.median(times), times[int(len(times) * 0.95)]) if times else (None, None)


def nodes(jobs: Jobs) -> list[Node]:
    running = jobs.nodes.activities()
    return [
        Node(
            id=node.id,
            state=node.state,
            workers=node.workers,
            targets=node.offer.targets,
            running=running[node.id],
            problem=node.problem,
            gpu=node.offer.gpu,
            gpu_problem=node.offer.gpu_problem,
        )
        for node in jobs.nodes.present()
    ]
