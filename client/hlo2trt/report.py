"""What a build tells about itself: its plan and the results of its checks."""

from typing import Literal

from pydantic import BaseModel

from hlo2trt.errors import Cause
from hlo2trt.manifest import Assertion, Size, TensorSpec
from hlo2trt.options import Range


class PlannedOp(BaseModel):
    name: str
    results: list[str]
    """Result types with their formulas, as `f32[batch, 2*n]`."""
    file: str | None = None
    line: int | None = None
    column: int | None = None
    layers: int = 0
    emulated: bool = False
    """TensorRT has no layer for it, so it costs `layers` general ones."""
    scratch_bytes: int = 0
    """The largest intermediate that the emulation declares, before TensorRT fuses it."""
    fallback_reason: str | None = None
    source: str | None = None
    """The line of a text module that a fallback op stands on."""


class PlannedSegment(BaseModel):
    backend: Literal["tensorrt", "xla"]
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    ops: list[PlannedOp]
    patterns: dict[str, int] = {}
    """How many of each raised pattern it holds, as `{"softmax": 6}`."""
    layers: dict[str, int] = {}
    """How many TensorRT layers of each type it became."""
    activation_bytes: int | None = None
    """What the builder reported; absent in a dry run."""


class Plan(BaseModel):
    entry: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    sizes: list[Size]
    profiles: list[dict[str, Range]]
    assertions: list[Assertion]
    segments: list[PlannedSegment]
    departures: list[Cause]
    """Each narrowing, and each other place where results may differ from the StableHLO spec."""
    notes: list[Cause] = []
    """Why an op was left in a slower form: in f32, or as attention that is not fused."""
    module: str
    """The simplified module, with large constants elided."""


class Check(BaseModel):
    """The result of running one sample through the plan."""

    sample: int
    status: Literal["passed", "failed", "ran"]
    """`ran` means that there was nothing to compare with."""
    checked: Literal["network", "engine"]
    """`network`: simulated from TensorRT's network definition. `engine`: run on a GPU."""
    reference: Literal["sample", "xla"] | None = None
    max_abs_error: float | None = None
    detail: str | None = None
    first_departure: Cause | None = None
    """The first op whose value differs from XLA's."""


class Argument(BaseModel):
    """An input as the module declares it, before any bounds are applied."""

    name: str
    dtype: str
    shape: list[int | None]
    dim_names: list[str | None]
    bounded: bool
    """Whether it is static or the module itself bounds it."""


class OpSupport(BaseModel):
    name: str
    support: Literal["native", "emulated", "fallback", "refused"]
    note: str = ""
