"""The processes that build, and the targets that they offer."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from hlo2trt.capabilities import require_types, why_not_on
from hlo2trt.errors import TargetUnavailableError, UnavailableError
from hlo2trt.manifest import Target
from hlo2trt.options import Options
from hlo2trt.status import Activity, LostNode, NodeState
from hlo2trt_service.builder.messages import Kind, Offer
from hlo2trt_service.database import NOW, Database
from hlo2trt_service.database.tables import builds, nodes
from hlo2trt_service.jobs.lanes import refits, runs_engines

SILENT_SECONDS = 8
"""After which the status names a node, even if its leases still stand."""
REMEMBERED_SECONDS = 300
"""How long the status names a node that has gone without a word."""


@dataclass(frozen=True)
class Presence:
    id: str
    state: NodeState
    workers: int
    offer: Offer
    problem: str | None = None


class Nodes:
    def __init__(self, database: Database, lease_seconds: float, own: str | None = None) -> None:
        """`own` is this process, which is there however long ago it said so."""
        self._database, self._lease_seconds = database, lease_seconds
        self._silence = sql.case((nodes.c.id == own, 0), else_=NOW - nodes.c.seen_at)
        self._lost_after = min(SILENT_SECONDS, lease_seconds)
        fresh = self._silence <= lease_seconds
        self._select_fresh = sql.select(nodes).where(fresh).order_by(nodes.c.id)

    def announce(self, node: Presence) -> None:
        values = {
            "seen_at": NOW,
            "state": node.state,
            "workers": node.workers,
            "problem": node.problem,
            "last_work": None,
        }
        values |= _as_columns(node.offer)
        insert = self._database.insert(nodes).values(id=node.id, **values)
        with self._database.write() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values))

    def withdraw(self, node_id: str) -> None:
        with self._database.write() as connection:
            connection.execute(nodes.delete().where(nodes.c.id == node_id))

    def forget_silent(self) -> None:
        long_gone = self._silence > self._lease_seconds + REMEMBERED_SECONDS
        with self._database.write() as connection:
            connection.execute(nodes.delete().where(long_gone))

    def note_last_work(self) -> None:
        """Of nodes that are overdue, before their leases lapse and their builds go to others."""
        overdue = (self._silence > self._lost_after / 2) & nodes.c.last_work.is_(None)
        with self._database.read() as connection:
            names = connection.scalars(sql.select(nodes.c.id).where(overdue)).all()
        for name in names:
            work = [activity.model_dump(mode="json") for activity in self.activities()[name]]
            with self._database.write() as connection:
                note = nodes.update().where(nodes.c.id == name, overdue)
                connection.execute(note, {"last_work": work})

    def lost(self) -> list[LostNode]:
        query = sql.select(nodes, self._silence.label("silence")).order_by(nodes.c.id)
        with self._database.read() as connection:
            rows = connection.execute(query.where(self._silence > self._lost_after)).all()
        return [
            LostNode(
                id=row.id,
                last_heard_at=time.time() - float(row.silence),  # The database has its own clock.
                workers=row.workers,
                was_running=self.activities()[row.id] if row.last_work is None else row.last_work,
            )
            for row in rows
        ]

    def activities(self) -> defaultdict[str, list[Activity]]:
        """The running builds of each node."""
        running = defaultdict(list)
        with self._database.read() as connection:
            for row in connection.execute(sql.select(builds).where(builds.c.status == "running")):
                running[row.worker].append(
                    Activity(
                        build=row.id if row.kind == "build" else None,
                        name=row.request.get("name", "module"),
                        stage=row.stages[-1]["name"] if row.stages else None,
                        started_at=row.started_at,
                    )
                )
        return running

    def present(self) -> list[Presence]:
        with self._database.read() as connection:
            rows = connection.execute(self._select_fresh).all()
        return [Presence(x.id, x.state, x.workers, _offer_in(x), x.problem) for x in rows]

    def probe(self) -> None:
        if all(node.state != "ready" for node in self.present()):
            raise UnavailableError("No worker is ready to build.")

    def targets(self) -> list[Target]:
        offered = (target for node in self.present() for target in node.offer.targets)
        return list({target.model_dump_json(): target for target in offered}.values())

    def able_to_build(self, kind: Kind, options: Options) -> list[Offer]:
        """Of each node that could take the build. There is at least one."""
        capabilities = set(options.compute_capabilities)
        able = [
            node.offer
            for node in self.present()
            for target in node.offer.targets
            if target.backend == options.backend
            and options.gpu_to_build_on in (None, target.gpu)
            and capabilities <= set(target.compute_capabilities)
        ]
        if able:
            require_types(options)
            if runs_engines(kind, options):
                return _able_to_check(options, able)
            return _able_to_refit(options, able) if refits(kind, options) else able
        if not (targets := self.targets()):
            raise UnavailableError("No worker is running, so no target is on offer.")
        wanted = _spell(options.backend, options.gpu_to_build_on, options.compute_capabilities)
        offered = "; ".join(
            _spell(f"{target.backend} {target.version}", target.gpu, target.compute_capabilities)
            for target in targets
        )
        raise TargetUnavailableError(f"No worker offers {wanted}. On offer: {offered}.")


def _able_to_check(options: Options, offers: list[Offer]) -> list[Offer]:
    if able := [offer for offer in offers if offer.gpu and not why_not_on(offer.gpu, options)]:
        return able
    reasons = {f"{why_not_on(offer.gpu, options)}." for offer in offers if offer.gpu}
    reasons |= {offer.gpu_problem for offer in offers if offer.gpu_problem and not offer.gpu}
    raise TargetUnavailableError(
        f"No worker can check {options.backend} engines on a GPU, as check_on_gpu asks. "
        + (" ".join(sorted(reasons)) or "None has a GPU.")
    )


def _able_to_refit(options: Options, offers: list[Offer]) -> list[Offer]:
    if able := [offer for offer in offers if offer.has_gpu]:
        return able
    option = "refit" if options.refit else "strip_weights"
    reasons = sorted({offer.gpu_problem for offer in offers if offer.gpu_problem})
    raise TargetUnavailableError(
        " ".join([f"{option} needs a GPU where it builds, and no worker has one.", *reasons])
    )


def _as_columns(offer: Offer) -> dict[str, Any]:
    """The GPU goes inside each target, where a farm's earlier releases pass over it."""
    machine = offer.model_dump(include={"has_gpu", "gpu", "gpu_problem"})
    targets = [target.model_dump() | {"machine": machine} for target in offer.targets]
    return {"compiler_version": offer.compiler_version, "targets": targets}


def _offer_in(row: sql.Row[Any]) -> Offer:
    machine = row.targets[0].get("machine", {}) if row.targets else {}
    return Offer.model_validate(row._asdict() | machine)


def _spell(backend: str, gpu: str | None, capabilities: list[int]) -> str:
    numbers = f" for compute capability {', '.join(map(str, capabilities))}" if capabilities else ""
    return backend + (f" on {gpu}" if gpu else "") + numbers
