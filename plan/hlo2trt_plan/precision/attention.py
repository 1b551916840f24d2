"""Gives attention on half-precision operands a form that the builder fuses.

Spelt out, it fuses with any steps, if its scores are rounded to half. The attention layer keeps
them in f32 and skips what a causal mask hides, but takes only a scale and one mask.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import Action
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import BF16, F16, F32
from hlo2trt_plan.precision import cached
from hlo2trt_plan.precision.rounding import Rounding, is_exact
from hlo2trt_plan.raising.masks import conjuncts, hiding, is_causal
from hlo2trt_plan.raising.scores import Attention, Step
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import bounds

ADVICE = "build with --fp16 or --bf16"
_NO_LAYER = "half precision cannot hold its scale, bias or mask"
ABSORBING = -1e30
"""In f32, no score of f16 operands changes it when added, or gets any weight beside it."""
_LOWEST_F16 = -65504.0
_NARROWEST_HEAD, _WIDEST_HEAD = 16, 256
_LONG = 1024
"""From this length a causal mask costs more than the copies that the layer makes."""


def with_small_scores(found: Attention) -> Attention:
    """Moves the scale's power of two onto the queries, so that f16 scores do not overflow."""
    scale, rest = _leading_scale(found.steps)
    if not 2**-14 <= scale <= 0.5:
        return found
    power = 2.0 ** math.ceil(math.log2(scale) - 1e-6)
    left = [] if math.isclose(scale, power, rel_tol=1e-6) else [_scaling(scale / power)]
    on_queries = Step(Action.MULTIPLY, F16, emit.full((1,) * 4, power, F16))
    return replace(found, query_steps=[*found.query_steps, on_queries], steps=[*left, *rest])


def fused(found: Attention) -> Value:
    width = found.v.shape[3]
    if not (padded := _with_fusable_heads(found)):
        active.get().note(
            f"Attention is not fused: its heads are {found.q.shape[3]} and {width} wide, and the "
            f"builder fuses one fixed multiple of 8 from {_NARROWEST_HEAD} to {_WIDEST_HEAD}."
        )
        return found.emit()
    found = _with_lean_masks(padded)
    if result := _over_a_cache(found):
        return result
    if found.scores == F32 or _gains_by_the_layer(found):
        obstacle = _crashes_the_layer(found)
        result = None if obstacle else _as_layer(found)
        if not result and found.scores == F32:
            active.get().note(unfused(obstacle or _NO_LAYER))
    return emit.narrow(result or found.emit(), 3, 0, width)


def fused_in_f32(found: Attention) -> Value | None:
    """The builder fuses f32 attention only for a single query, as in a step of decoding."""
    is_fusable = cached.new_positions(found) == 1 and _with_fusable_heads(found) is found
    return _over_a_cache(_with_lean_masks(found)) if is_fusable else None


def _over_a_cache(found: Attention) -> Value | None:
    if cached.new_positions(found) is None or _crashes_the_layer(found):
        return None
    scale, masks = _leading_scale(found.steps)
    return (
        cached.attention(found, [_scaling(scale)] * (scale != 1), masks) if 0 < scale <= 1 else None
    )


def unfused(obstacle: str) -> str:
    return f"Attention is not fused: its scores are f32, and {obstacle}; {ADVICE}."


