"""What quantization did to a build, and the file in which its scales are saved."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from hlo2trt.kernels import SourceLine
from hlo2trt.options import Quantize

SCALES_FILE = "scales.json"
"""Among the files of a build that quantized activations."""

Positive = Annotated[float, Field(ge=1e-30, le=1e30)]


class QuantizedLayer(BaseModel):
    """A product or convolution by a constant."""

    name: str
    """As `keep_unquantized` takes it."""
    op: str
    source: SourceLine
    shape: list[int]
    """Of its weights."""
    weights: str | None = None
    """The type that they are stored in, as `int4`. None if the layer is not quantized."""
    activations: str | None = None
    block_size: int | None = None
    smoothed: bool = False
    kept_because: str | None = None
    """Why it is not quantized, as a clause."""
    kept_for_accuracy: bool = False
    weight_error: float | None = None
    """The Euclidean norm of the weights' error over that of the weights."""
    added_error: float | None = None
    """The outputs' relative error if only this layer is quantized. A budget measures it."""
    entry: str | None = None


class Quantization(BaseModel):
    mode: Quantize
    layers: list[QuantizedLayer]
    """In run order."""
    calibration_calls: int = 0
    """How many sets of inputs the ranges come from. 0 for saved scales, and in a dry run."""

    @property
    def distinct_layers(self) -> list[QuantizedLayer]:
        """Weights that are used again, as by another entry, count once."""
        return [*{(x.name, x.weights): x for x in self.layers}.values()]


class InputScales(BaseModel):
    """Of an activation that quantized layers read."""

    model_config = ConfigDict(extra="forbid")

    weights: str
    """A digest of its first reader's, which tells whether they are the calibrated ones."""
    range: Positive
    """The largest magnitude that is not clipped, after smoothing."""
    smoothing: list[Positive] | None = None
    """What each channel is divided by."""
    lowest: float | None = Field(None, ge=-1e30, le=0)
    """If set, the steps run from this to `range`, and not from `-range`."""
    means: list[Annotated[float, Field(ge=-1e30, le=1e30)]] | None = None
    """Of the channels, before smoothing. A bias makes up for the weights' error at them."""


class Scales(BaseModel):
    """What calibration found. It stands in for the data in a later build."""

    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1] = 1
    mode: Quantize
    inputs: dict[str, InputScales]
    """By the name of the first layer that reads each."""
    left_out: dict[str, Annotated[str, Field(max_length=200)]] = {}
    """Why an input has no scales."""
    peak: float = Field(0, ge=0, allow_inf_nan=False)
    """The largest value anywhere in the model, if that was measured for f16's sake."""
