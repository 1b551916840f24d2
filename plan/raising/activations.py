"""Activations. The smooth ones are told by the numbers they give, so any spelling matches."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import BF16, F16, F32, Array, is_float
from plan.raising.matching import clamped, is_wide_float, note_nan, with_scalar
from plan.simplify import emit, folding
from plan.simplify.builder import Rules

rules = Rules()
_ERF, _ERFC = folding.OF_FLOATS[n.ERF], folding.OF_FLOATS[n.ERFC]
_ARITHMETIC = {n.ADD, n.SUBTRACT, n.MULTIPLY, n.DIVIDE, n.NEGATE, n.CONVERT}
_CURVES = {n.ERF, n.ERFC, n.TANH, n.LOGISTIC, n.EXP}
_PIECEWISE = {n.ABS, n.COMPARE, n.SELECT, n.MAXIMUM, n.MINIMUM, n.CLIP, n.EXP}
_FUSES_WITH = {n.MATMUL, n.CONVOLUTION, n.LAYER_NORM, n.RMS_NORM, n.ATTENTION}
_TOLERANCE = {F32: 1e-6, F16: 2e-3, BF16: 1.6e-2}

_X = np.concatenate([np.linspace(-9, 9, 433) + 1e-3, [-60, -20, -1e-4, 1e-4, 20, 60]])
_SIGMOID = 1 / (1 + np.exp(-_X))
_GELU = _X * _ERFC(-_X / math.sqrt(2)) / 2
_GELU_TANH = _X * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3))) / 2
_SMOOTH: list[tuple[set[str], Array, str, dict[str, Any]]] = [
    ({n.ERF, n.ERFC}, _GELU, n.GELU, {"approximate": False}),
    ({n.TANH, n.LOGISTIC, n.EXP}, _GELU_TANH, n.GELU, {"approximate": True}),
    ({n.LOGISTIC, n.EXP}, _X * _SIGMOID, n.SILU, {}),
    ({n.EXP}, _SIGMOID, n.LOGISTIC, {}),
]


def _cones(root: Op, allowed: set[str], most: int) -> Iterator[tuple[Value, list[Op]]]:
    """Each value that the root is a function of alone, with the ops between, in order."""
    ops, frontier, waiting = [root], list[tuple[int, Value]](), set[Value]()
    while len(ops) <= most:
        for operand in ops[-1].operands:
            if operand.scalar is None and operand not in waiting:
                waiting.add(operand)
                heapq.heappush(frontier, (-operand.serial, operand))
        if not frontier:
            return
        _, latest = heapq.heappop(frontier)
        if not frontier and latest.type == root.result.type:
            yield latest, ops[::-1]
        if not latest.op or latest.op.name not in allowed:
            return
        if latest.op.name != n.COMPARE and not is_wide_float(latest):
            return
        ops.append(latest.op)


def _function(op: Op) -> Callable[..., Any]:
    if op.name == n.COMPARE:
        return folding.COMPARISONS[op.attrs["direction"]]
    if op.name == n.CLIP:
        return lambda x: np.clip(x, op.attrs["low"], op.attrs["high"])
    if op.name == n.SELECT:
        return np.where
    return np.asarray if op.name == n.CONVERT else folding.OF_FLOATS[op.name]


def _gives(x: Value, ops: Sequence[Op], wanted: Array, allowance: Any) -> bool:
    if x.dtype not in _TOLERANCE:
        return False
    values: dict[Value, Any] = {x: _X}
    with np.errstate(all="ignore"):
        for op in ops:
            values[op.result] = _function(op)(*(values.get(v, v.scalar) for v in op.operands))
        return bool((abs(values[ops[-1].result] - wanted) <= _TOLERANCE[x.dtype] * allowance).all())


@rules.on(n.MULTIPLY, n.DIVIDE)
def smooth_activation(op: Op, *operands: Value) -> Value | None:
    if not is_float(op.result.dtype):
        return None
    for x, ops in _cones(op, _ARITHMETIC | _CURVES, 12):
        curves = [step.name for step in ops if step.name in _CURVES]
        for spellings, wanted, name, attrs in _SMOOTH if len(curves) == 1 else ():
            if curves[0] in spellings and _gives(x, ops, wanted, abs(wanted) + 0.1):
                return emit.elementwise(name, x, **attrs)
    return None


@rules.on(n.MINIMUM, n.DIVIDE)
def error_function(op: Op, *operands: Value) -> Value | None:
    """CHLO's rational approximation, with or without its final clamp."""
    outer = clamped(op.result)
    quotient = (outer[0] if outer else op.result).made_by(n.DIVIDE)
    if not quotient or not quotient.operands[1].made_by(n.ADD):
        return None
    for x, ops in _cones(op, _ARITHMETIC | {n.MAXIMUM, n.MINIMUM, n.CLIP}, 36):
        if len(ops) > 20 and _gives(x, ops, _ERF(_X), abs(_ERF(_X))):
            return emit.elementwise(n.ERF, x)
    return None


@rules.on(n.MINIMUM)
def needless_clamp_of_erf(op: Op, *operands: Value) -> Value | None:
    found = clamped(op.result)
    return found[0] if found and found[0].made_by(n.ERF) and found[1:] == (-1, 1) else None


@rules.on(n.SELECT)
def complementary_error_function(op: Op, test: Value, *branches: Value) -> Value | None:
    comparison = test.made_by(n.COMPARE)
    if not comparison or not comparison.operands[0].made_by(n.ABS):
        return None
    for x, ops in _cones(op, _ARITHMETIC | _PIECEWISE, 90):
        kinds = Counter(step.name for step in ops)
        if len(ops) > 40 and kinds[n.COMPARE] <= 4 and _gives(x, ops, _ERFC(_X), _ERFC(_X) + 1e-20):
            return emit.elementwise(n.ERFC, x)
    return None


def _can_fuse(x: Value, steps: int = 6) -> bool:
    """Whether a layer comes shortly before. Elsewhere a NaN-exact maximum costs no more."""
    if not x.op or x.op.name in _FUSES_WITH:
        return bool(x.op)
    between = steps and (x.op.name in n.ELEMENTWISE or x.op.name in n.MOVES)
    return bool(between) and any(_can_fuse(operand, steps - 1) for operand in x.op.operands)


@rules.on(n.MAXIMUM, n.MINIMUM)
def relu_or_clip(op: Op, *operands: Value) -> Value | None:
    if (found := clamped(op.result)) and _can_fuse(found[0]) and math.isfinite(sum(found[1:])):
        note_nan("clip")
        return emit.elementwise(n.CLIP, found[0], low=found[1], high=found[2])
    if (floor := with_scalar(op.result, n.MAXIMUM)) and floor[1] == 0 and _can_fuse(floor[0]):
        note_nan("ReLU")
        return emit.elementwise(n.RELU, floor[0])
    return None