def _with_fusable_heads(found: Attention) -> Attention | None:
    """Zeros change no sum. They are worth their copies once the scores outweigh the operands."""
    widths = [x.shape[3] for x in (found.q, found.v)]
    if not all(isinstance(width, int) for width in widths):
        return None
    wanted = max(_NARROWEST_HEAD, *(-(-bounds(width).hi // 8) * 8 for width in widths))
    is_short = min(bounds(x.shape[2]).hi for x in (found.q, found.k)) < 2 * wanted
    if wanted > _WIDEST_HEAD or (is_short and widths != [wanted] * 2):
        return None
    if widths == [wanted] * 2:
        return found
    operands = found.queries(), found.k, found.v
    q, k, v = (emit.pad_axis(x, 0, 3, 0, wanted - x.shape[3]) for x in operands)
    return replace(found, q=q, k=k, v=v, query_steps=[])


def _with_lean_masks(found: Attention) -> Attention:
    """A mask that only hides is read as booleans, and each of its conditions apart."""
    steps: list[Step] = []
    for step in found.steps:
        if (
            step.action is Action.ADD
            and (hidden := hiding(step))
            and _absorbs(hidden[1], steps, found)
        ):
            step = Step(
                Action.SELECT, step.dtype, emit.full((1,) * 4, hidden[1], step.dtype), hidden[0]
            )
        if step.test:
            actions = {
                x: Action.CAUSAL if is_causal(x, found) else Action.SELECT
                for x in conjuncts(step.test)
            }
            steps += [step._replace(action=action, test=test) for test, action in actions.items()]
        elif step.action is Action.ADD and is_exact(step.operand, found.v.dtype):
            steps.append(step._replace(operand=Rounding().to(found.v.dtype, step.operand)))
        else:
            steps.append(step)
    return replace(found, steps=steps)


def _absorbs(filler: float, earlier: list[Step], found: Attention) -> bool:
    """Whether adding the filler to any score gives the filler."""
    if filler == -np.inf:
        return True
    scale, rest = _leading_scale(earlier)
    if rest or abs(scale) > 1 or not filler <= ABSORBING:
        return False
    _depart_for_bf16(found)
    return True


def _depart_for_bf16(found: Attention) -> None:
    if found.q.dtype == BF16:
        active.get().depart("Fused attention treats a bf16 score beyond ±1e22 as infinite.")


def _gains_by_the_layer(found: Attention) -> bool:
    """Spelt out, a long causal mask is stored, and a half bias is first copied into f32."""
    masks = _leading_scale(found.steps)[1]
    if len(masks) != 1 or bounds(found.q.shape[2]).hi < _LONG:
        return False
    is_widened = masks[0].action is Action.ADD and masks[0].dtype != masks[0].operand.dtype
    return masks[0].action == Action.CAUSAL or (is_widened and 1 not in masks[0].operand.shape[2:])


def _crashes_the_layer(found: Attention) -> str | None:
    if active.get().in_region:
        return "it is inside a loop or branch"
    return None if all(map(_varies, (found.q, found.k, found.v))) else "an operand is a constant"


def _varies(x: Value) -> bool:
    """Whether an input's elements reach it. The builder folds all else."""
    waiting, seen = [x], {x}
    while waiting:
        if not (op := waiting.pop().op):
            return True
        waiting += [y for y in op.inputs if y not in seen]
        seen.update(op.inputs)
    return False


def _as_layer(found: Attention) -> Value | None:
    half, (scale, masks) = found.v.dtype, _leading_scale(found.steps)
    bias = None
    if masks and (masks[0].action, masks[0].dtype, masks[0].operand.dtype) == (
        Action.ADD,
        F32,
        half,
    ):
        bias = masks.pop(0).operand
    tests, fillers = [x.test for x in masks if x.test], {x.operand.scalar for x in masks}
    if not 0 < scale <= 1 or len(tests) < len(masks) or len(fillers) > 1 or None in fillers:
        return None
    filler, only_causal = (
        min(fillers, default=-np.inf),
        [x.action for x in masks] == [Action.CAUSAL],
    )
    is_lowest = found.softmax == F16 and filler == _LOWEST_F16 and only_causal and not bias
    if not (filler <= ABSORBING or is_lowest):
        return None
    if found.softmax != F32 and (bias or (masks and not only_causal)):
        return None
    if masks:
        _depart_for_bf16(found)

    def layer(*mask: Step) -> Value:
        steps = [*[_scaling(scale)] * (scale != 1), *mask]
        return replace(found, q=found.queries(), query_steps=[], steps=steps, as_layer=True).emit()

    if bias and tests:
        with np.errstate(over="ignore"):
            filler_in_half = float(np.array(filler, half))
        result = layer(Step(Action.ADD, F32, emit.select(_all(tests), bias, filler_in_half)))
        hides_whole_rows = filler_in_half != filler and np.isinf(filler_in_half)
        return _evenly(found, tests, result) if hides_whole_rows else result
    if bias:
        return layer(Step(Action.ADD, F32, bias))
    of_keys = [step for step in masks if step.test and step.test.shape[3] != 1]
    if len(of_keys) > 1:
        of_keys = [
            Step(Action.SELECT, F32, masks[0].operand, _all([x.test for x in of_keys if x.test]))
        ]
    result = layer(*of_keys)
    return _evenly(found, tests, result) if masks and not only_causal else result


def _evenly(found: Attention, tests: list[Value], result: Value) -> Value:
    """A row of fillers weighs all keys alike, or is NaN; the layer promises nothing for it."""
    of_keys = [test for test in tests if test.shape[3] != 1]
    seen = [test for test in tests if test.shape[3] == 1]
    if of_keys and not (len(of_keys) == 1 and is_causal(of_keys[0], found)):
        seen.append(emit.reduce(o.Or, _all(of_keys), [3]))
    if not seen:
        return result
    if found.steps[-1].operand.scalar == -np.inf:
        return emit.select(_all(seen), result, np.nan)
    mean = emit.op(o.Mean((2,)), found.v)
    return emit.select(_all(seen), result, found.for_each_head(mean))


def _all(tests: list[Value]) -> Value:
    return reduce(operator.and_, tests)


def _leading_scale(steps: Sequence[Step]) -> tuple[float, list[Step]]:
    count = next((at for at, step in enumerate(steps) if step.factor is None), len(steps))
    return math.prod(step.factor or 1 for step in steps[:count]), [*steps[count:]]


def _scaling(factor: float) -> Step:
    return Step(Action.MULTIPLY, F32, emit.full((1,) * 4, factor, F32))
