"""Whether the service can do its work, and how the work is going."""

import logging
import shutil
from collections.abc import Callable

import sqlalchemy as sql

from hlo2trt.errors import UnavailableError
from hlo2trt.status import Readiness, ServiceStatus
from hlo2trt.version import __version__
from hlo2trt_service.database.tables import builds
from hlo2trt_service.jobs import statistics
from hlo2trt_service.jobs.records import count_builds
from hlo2trt_service.runtime import Runtime

LOW_DISK_BYTES = 2**30

logger = logging.getLogger(__name__)


def readiness(runtime: Runtime) -> Readiness:
    jobs = runtime.jobs

    def database() -> None:
        with jobs.database.read() as connection:
            connection.execute(sql.select(builds.c.id).limit(1))

    def builder() -> None:
        if runtime.node:
            states = [runtime.node.state]
        else:
            states = [node.state for node in jobs.nodes.present()]
        if "ready" not in states:
            raise UnavailableError("no builder is ready")

    checks = {
        "database": _check(database, "The database cannot be reached."),
        "store": _check(jobs.blobs.store.probe, "The store cannot be written."),
        "builder": _check(builder, "No worker is ready to build."),
    }
    if runtime.broker:
        checks["broker"] = _check(runtime.broker.probe, "The broker cannot be reached.")
    if runtime.draining:
        checks["service"] = "The service is shutting down."
    # A replica still serves results, and keeps new builds, while the workers or broker are away.
    spared = ("builder", "broker") if runtime.broker else ()
    ready = all(verdict == "ok" for name, verdict in checks.items() if name not in spared)
    return Readiness(ready=ready, checks=checks)


def status(runtime: Runtime) -> ServiceStatus:
    jobs, settings = runtime.jobs, runtime.settings
    with jobs.database.read() as connection:
        queued, running = count_builds(connection, "queued"), count_builds(connection, "running")
    disk = shutil.disk_usage(jobs.folder.path)
    nodes, targets = statistics.nodes(jobs), jobs.nodes.targets()

    reasons = [verdict for verdict in readiness(runtime).checks.values() if verdict != "ok"]
    reasons += [f"The builder of {node.id} is down." for node in nodes if node.state == "broken"]
    for lane, count in jobs.leases.waiting().items():
        if not any(map(lane.suits, targets)):
            reasons.append(f"No worker offers {lane.gpu or lane.backend}; {count} builds wait.")
    if queued >= settings.max_queued:
        reasons.append("The queue is full.")
    if disk.free < LOW_DISK_BYTES:
        reasons.append("Less than 1 GiB of disk is free.")

    history = statistics.history(jobs)
    succeeded = sum(minute.succeeded for minute in history)
    median, p95 = statistics.build_seconds(jobs)
    return ServiceStatus(
        healthy=not reasons,
        reasons=reasons,
        version=__version__,
        farm=runtime.broker is not None,
        targets=targets,
        nodes=nodes,
        queued=queued,
        running=running,
        max_queued=settings.max_queued,
        stored_bytes=jobs.blobs.total_bytes(),
        max_storage_bytes=settings.max_storage_bytes,
        disk_free_bytes=disk.free,
        disk_total_bytes=disk.total,
        cache_hit_rate=sum(minute.cached for minute in history) / succeeded if succeeded else None,
        median_build_seconds=median,
        p95_build_seconds=p95,
        history=history,
    )


def _check(probe: Callable[[], None], complaint: str) -> str:
    try:
        probe()
    except Exception as error:
        logger.debug("%s %s", complaint, type(error).__name__)
        return complaint
    return "ok"
