"""Adds to a sample's check where its difference or overflow began, and what to set."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hlo2trt.checking.figures import fixed_rtol, wide
from hlo2trt.checking.samples import ORDINARY, Sample
from hlo2trt.report import Check, Verdict
from hlo2trt_conversions.driver.checking import blame, remedies
from hlo2trt_conversions.driver.checking.running import Arrays
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph.types import F16, DType
from hlo2trt_plan.pipeline import Measure

_NARROWING = "Narrowing f64 to f32 is the cause: with keep_f64 in its place, the sample passes."
_OVERFLOWED = "A value overflowed on the way, and later ops made it finite again."
_TRIED = "With that, the samples that failed were simulated again, and passed."
_NO_REMEDY = (
    "No setting of keep_fp32, activations or precision was found that passes. If the module "
    "computes in f16, export the model in bf16 or f32."
)
_IN_F64 = {"keep_f64": True, "narrow_f64": False, "fallback": True}
_FAR_OFF = 0.05


class Case(NamedTuple):
    sample: Sample
    inputs: Arrays
    expected: Arrays
    outputs: Arrays


class Explainer:
    def __init__(
        self,
        session: Session,
        source: Source,
        planned: Planned,
        measure: Measure | None,
        half: DType | None,
        passes: Callable[[remedies.Change, Case, Verdict], bool],
    ) -> None:
        """`passes` judges a sample again with other options, given its verdict before."""
        self._session, self._source, self._planned = session, source, planned
        self._measure, self._half, self._passes = measure, half, passes
        self._uses_f16 = source.options.precision == "fp16" or half == F16
        self._explained: set[tuple[Verdict, bool, bool]] = set()
        self._remedies = remedies.Remedies(source.options)
        self._remedied: list[Check] = []

    def difference(self, check: Check, case: Case) -> None:
        self._explain(check, case, differs=True)

    def hidden_overflow(self, check: Check, case: Case) -> None:
        """Of a sample that has no difference to explain."""
        is_ordinary = case.sample.values in (None, ORDINARY)
        if self._uses_f16 and is_ordinary and _is_far_off(check, case.outputs):
            self._explain(check, case, differs=False)

    def _explain(self, check: Check, case: Case, *, differs: bool) -> None:
        """It costs about as much as the build, so each kind of failure is explained once.

        Unless it `differs`, it looks only for an overflow.
        """
        is_infinite = check.max_abs_error == np.inf
        kind = check.verdict, is_infinite
        if self._explained & {(*kind, True), (*kind, differs)}:
            if differs and self._remedied:
                self._advise(check, case)
            return
        self._explained.add((*kind, differs))
        steps = self._steps({}, case)
        if differs:
            check.first_departure = blame.first_departure(steps, fixed_rtol(self._half))
        may_overflow = is_infinite or self._uses_f16
        if may_overflow and (found := blame.first_overflow(steps, is_infinite=is_infinite)):
            check.first_overflow = found.cause
            if not is_infinite and _are_finite(case.outputs):
                check.detail = " ".join(filter(None, [check.detail, _OVERFLOWED]))
            if found.is_the_module_s_f16:
                check.advice = remedies.IN_THE_MODULE
            elif found.is_the_network_s and self._uses_f16:
                activations = self._source.options.activations
                self._advise(check, case, blame.too_large_for_f16(steps, activations))
        if differs and self._planned.program.is_narrowed and self._passes(_IN_F64, case, "failed"):
            check.detail = f"{check.detail} {_NARROWING}"

    def _advise(self, check: Check, case: Case, places: list[str] | None = None) -> None:
        """Earlier samples get the same advice, since one build must pass them all."""
        options = self._source.options
        if places is not None and options.precision == "fp16":
            likely = remedies.in_words(remedies.untried(options, places), options)
            start = "If real inputs get this large, set" if case.sample.values else "Set"
            check.advice = f"{start} {likely}."
        if self._planned.program.is_quantized or not (check.verdict == "failed" or self._remedied):
            return

        def search(change: remedies.Change) -> list[str]:
            if places is not None and change["keep_fp32"] == options.keep_fp32:
                return places
            return blame.too_large_for_f16(self._steps(change, case), options.activations)

        before = check.verdict
        self._remedies.add(lambda change: self._passes(change, case, before), search)
        self._remedied += [check] * (places is not None)
        found = self._remedies.found
        advice = f"Set {remedies.in_words(found, options)}. {_TRIED}" if found else _NO_REMEDY
        for each in self._remedied:
            each.advice, each.remedies = advice, [*found]

    def _steps(self, change: remedies.Change, case: Case) -> list[blame.Step]:
        return blame.steps(self._session, changed(self._source, change), self._measure, case.inputs)


def changed(source: Source, change: remedies.Change) -> Source:
    return replace(source, options=source.options.model_copy(update=change))


def _is_far_off(check: Check, outputs: Arrays) -> bool:
    """Further than f16's rounding usually takes an output, whatever the verdict."""
    errors = (error for x in check.outputs for error in (x.relative_error, x.rounding_error))
    return not _are_finite(outputs) or any(error and error > _FAR_OFF for error in errors)


def _are_finite(outputs: Arrays) -> bool:
    return all(np.isfinite(wide(x)).all() for x in outputs.values())
