"""Spells the quantization of an activation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlo2trt.quantization import InputScales
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F4, F8, F16, F32, I8, Array, DType
from hlo2trt_plan.quantization.weights import LARGEST, usable
from hlo2trt_plan.simplify import emit

_LEAST_STEP_IN_F16 = 2.0**-14
"""The builder multiplies by the reciprocal, which must be finite."""
_COARSEST = {I8: 2, F8: 256}
"""How many times the ideal a step may be. fp8 has octaves to spare."""


@dataclass(frozen=True)
class Input:
    """A layer reads `rounded(x * multipliers - shift)`. Its weights and bias undo the two."""

    dtype: DType
    half: DType
    scales: InputScales

    @cached_property
    def multipliers(self) -> Array | None:
        factors = self.scales.smoothing
        return None if factors is None else usable(1 / np.array(factors, F32), self.half)

    @property
    def _ideal_step(self) -> float:
        lowest, largest = self.scales.lowest, self.scales.range
        return largest / LARGEST[self.dtype] if lowest is None else (largest - lowest) / 255

    @cached_property
    def step(self) -> float:
        least = _LEAST_STEP_IN_F16 * (self.half == F16)
        return float(usable(np.array(max(self._ideal_step, least)), self.half))

    @property
    def is_too_small(self) -> bool:
        return self.step > _COARSEST.get(self.dtype, np.inf) * self._ideal_step

    @cached_property
    def shift(self) -> float:
        """A whole number of steps, so that 0 stays exact. TensorRT has no zero points."""
        lowest = self.scales.lowest
        steps = 0 if lowest is None else 128 + round(lowest / self.step)
        return float(np.array(steps * self.step).astype(self.half))

    def prepared(self, x: Value, axis: int) -> Value:
        x = x if self.multipliers is None else x * along(self.multipliers, axis, x.rank)
        return x - self.shift

    def restored(self, x: Value, axis: int) -> Value:
        x = x + self.shift if self.shift else x
        return x if self.multipliers is None else x / along(self.multipliers, axis, x.rank)

    def rounded(self, x: Value) -> Value:
        if self.dtype == F4:
            return emit.op(o.RoundToFp4(self.scales.range / (LARGEST[F4] * LARGEST[F8])), x)
        scale = emit.full((1,) * x.rank, self.step, self.half)
        return emit.op(o.Dequantize(self.half), emit.op(o.Quantize(self.dtype), x, scale), scale)


def along(numbers: Array, axis: int, rank: int) -> Value:
    return emit.op(o.Constant(numbers.reshape(replaced((1,) * rank, axis, numbers.size))))
