"""What a service tells about itself."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from hlo2trt.devices import Device
from hlo2trt.manifest import Target, if_used

NodeState = Literal["ready", "draining", "broken"]


class Readiness(BaseModel):
    ready: bool
    checks: dict[str, str]
    """For each part of the service, `ok` or what is wrong with it."""


class Activity(BaseModel):
    build: str | None
    """Absent for a dry run."""
    name: str
    stage: str | None
    started_at: datetime


class Node(BaseModel):
    """A process that builds: the service itself, or one `hlo2trt worker`."""

    id: str
    state: NodeState
    workers: int
    """How many builds it runs at once."""
    targets: list[Target]
    running: list[Activity]
    problem: str | None = None
    """Why it takes no builds, if it is `broken`."""
    gpu: Device | None = if_used(None)
    """The one that it checks engines on, for `check_on_gpu`."""
    gpu_problem: str | None = if_used(None)
    """What it cannot do, though its machine has NVIDIA's driver, and why."""


class LostNode(BaseModel):
    """A node that has gone silent without saying that it stops."""

    id: str
    last_heard_at: datetime
    workers: int
    was_running: list[Activity]
    """What it was building then. Those builds go back to the queue."""


class Minute(BaseModel):
    at: datetime
    succeeded: int = 0
    failed: int = 0
    cached: int = 0
    """Those of `succeeded` that came from the cache."""
    mean_build_seconds: float | None = None
    queued: int | None = None
    """The most that waited; absent if the service was not running."""
    stored_bytes: int | None = None


class ServiceStatus(BaseModel):
    healthy: bool
    reasons: list[str]
    """Why it is not healthy."""
    stale: bool = False
    """The database is away, so the nodes and figures are the last that could be read."""
    version: str
    farm: bool
    targets: list[Target]
    nodes: list[Node]
    lost_nodes: list[LostNode] = []
    """Each stays for five minutes, or until it returns to `nodes`."""

    queued: int
    running: int
    max_queued: int

    stored_bytes: int
    max_storage_bytes: int
    damaged_files: int = 0
    """Stored files that have been found damaged, and dropped, ever."""
    disk_free_bytes: int
    disk_total_bytes: int

    cache_hit_rate: float | None
    """This and the fields below cover the last hour."""
    median_build_seconds: float | None
    p95_build_seconds: float | None
    history: list[Minute]
    """Oldest first."""
