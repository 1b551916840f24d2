"""Quantize and dequantize, from the arithmetic that spells them."""

import numpy as np

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import BF16, F8, F16, F32, I4, I8
from plan.raising.matching import clamped, either_way, note_nan
from plan.simplify import emit
from plan.simplify.builder import Rules

rules = Rules()
STORAGE_RANGES = {I8: (-128, 127), I4: (-8, 7), F8: (-448, 448)}


def _is_scale(scale: Value, x: Value) -> bool:
    if scale.array is None or x.dtype not in (F32, F16, BF16):
        return False
    numbers = scale.array.astype(F32)
    fits = all(count in (1, size) for count, size in zip(scale.shape, x.shape))
    return fits and bool((np.isfinite(numbers) & (numbers > 0)).all())


def _unrounded(value: Value) -> Value:
    return op.operands[0] if (op := value.made_by(n.ROUND)) else value


@rules.on(n.CONVERT)
def quantize(op: Op, x: Value) -> Value | None:
    dtype, held = op.result.dtype, clamped(_unrounded(x))
    if not held or held[1:] != STORAGE_RANGES.get(dtype):
        return None
    is_rounded = bool(x.made_by(n.ROUND) or held[0].made_by(n.ROUND))
    quotient = _unrounded(held[0]).made_by(n.DIVIDE)
    if not quotient or is_rounded == (dtype == F8) or not _is_scale(*quotient.operands[::-1]):
        return None
    note_nan("quantize")
    return emit.op(n.QUANTIZE, quotient.operands, op.result.shape, dtype)


@rules.on(n.MULTIPLY)
def dequantize(op: Op, *operands: Value) -> Value | None:
    for x, scale in either_way(op.result, n.MULTIPLY):
        widening = x.made_by(n.CONVERT)
        if widening and widening.operands[0].dtype in STORAGE_RANGES and _is_scale(scale, x):
            return emit.op(n.DEQUANTIZE, [widening.operands[0], scale], x.shape, x.dtype)
    return None
