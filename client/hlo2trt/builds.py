"""What a caller sends to start a build, and what the service tells about one."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from hlo2trt.errors import Problem
from hlo2trt.manifest import Target, if_used
from hlo2trt.options import Options
from hlo2trt.report import Argument, Check
from hlo2trt.runs import AttachedReport

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Text = Annotated[str, Field(max_length=255, pattern=r"^[^\x00-\x1f\x7f]*$")]
LabelKey = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./-]{1,63}$")]
MOST_MODULES, MOST_WEIGHT_FILES, MOST_CALIBRATION_FILES = 32, 256, 1024
MOST_FILE_NAMES = 4096


class StoredBlob(BaseModel):
    sha256: str
    """Names the file in a build."""
    bytes: int


class NamedModule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Text = Field(description="Its file name, which without the suffix names its entry.")
    sha256: Sha256


class CalibrationFile(BaseModel):
    """An .npz of inputs."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Text = Field(description="The file name shown in errors.")
    sha256: Sha256


class BuildRequest(BaseModel):
    """A build of files that the service already holds, each named by its SHA-256."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    module: Sha256
    more_modules: list[NamedModule] = Field([], max_length=MOST_MODULES - 1)
    weights: Sha256 | None = None
    more_weights: list[Sha256] = Field([], max_length=MOST_WEIGHT_FILES - 1)
    samples: list[Sha256] = []
    options: Options = Options()
    name: Text = Field("module", description="The file name shown in lists and errors.")
    labels: dict[LabelKey, Text] = Field({}, max_length=32)
    single_engine: bool = Field(False, description="Fail unless one engine holds the module.")
    calibration: list[CalibrationFile] = Field(
        [], description=f"Up to {MOST_CALIBRATION_FILES}, if `quantize` includes activations."
    )
    scales: Sha256 | None = Field(
        None, description="An earlier build's scales.json, in place of `calibration`."
    )
    file_names: dict[Sha256, Text] = Field(
        {},
        max_length=MOST_FILE_NAMES,
        description="By SHA-256, what the weights, samples and scales are called. Only shown.",
    )

    @property
    def weight_files(self) -> list[str]:
        return [*filter(None, [self.weights]), *self.more_weights]


class Stage(BaseModel):
    name: str
    """read, plan, calibrate, budget, convert, build, check or store. Some may recur."""
    started_at: datetime
    seconds: float | None = None
    """Absent while it runs."""
    done: int | None = if_used(None)
    total: int | None = if_used(None)
    """Of its steps, if it counts them, as calibrate and budget do."""


class Interruption(BaseModel):
    """An attempt that was cut short, after which the build waited in the queue again."""

    started_at: datetime
    requeued_at: datetime
    reason: str
    """A clause, as `its worker was restarted`."""


class LogTail(BaseModel):
    text: str
    """Whole lines."""
    cursor: str
    """Gives, as `after`, what is logged next."""


class File(BaseModel):
    name: str
    sha256: str
    bytes: int


class Build(BaseModel):
    id: str
    status: Status
    name: str
    labels: dict[str, str]
    module: str
    more_modules: list[NamedModule] = if_used([])
    weights: str | None
    more_weights: list[str] = if_used([])
    samples: list[str]
    calibration: list[CalibrationFile] = if_used([])
    scales: str | None = if_used(None)
    file_names: dict[str, str] = if_used({})
    """By SHA-256, what the weights, samples and scales were called, if the service was told."""
    options: dict[str, object]
    """Those that differ from the defaults."""
    single_engine: bool

    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    attempts: int
    worker: str | None
    stages: list[Stage]
    interruptions: list[Interruption] = if_used([])
    """Oldest first. `started_at` and `stages` are those of the attempt that followed them."""
    peak_memory_bytes: int | None
    """Of the process that built it."""

    cached: bool
    """The result is that of an earlier build."""
    error: Problem | None
    checks: list[Check]
    target: Target | None
    segments: list[str]
    """The backend of each segment, in run order; `["tensorrt"]` is a single engine."""
    entries: list[str] = if_used([])
    """Of a version 2 bundle, whose engines cannot be used without its manifest."""
    files: list[File]
    evicted: bool
    """Its files were removed to keep the store within its size limit."""
    reports: list[AttachedReport] = if_used([])
    """Those of `verify` and `bench`, in the order that they were attached."""
    failed_elsewhere: AttachedReport | None = if_used(None)
    """A verification that failed on another build of the very same bundle; a GPU's, if any."""

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


class BuildPage(BaseModel):
    builds: list[Build]
    """Newest first."""
    next_cursor: str | None
    total: int | None = if_used(None)
    """How many builds match, on all pages. It and the next two come only with `count=true`."""
    offset: int | None = if_used(None)
    """How many of them come before this page."""
    previous_cursor: str | None = if_used(None)
    """Absent on the first page, and where the page before is the first, which needs none."""


class Signature(BaseModel):
    module: str
    """The module's SHA-256, to build it without sending it again."""
    inputs: list[Argument]
    """With several programs, those of one after those of another."""
