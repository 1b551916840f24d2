"""An f16 product whose result has the range of f32. TensorRT has none that gives f32 itself."""

import math

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F16, F32
from hlo2trt_plan.precision.quantized.unpacking import evaluated
from hlo2trt_plan.precision.rounding import source_of
from hlo2trt_plan.simplify import emit

_CEILING = 2.0**15


def scaled_matmul(a: Value, b: Value) -> Value:
    """Scales each row of `a` by a power of two, so that neither it nor its sums can overflow."""
    rows = emit.convert(a, F32)
    bound = emit.reduce(o.Add, abs(rows), [a.rank - 1]) * emit.maximum(_peak(b), 1)
    room = _CEILING / emit.select((bound < np.inf) & (bound > 0), bound, _CEILING)
    exponent = emit.elementwise(o.Floor(), emit.elementwise(o.Log(), room) * (1 / math.log(2)))
    scale = emit.elementwise(o.Power(), emit.full((), 2, F32), exponent)
    return emit.convert(emit.matmul(emit.convert(rows * scale, F16), b), F32) / scale


def _peak(x: Value) -> Value:
    if (array := evaluated(source_of(x)[0])) is not None:
        return emit.full((), np.abs(array).max(), F32)
    return emit.convert(emit.reduce(o.Maximum, abs(x), range(x.rank), any_nan=True), F32)
