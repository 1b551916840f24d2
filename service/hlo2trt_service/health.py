"""Whether the service can do its work, and how the work is going.

Nothing here takes a request's thread or waits for a part that hangs.
"""

import asyncio
import shutil
from collections import defaultdict

from hlo2trt.errors import Error
from hlo2trt.status import Readiness, ServiceStatus
from hlo2trt.version import __version__
from hlo2trt_service.failures import explain
from hlo2trt_service.jobs import statistics
from hlo2trt_service.jobs.lanes import lanes_of
from hlo2trt_service.jobs.records import count_builds
from hlo2trt_service.runtime import Runtime

LOW_DISK_BYTES = 2**30
DAMAGE_SECONDS = 30
"""How long a damaged file is a reason. The count of them stays."""


class Health:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._last = _status(runtime)  # The database has just been opened.

    async def readiness(self) -> Readiness:
        runtime, probes = self._runtime, self._runtime.probes
        if answers := [*map(asyncio.wrap_future, probes.ask())]:
            await asyncio.wait(answers, timeout=probes.patience_seconds + 0.1)
        problems = probes.problems
        if runtime.node:
            problems["builder"] = runtime.node.builder.problem
        if runtime.draining:
            problems["service"] = "The service is shutting down."
        # Without these it still serves results, and keeps new builds.
        spared = ("builder", "broker") if runtime.broker else ("disk",)
        return Readiness(
            ready=not any(problem for part, problem in problems.items() if part not in spared),
            checks={part: problem or "ok" for part, problem in problems.items()},
        )

    async def status(self) -> ServiceStatus:
        checks = (await self.readiness()).checks
        if checks["database"] != "ok" and not self._runtime.node:
            del checks["builder"]  # A farm's workers are known only through the database.
        reasons, stale = [verdict for verdict in checks.values() if verdict != "ok"], True
        if checks["database"] == "ok":
            try:
                self._last = await asyncio.to_thread(_status, self._runtime)
                reasons, stale = reasons + self._last.reasons, False
            except (Error, OSError) as error:
                reasons.append(explain(error).detail)
        reasons = [*filter(None, dict.fromkeys([*reasons, self._runtime.jobs.database.complaint]))]
        return self._last.model_copy(
            update={"healthy": not reasons, "reasons": reasons, "stale": stale}
        )


def _status(runtime: Runtime) -> ServiceStatus:
    """Without the verdicts of this process's own probes."""
    jobs, settings = runtime.jobs, runtime.settings
    with jobs.database.read() as connection:
        queued, running = count_builds(connection, "queued"), count_builds(connection, "running")
    disk = shutil.disk_usage(jobs.folder.path)
    lost = {node.id: node for node in jobs.nodes.lost()}
    nodes = [node for node in statistics.nodes(jobs) if node.id not in lost]

    broken = defaultdict(list)
    for node in nodes:
        if node.state == "broken" and node.id != jobs.folder.node_id:
            broken[node.problem].append(node.id)
    reasons = [f"Out of service: {', '.join(ids)}. {why}" for why, ids in broken.items()]
    reasons += [f"The worker {name} has stopped answering." for name in lost]
    offered = {lane for node in jobs.nodes.present() for lane in lanes_of(node.offer)}
    for lane, count in jobs.leases.waiting().items():
        if lane not in offered:
            reasons.append(f"No worker offers {lane}; {count} builds wait.")
    if queued >= settings.max_queued:
        reasons.append("The queue is full.")
    if disk.free < LOW_DISK_BYTES:
        reasons.append("Less than 1 GiB of disk is free.")
    if jobs.blobs.seconds_since_damage() < DAMAGE_SECONDS:
        reasons.append("A damaged file has just been found in the store, and dropped.")

    history = statistics.history(jobs)
    succeeded = sum(minute.succeeded for minute in history)
    median, p95 = statistics.build_seconds(jobs)
    return ServiceStatus(
        healthy=not reasons,
        reasons=reasons,
        version=__version__,
        farm=runtime.broker is not None,
        targets=jobs.nodes.targets(),
        nodes=nodes,
        lost_nodes=[*lost.values()],
        queued=queued,
        running=running,
        max_queued=settings.max_queued,
        stored_bytes=jobs.blobs.total_bytes(),
        max_storage_bytes=settings.max_storage_bytes,
        damaged_files=int(jobs.counters.read().get("damaged_files", 0)),
        disk_free_bytes=disk.free,
        disk_total_bytes=disk.total,
        cache_hit_rate=sum(minute.cached for minute in history) / succeeded if succeeded else None,
        median_build_seconds=median,
        p95_build_seconds=p95,
        history=history,
    )
