"""The patterns that TensorRT has layers or short forms for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from enum import Enum
from typing import TYPE_CHECKING, Literal

from hlo2trt_plan.graph.ops.contraction import Product
from hlo2trt_plan.graph.ops.elementwise import Combiner, Elementwise
from hlo2trt_plan.graph.ops.kind import Raised
from hlo2trt_plan.graph.ops.layout import Shaped
from hlo2trt_plan.graph.ops.reduction import AlongAxis, OverAxes, Windowed
from hlo2trt_plan.graph.shapes import reduced
from hlo2trt_plan.graph.types import (
    DType,
    TensorType,
)
from hlo2trt_plan.sizes.expressions import (
    bounds,
)
from hlo2trt_plan.sizes.intervals import Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.origin import Origin
    from hlo2trt_plan.graph.ssa import Op, Value


class Activation(Elementwise, Raised): ...


class Relu(Activation, name="hlo2trt.relu"): ...


class Clip(Activation, name="hlo2trt.clip"):
    low: float
    high: float


class Silu(Activation, name="hlo2trt.silu"): ...


class Gelu(Activation, name="hlo2trt.gelu"):
    approximate: bool


class Mean(OverAxes, Raised, name="hlo2trt.mean"):
    def result_type(self, x: Value) -> TensorType:
        return TensorType(reduced(x.shape, self.axes), x.dtype)


class Softmax(AlongAxis, Raised, name="hlo2trt.softmax"): ...


class LogSoftmax(AlongAxis, Raised, name="hlo2trt.log_softmax"): ...


class Norm(OverAxes, Raised):
    epsilon: float


class LayerNorm(Norm, name="hlo2trt.layer_norm"):
    """Of `x, scale, bias`. Group and instance norms differ only in their axes."""


class RmsNorm(Norm, name="hlo2trt.rms_norm"): ...


class ArgMax(AlongAxis, Raised, name="hlo2trt.argmax"):
    """The place of the first extreme, or of the first NaN."""

    extreme: Combiner
    dtype: DType = field(repr=False)

    def result_type(self, x: Value) -> TensorType:
        return TensorType(reduced(x.shape, [self.axis]), self.dtype)

    def ranges(self, op: Op, of: Callable[[Value], Interval]) -> Sequence[Interval | None]:
        return [Interval(0, bounds(op.operands[0].shape[self.axis]).hi - 1)]


class CumulativeSum(AlongAxis, Raised, name="hlo2trt.cumulative_sum"):
    reverse: bool

    def range(self, op: Op, x: Interval) -> Interval:
        return x * Interval(1, max(1, bounds(op.result.shape[self.axis]).hi))


class AveragePool(Windowed, Raised, name="hlo2trt.average_pool"):
    """The padding counts."""

    def result_type(self, x: Value) -> TensorType:
        return TensorType(self.window.positions(x.shape), x.dtype)


class Resize(Shaped, Raised, name="hlo2trt.resize"):
    """Larger by whole factors."""

    mode: Literal["nearest", "linear"]


class Scaled(Raised):
    """Of `x, scale`. Along each axis, the scale has one number for each of some equal blocks."""

    dtype: DType = field(repr=False)

    def result_type(self, x: Value, scale: Value) -> TensorType:
        return TensorType(x.shape, self.dtype)


class Quantize(Scaled, name="hlo2trt.quantize"): ...


class Dequantize(Scaled, name="hlo2trt.dequantize"): ...


FP4_BLOCK = 16


class DequantizeFp4(Scaled, name="hlo2trt.dequantize_fp4"):
    """Of a matrix in NVFP4: each block's scale is in fp8, and counts `outer` times."""

    outer: float


class RoundToFp4(Raised, name="hlo2trt.round_to_fp4"):
    """To NVFP4 and back, in blocks along the last axis, whose scales come from the data."""

    outer: float


Layout = tuple[tuple[int, ...], ...]
"""For each axis of a held state, the declared axes that it is made of."""


class CacheUpdate(Raised, name="hlo2trt.cache_update"):
    """Of `cache, update, starts`: `cache[b, :, starts[b] + t] = update[b, :, t]`, all in range."""

    layout: Layout = field(repr=False)
    """How the cache's four axes come from the state's."""


class Action(Enum):
    """What one step does to an attention's scores."""

    ADD = "add"
    MULTIPLY = "multiply"
    DIVIDE = "divide"
    SELECT = "select"
    CAUSAL = "causal"
    """A select whose test is known to keep the keys up to the query's own position."""
    LIMIT = "limit"
    """Changes nothing: it tells, for each row of the batch, from where a mask hides all keys."""

    def __repr__(self) -> str:
        return self.value


class Attention(Product, Raised, name="hlo2trt.attention"):
    """Of `q, k, v` and each step's operands. `raising.scores` takes it apart."""

    steps: tuple[Action, ...]
    types: tuple[DType, ...]
    on_queries: int
    scores: DType
    softmax: DType
    scored_at: Origin = field(repr=False)
    as_layer: bool

    def result_type(self, q: Value, k: Value, v: Value, *others: Value) -> TensorType:
        return TensorType((*q.shape[:-1], v.shape[-1]), v.dtype)
