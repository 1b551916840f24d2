"""Keeps the store within its age and size limits. Any number of processes may do so at once."""

import time
from collections import Counter

import sqlalchemy as sql

from hlo2trt_service.database.tables import blobs, builds, files
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.storage.catalogue import UNLISTED

BATCH = 200


def evict(jobs: Jobs) -> None:
    now, settings = time.time(), jobs.settings
    grace_began = now - settings.eviction_grace_seconds
    _delete(jobs, builds.c.finished_at < now - settings.max_age_seconds)
    _delete(jobs, (builds.c.kind != "build") & (builds.c.finished_at < grace_began))
    if jobs.blobs.total_bytes() > settings.max_storage_bytes:
        _shrink(jobs, grace_began)
    jobs.blobs.collect(grace_began)


def _delete(jobs: Jobs, which: sql.ColumnElement[bool]) -> None:
    """In batches, so that no other write waits long."""
    batch = sql.select(builds.c.number).where(which).limit(BATCH).with_for_update(skip_locked=True)
    while True:
        with jobs.database.write(chore=True) as connection:
            if not connection.execute(builds.delete().where(builds.c.number.in_(batch))).rowcount:
                return


def _shrink(jobs: Jobs, grace_began: float) -> None:
    """Oldest first. A cache hit lists its files again, so those in use are the last to go."""
    size = sql.select(sql.func.coalesce(sql.func.sum(blobs.c.bytes), 0))
    oldest = (
        sql.select(builds.c.id)
        .where(builds.c.finished_at < grace_began, ~builds.c.evicted)
        .order_by(builds.c.finished_at)
        .limit(BATCH)
        .with_for_update(skip_locked=True)
    )
    while True:
        with jobs.database.write(chore=True) as connection:
            if not jobs.database.try_lock(connection, b"evict"):
                return
            excess = connection.scalar(size.where(~UNLISTED)) - jobs.settings.max_storage_bytes
            evicted = 0
            for build_id in connection.scalars(oldest).all():
                if excess <= 0:
                    break
                unlist = files.delete().where(files.c.build_id == build_id)
                digests = connection.scalars(unlist.returning(files.c.sha256)).all()
                connection.execute(
                    builds.update().where(builds.c.id == build_id), {"evicted": True}
                )
                excess -= connection.scalar(size.where(blobs.c.sha256.in_(digests), UNLISTED))
                evicted += 1
            jobs.counters.add(connection, Counter(evictions=evicted))
        if evicted < BATCH:
            return
