"""What passes between a builder and its child, as lines of JSON."""

import errno
import struct
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from hlo2trt.devices import Device
from hlo2trt.errors import Error, Problem, StorageFullError
from hlo2trt.manifest import Target
from hlo2trt.options import Options
from hlo2trt.report import Check
from hlo2trt_plan.limits import Limits

Kind = Literal["build", "plan", "signature"]

PING = b"?"
"""A warm parent sends it back."""
NUMBER = struct.Struct("q")
"""On a lifeline: a child's pid, and later its exit code."""


class Offer(BaseModel):
    """What a warm parent can do; its first message."""

    compiler_version: str
    targets: list[Target]
    has_gpu: bool = False
    """Enough to build with `refit`, even if no engine can run on it."""
    gpu: Device | None = None
    """The one that it can run engines on."""
    gpu_problem: str | None = None
    """What it cannot do, though the machine has NVIDIA's driver, and why."""


class Earlier(BaseModel):
    """A build of the same graph."""

    transcript: Path
    checks: list[Check]


class Task(BaseModel):
    kind: Kind
    module: Path
    more_modules: list[tuple[str, Path]] = []
    weights: list[Path] = []
    samples: list[Path] = []
    calibration: list[tuple[str, Path]] = []
    scales: Path | None = None
    name: str
    options: Options
    single_engine: bool = False
    limits: Limits
    plugin_libraries: list[Path] = []
    scratch: Path
    timing_cache: Path | None = None
    fingerprint: bool = False
    transcript: Path | None = None
    """Where to leave the builder's answers, for a later task's `earlier`."""
    earlier: Earlier | None = None
    """With it no engine is built: the task only tells of that build in its own locations."""

    @property
    def folder(self) -> Path:
        """Where the child leaves its files."""
        return self.scratch / "out"


class StageStarted(BaseModel):
    type: Literal["stage"] = "stage"
    name: str
    at: float


class Advanced(BaseModel):
    """How far the stage has got."""

    type: Literal["advanced"] = "advanced"
    done: int
    total: int


class Fingerprint(BaseModel):
    type: Literal["fingerprint"] = "fingerprint"
    digest: str


class Outcome(BaseModel):
    type: Literal["outcome"] = "outcome"
    error: Problem | None = None
    traceback: str | None = None
    """Of a bug of ours: for the service's log, never for the caller."""
    checks: list[Check] = []
    peak_memory_bytes: int | None = None


Message = StageStarted | Advanced | Fingerprint | Outcome
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def as_error(exception: BaseException) -> Error:
    """What to tell the caller; an unforeseen exception's text may hold paths, so it is left out."""
    if isinstance(exception, Error):
        return exception
    if isinstance(exception, OSError) and exception.errno in _NO_SPACE:
        return StorageFullError("There is no space left to store the files. Nothing was kept.")
    return Error(f"hlo2trt failed with {type(exception).__name__}; the service's log has more.")


_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
