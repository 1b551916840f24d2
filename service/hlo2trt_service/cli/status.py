"""The command `status`."""

from collections.abc import Iterator
from datetime import datetime

from hlo2trt import terminal
from hlo2trt.client import Client
from hlo2trt.commands import flags
from hlo2trt.commands.exits import problem_as_json
from hlo2trt.errors import UnavailableError
from hlo2trt.status import Activity, ServiceStatus


def status(server: flags.Server = None, as_json: flags.AsJson = False) -> None:
    """Tell whether a service is healthy and why not, and what its workers do or which are lost."""
    with problem_as_json(as_json), Client(server, retry_seconds=0) as client:
        found = client.status()
    print(terminal.as_json(found) if as_json else as_text(found), flush=True)
    if not found.healthy:
        raise UnavailableError("The service is degraded.")


def as_text(found: ServiceStatus) -> str:
    lines = ["Healthy" if found.healthy else "Degraded", *(f"  - {why}" for why in found.reasons)]
    if not found.stale:
        lines += ["", f"Builds: {found.queued} queued, {found.running} running.", *_workers(found)]
    return "\n".join(terminal.visible(line, "") for line in lines)


def _workers(found: ServiceStatus) -> Iterator[str]:
    for lost in found.lost_nodes:
        yield f"{lost.id}: lost, last heard at {_moment(lost.last_heard_at)}"
        yield from (f"  was building {_work(each)}" for each in lost.was_running)
    for node in found.nodes:
        yield f"{node.id}: {node.state}, {len(node.running)} of {node.workers} busy"
        yield from (f"  {problem}" for problem in (node.problem, node.gpu_problem) if problem)
        yield from (f"  building {_work(each)}" for each in node.running)


def _work(activity: Activity) -> str:
    which = activity.build or "a dry run"
    return f"{activity.name} ({which}), at the stage {activity.stage or 'starting'}"


def _moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z}"
