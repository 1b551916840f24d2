"""What a build tells about itself: its plan and the results of its checks."""

from typing import Any, Literal

from pydantic import BaseModel, model_validator

from hlo2trt.errors import Cause
from hlo2trt.figures import Figure
from hlo2trt.manifest import Assertion, Entry, Size, State, TensorSpec, if_used
from hlo2trt.options import Range
from hlo2trt.quantization import Quantization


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
    target: str | None = if_used(None)
    """Of the custom call or composite that it is, or is part of."""
    inner: list["PlannedOp"] = if_used([])
    """Of a loop or a conditional: the ops inside it, at any depth."""


class Reason(Cause):
    """One reason why a model splits, at the innermost line that is the user's own."""

    target: str | None = if_used(None)
    """Of the custom call or composite that `op` is, or is part of."""
    stack: list[str] = if_used([])
    """If a call led to `op`: its own place and then each caller's, as `model.py:20:8`."""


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
    reasons: list[Reason] = if_used([])
    """Why it runs in XLA, and why it cannot be part of the previous segment of its backend."""


class Plan(BaseModel):
    """With several entries, `entry` and the signature are those of the first."""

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
    graphs: dict[str, str] = {}
    """The graph as text after each stage that `print_after` names, in the order that they ran."""
    warnings: list[str] = if_used([])
    """What had to be guessed, such as which result a donated argument becomes."""
    entries: dict[str, Entry] = if_used({})
    """As in the manifest: empty if the bundle would have version 1."""
    state: list[State] = if_used([])
    weight_bytes: int | None = if_used(None)
    """Of the weights that are stored outside the engines."""
    quantization: Quantization | None = if_used(None)


Verdict = Literal["passed", "failed", "inconclusive", "ran"]
WORST_FIRST = "failed", "inconclusive", "passed"


class OutputCheck(BaseModel):
    """One output beside its reference. A figure is absent where it means nothing."""

    name: str
    verdict: Literal["passed", "failed", "inconclusive"] = "passed"
    detail: str | None = None
    max_abs_error: Figure | None = None
    relative_error: Figure | None = None
    """The Euclidean norm of the error over that of the reference."""
    cosine: float | None = None
    top_k: int = 1
    top_k_agreement: float | None = None
    """The share of the `top_k` largest along the last axis that are the reference's too."""
    rounding_error: Figure | None = None
    """The module's own `relative_error` against a wider run of it, where that was measured."""


class Check(BaseModel):
    """The result of running one sample through the plan."""

    sample: int
    entry: str | None = if_used(None)
    """The one that it ran, if the bundle has several."""
    status: Literal["passed", "failed", "ran"]
    """`verdict`, with `ran` for `inconclusive`: earlier clients refuse any other word."""
    verdict: Verdict = "ran"
    """`ran` means that no comparison was asked for."""
    checked: Literal["network", "engine"]
    """`network`: simulated from TensorRT's network definition. `engine`: run on a GPU."""
    gpu: str | None = if_used(None)
    """The model of that GPU."""
    network_verdict: Verdict | None = if_used(None)
    """With `engine`: the verdict on the simulated network."""
    inputs: str | None = None
    """What a random sample holds, as `tails at batch=8`."""
    reference: Literal["sample", "xla"] | None = None
    independent: bool | None = None
    """Whether the module was run as uploaded, and not as we lower it. Absent if it was not run."""
    max_abs_error: Figure | None = None
    outputs: list[OutputCheck] = []
    detail: str | None = None
    notes: list[str] = []
    """How the reference departs from the usual."""
    first_departure: Cause | None = None
    """The first op whose value differs from XLA's."""
    first_overflow: Cause | None = None
    """The first op whose value is not finite, even if later ops hid that."""
    advice: str | None = if_used(None)
    """What to do about that overflow."""
    remedies: list[dict[str, Any]] = if_used([])
    """Changes to the options, with any one of which the failed samples passed."""

    @property
    def ran_on(self) -> str:
        return self.gpu or "the simulator"

    @model_validator(mode="before")
    @classmethod
    def _from_before_verdicts(cls, given: Any) -> Any:
        return {"verdict": given.get("status"), **given} if isinstance(given, dict) else given


class Argument(BaseModel):
    """An input as the module declares it, before any bounds are applied."""

    name: str
    dtype: str
    shape: list[int | None]
    dim_names: list[str | None]
    bounded: bool
    """Whether it is static or the module itself bounds it."""
    decides_shapes: bool = if_used(False)
    """Its values decide a size and the module does not bound them, so it wants `value_bounds`."""
    entry: str | None = if_used(None)
    position: int | None = if_used(None)
    """Among the function's arguments, if weights have taken the place of an earlier one."""


class OpSupport(BaseModel):
    name: str
    support: Literal["native", "emulated", "fallback", "refused"]
    note: str = ""
