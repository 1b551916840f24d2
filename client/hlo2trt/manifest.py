"""`manifest.json`: all that a runner needs to know about a bundle."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from hlo2trt.options import Backend, Bounds, Range

FORMAT_VERSION = 1

Formula = int | str
"""A size: a number, or an expression over `Manifest.sizes` that `hlo2trt.formulas` evaluates."""


class TensorSpec(BaseModel):
    name: str
    dtype: str
    """The NumPy or ml_dtypes name of the type that the module declares."""
    engine_dtype: str
    """The type that engines carry it in: int32 for (u)int16 and (u)int4, int64 for uint32 and,
    bit for bit, for uint64, float32 for a narrowed float64; otherwise `dtype`."""
    shape: list[Formula]
    max_shape: list[int]


class SegmentInput(TensorSpec):
    host: bool = False
    """Its values decide shapes: a TensorRT shape tensor, or a constant to XLA's compiler."""
    size: str | None = None
    """Set when this is no tensor of the plan but that size's value, as an int64 of shape [1]."""


class Size(BaseModel):
    """A variable of the formulas, and where to read it: an axis's length or an element's value."""

    name: str
    tensor: str
    axis: int | None = None
    element: int | None = None
    """An index into the flattened tensor."""


class Assertion(BaseModel):
    """What the sizes must satisfy; checked as soon as those it names are known."""

    formula: str
    message: str


class Segment(BaseModel):
    backend: Literal["tensorrt", "xla"]
    file: str
    """A serialized engine, or a StableHLO portable artifact whose `main` takes `inputs`."""
    sha256: str
    bytes: int
    inputs: list[SegmentInput]
    outputs: list[TensorSpec]
    profiles: list[dict[str, Bounds]]
    """For each of the manifest's profiles: shapes of dynamic inputs, values of host inputs."""
    free: list[str]
    """Tensors that no later segment reads and the model does not return."""


class Target(BaseModel):
    backend: Backend
    version: str
    compute_capabilities: list[int] = []
    gpu: str | None = None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    """Each is written, under its name, by one segment."""
    sizes: list[Size]
    profiles: list[dict[str, Range]]
    """The range of every size in each profile. There is always at least one profile."""
    assertions: list[Assertion]
    segments: list[Segment]
    """In run order."""
    target: Target
    versions: dict[str, str]
    options: dict[str, Any]
    """As built; a plain mapping, so that older readers accept newer options."""
    failed_check: bool = False
    """A check failed, and `keep_failed` kept the bundle."""


def is_one_engine(backends: Sequence[str]) -> bool:
    """Whether segments of those backends can be used without a runner."""
    return list(backends) == ["tensorrt"]
