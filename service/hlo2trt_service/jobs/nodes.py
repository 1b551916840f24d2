"""The processes that build, and the targets that they offer."""

from dataclasses import dataclass

import sqlalchemy as sql

from hlo2trt.capabilities import require_types
from hlo2trt.errors import TargetUnavailableError, UnavailableError
from hlo2trt.manifest import Target
from hlo2trt.options import Options
from hlo2trt.status import NodeState
from hlo2trt_service.builder.messages import Offer
from hlo2trt_service.database import NOW, Database
from hlo2trt_service.database.tables import nodes

SILENT_SECONDS = 8
"""After which the status names a node, even if its leases still stand."""
REMEMBERED_SECONDS = 300
"""How long the status names a node that has gone without a word."""


@dataclass(frozen=True)
class Lane:
    """What a build needs of its worker. With no `gpu`, any worker of that backend will do."""

    backend: str
    gpu: str | None

    def suits(self, target: Target) -> bool:
        return target.backend == self.backend and self.gpu in (None, target.gpu)


def lanes_of(offer: Offer) -> set[Lane]:
    return {Lane(target.backend, gpu) for target in offer.targets for gpu in (None, target.gpu)}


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
        fresh = self._silence <= lease_seconds
        self._select_fresh = sql.select(nodes).where(fresh).order_by(nodes.c.id)

    def announce(self, node: Presence) -> None:
        values = {
            "seen_at": NOW,
            "state": node.state,
            "workers": node.workers,
            "problem": node.problem,
        }
        values |= node.offer.model_dump()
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

    def silent(self) -> list[str]:
        overdue = self._silence > min(SILENT_SECONDS, self._lease_seconds)
        with self._database.read() as connection:
            return [*connection.scalars(sql.select(nodes.c.id).where(overdue).order_by(nodes.c.id))]

    def present(self) -> list[Presence]:
        with self._database.read() as connection:
            rows = connection.execute(self._select_fresh).all()
        return [
            Presence(
                row.id, row.state, row.workers, Offer.model_validate(row._asdict()), row.problem
            )
            for row in rows
        ]

    def probe(self) -> None:
        if all(node.state != "ready" for node in self.present()):
            raise UnavailableError("No worker is ready to build.")

    def targets(self) -> list[Target]:
        offered = (target for node in self.present() for target in node.offer.targets)
        return list({target.model_dump_json(): target for target in offered}.values())

    def able_to_build(self, options: Options) -> list[tuple[str, Target]]:
        """The compiler version and target of each node that could take the build."""
        lane = Lane(options.backend, options.gpu)
        capabilities = set(options.compute_capabilities)
        able = [
            (node.offer.compiler_version, target)
            for node in self.present()
            for target in node.offer.targets
            if lane.suits(target) and capabilities <= set(target.compute_capabilities)
        ]
        if able:
            require_types(options)
            return able
        if not (targets := self.targets()):
            raise UnavailableError("No worker is running, so no target is on offer.")
        wanted = _spell(lane.backend, lane.gpu, options.compute_capabilities)
        offered = "; ".join(
            _spell(f"{target.backend} {target.version}", target.gpu, target.compute_capabilities)
            for target in targets
        )
        raise TargetUnavailableError(f"No worker offers {wanted}. On offer: {offered}.")


def _spell(backend: str, gpu: str | None, capabilities: list[int]) -> str:
    numbers = f" for compute capability {', '.join(map(str, capabilities))}" if capabilities else ""
    return backend + (f" on {gpu}" if gpu else "") + numbers
