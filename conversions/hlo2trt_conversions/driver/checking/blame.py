"""Finds where a failure starts, by planning again with the values in between as outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hlo2trt.checking import figures
from hlo2trt.errors import Cause, Error
from hlo2trt.options import Activations
from hlo2trt_conversions.driver import planning
from hlo2trt_conversions.driver.checking import references
from hlo2trt_conversions.driver.checking.running import Arrays, simulated
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.reference.requests import NoReferenceError
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F16, Array, is_whole
from hlo2trt_plan.pipeline import Measure, optimise
from hlo2trt_plan.precision.keeping import LARGEST_F16, LARGEST_SAFE, entry_for
from hlo2trt_plan.segmentation.segments import engine_can_take, with_copies

_MOST_WATCHED = 2000
_POLES = o.Divide, o.Log, o.Rsqrt, o.Power
"""Infinite at 0 in any type."""
_LARGEST_F32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Step:
    """One value of the lowered module: in the network, and in XLA."""

    op: Op
    value: Value
    got: Array
    want: Array
    operands: Sequence[Array]
    """Those that are known, as the network has them."""


class Overflow(NamedTuple):
    cause: Cause
    is_the_network_s: bool = True
    is_the_module_s_f16: bool = False


def steps(session: Session, source: Source, measure: Measure | None, inputs: Arrays) -> list[Step]:
    """Empty if that cannot run: the check's own failure is the one to report."""
    program = optimise(source.module, source.options, source.limits, watch=True, measure=measure)
    pairs = [
        (old, new)
        for old, new in program.graph.watched.items()
        if old.array is None and engine_can_take(new)
    ]
    pairs = pairs[:: len(pairs) // _MOST_WATCHED + 1]
    if not pairs:
        return []
    olds, news = [old for old, _ in pairs], [new for _, new in pairs]
    watching = replace(
        program,
        graph=replace(program.graph, body=_returning(program.graph.body, news)),
        reference=replace(program.reference, body=_returning(program.reference.body, olds)),
        output_names=[f"value:{index}" for index in range(len(pairs))],
        state=[],
    )
    try:
        backend = backends.backend(source.options.backend)
        planned = planning.plan(with_copies(watching), backend, source.options)
        ours = simulated(source, planned)(**inputs)
        theirs = references.of_lowering(session, source, watching)("xla", inputs).values()
    except (Error, NoReferenceError):
        return []
    given = (np.asarray(inputs[name]) for name in program.input_names)
    known = dict(zip(program.reference.body.arguments, given)) | dict(zip(olds, ours))

    def operands(op: Op) -> list[Array]:
        return [array for x in op.operands if (array := known.get(x, x.array)) is not None]

    return [
        Step(old.op, old, got, want, operands(old.op))
        for old, got, want in zip(olds, ours, theirs)
        if old.op and got.shape == want.shape
    ]


@np.errstate(all="ignore")
def first_departure(found: Sequence[Step], rtol: float) -> Cause | None:
    for step in found:
        right = figures.close(step.got, step.want, None if is_whole(step.got.dtype) else rtol)
        if fault := figures.first_miss("its result", step.got, step.want, right):
            origin = step.op.origin.own
            return origin.cause(f"{origin.op} is the first to differ from XLA: {fault}")
    return None


@np.errstate(all="ignore")
def first_overflow(found: Sequence[Step], *, is_infinite: bool) -> Overflow | None:
    """The first op that overflows in the network alone, or else in the module too.

    Unless the error `is_infinite`, the module's own infinities count only if f16 causes them.
    """
    if step := next(filter(_overflows_alone, found), None):
        peak = _peak(step.want)
        reached = f": it should reach {peak:.3g}, and f16 ends at {LARGEST_F16}"
        return Overflow(_cause(step, "the network" + reached * (LARGEST_F16 < peak < _LARGEST_F32)))
    for step in (step for step in found if not _is_finite(step.got).all()):
        is_pole = step.op.is_a(*_POLES) and any((x == 0).any() for x in step.operands)
        is_of_f16 = step.got.dtype == F16 and bool(np.isinf(step.got).any()) and not is_pole
        if all(_is_finite(x).all() for x in step.operands) and (is_infinite or is_of_f16):
            return Overflow(_cause(step, "the module itself"), False, is_of_f16)
    return None


@np.errstate(all="ignore")
def too_large_for_f16(found: Sequence[Step], activations: Activations) -> list[str]:
    """For `keep_fp32`: where an overflow starts, and the ops that its true values are large in."""
    spoilt = {step.value for step in found if _overflows_alone(step)}
    large = {step.value for step in found if _peak(step.want) > LARGEST_SAFE}
    ops = []
    for step in found:
        values = {step.value, *step.op.inputs}
        is_start, is_large = values & spoilt == {step.value}, bool(values & spoilt & large)
        if is_start or (is_large and activations == "half"):
            ops.append(_maker(step.op))
        if is_start or is_large:
            ops += [x for x in step.op.walk() if x.is_a(o.Product)]
    return [*dict.fromkeys(map(entry_for, ops))]


def _overflows_alone(step: Step) -> bool:
    return bool((_is_finite(step.want) & ~_is_finite(step.got)).any())


def _maker(op: Op) -> Op:
    """A fused op's result may first be seen through one that only moves it."""
    while op.is_a(o.Move) and op.operands[0].op:
        op = op.operands[0].op
    return op


def _cause(step: Step, where: str) -> Cause:
    origin, first = _maker(step.op).origin.own, step.got[~_is_finite(step.got)][0]
    return origin.cause(f"{origin.op} is the first to overflow, to {first}, in {where}.")


def _peak(x: Array) -> float:
    return float(figures.sizes(x).max(initial=0))


def _is_finite(x: Array) -> Array:
    return np.asarray(np.isfinite(figures.wide(x)))


def _returning(body: Region, results: Sequence[Value]) -> Region:
    return Region(body.arguments, body.ops, results)
