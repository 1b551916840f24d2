"""Checks one sample after another."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from hlo2trt.arrays import typed
from hlo2trt.checking import gates
from hlo2trt.checking.samples import Sample
from hlo2trt.errors import (
    CheckFailedError,
    Error,
    InvalidInputError,
    LimitExceededError,
    UnsupportedError,
)
from hlo2trt.report import WORST_FIRST, Check, Verdict
from hlo2trt_conversions.driver import planning
from hlo2trt_conversions.driver.checking.explaining import Case, Explainer, changed
from hlo2trt_conversions.driver.checking.judging import Judge
from hlo2trt_conversions.driver.checking.references import References
from hlo2trt_conversions.driver.checking.remedies import Change
from hlo2trt_conversions.driver.checking.running import Arrays, manifest_of, run_sample, simulated
from hlo2trt_conversions.driver.on_gpu.engines import Engines
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.processes import NoAnswerError
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.reference.requests import NoReferenceError
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.types import BF16, F16, DType
from hlo2trt_plan.lowering.solvers.definitions import SIGNS_MAY_DIFFER
from hlo2trt_plan.pipeline import Measure, optimise
from hlo2trt_plan.segmentation.segments import with_copies

UNSEEDED = "The module draws numbers that no seed decides."
_NO_ENGINE = "Every op runs in XLA, so nothing ran on the GPU."
_GAVE_UP = "Once the engines had failed to run, the remaining samples were only simulated."


class Checker:
    def __init__(
        self,
        session: Session,
        source: Source,
        planned: Planned,
        measure: Measure | None = None,
        engines: Engines | None = None,
        references: References | None = None,
    ) -> None:
        self._session, self._source, self._planned = session, source, planned
        self._measure, self._engines = measure, engines
        self._references = references or References(
            session, source, planned.program, manifest_of(source, planned)
        )
        self._too_slow: Error | None = None
        self._judges: dict[int, Judge] = {}
        self._of_network: dict[int, Check] = {}
        """By sample, whatever the engines then gave."""
        self._explainer = Explainer(session, source, planned, measure, self._half, self._passes)

    def check(self, index: int, sample: Sample) -> tuple[Check, Arrays]:
        """The verdict, and the simulator's outputs if the plan could run."""
        program, arrays = self._planned.program, sample.load()
        check = Check(sample=index, status="ran", checked="network", inputs=sample.description)
        self._of_network[index] = check
        try:
            if self._too_slow:
                raise self._too_slow
            model = simulated(self._source, self._planned)
            inputs, outputs = run_sample(model, program, index, arrays)
        except Error as error:
            if not (sample.values and self._is_of_the_inputs(error, arrays)):
                raise
            self._too_slow = error if isinstance(error, LimitExceededError) else None
            return _concluded(check, "inconclusive", f"The plan could not run: {error}"), {}
        expected = expected_in(arrays, outputs)
        if not (expected or gates.is_asked_for(self._source.options)):
            return check, outputs
        check.reference = "sample" if expected else "xla"
        judge = self._judge(inputs, expected)
        differs = self._differs(check, judge, sample, outputs)
        is_finite = check.max_abs_error != np.inf
        if differs and expected and is_finite and judge.agrees_with_the_module(outputs):
            check.detail = f"{check.detail} The network agrees with the module, within rounding."
            differs = False
        case = Case(sample, inputs, expected, outputs)
        if differs and not (is_finite and self._is_quantized):  # every layer would depart first
            self._explainer.difference(check, case)
        else:
            self._explainer.hidden_overflow(check, case)
        if self._engines and not self._engines.have_failed:
            if self._engines_use_tf32:
                judge = self._judge(inputs, expected, tf32=True)  # The simulator never rounds so.
            check = _joined(check, self._on_gpu(self._engines, check, judge, sample, inputs))
        elif self._source.options.check_on_gpu:
            judge.notes[_GAVE_UP if self._engines else _NO_ENGINE] = None
        check.independent, check.notes = judge.independent, [*judge.notes]
        return check, outputs

    def accepts(self, other: Planned, index: int, sample: Arrays) -> bool:
        """Whether another plan of the program keeps to the caller's limits."""
        options = self._source.options
        inputs, outputs = run_sample(simulated(self._source, other), other.program, index, sample)
        if index not in self._judges:  # it keeps the reference's outputs
            self._judges[index] = self._judge(inputs, expected_in(sample, outputs))
        gated = [name for name, x in outputs.items() if gates.is_gated(options, name, x)]
        try:
            return all(x.verdict != "failed" for x in self._judges[index].verdicts(outputs, gated))
        except NoReferenceError as error:
            raise CheckFailedError(
                f"The accuracy budget has no reference for sample {index}: {error}. "
                "Put the expected outputs in the sample."
            ) from None

    def _differs(self, check: Check, judge: Judge, sample: Sample, outputs: Arrays) -> bool:
        """Gives the check its verdict. True if an output failed, even with an excuse."""
        try:
            check.outputs = judge.verdicts(outputs)
        except NoReferenceError as error:
            _concluded(check, "inconclusive", f"The reference could not run: {error}.")
            return False
        errors = [x.max_abs_error for x in check.outputs if x.max_abs_error is not None]
        check.max_abs_error = max(errors, default=None)
        worst = min(check.outputs, key=lambda x: WORST_FIRST.index(x.verdict))
        _concluded(check, worst.verdict, worst.detail)
        if check.reference == "xla" and self._is_unseeded:
            # Two runs of the reference differ too, which would pass for rounding error.
            _concluded(check, "inconclusive", UNSEEDED)
            return False
        if worst.verdict == "failed" and (excuse := self._excuse(check, sample)):
            _concluded(check, "inconclusive", f"{check.detail} {excuse}")
        return worst.verdict == "failed"

    def _on_gpu(
        self, engines: Engines, network: Check, judge: Judge, sample: Sample, inputs: Arrays
    ) -> Check:
        same = network.model_dump(include={"sample", "inputs", "reference"})
        check = Check(**same, status="ran", checked="engine", gpu=engines.gpu)
        try:
            outputs = dict(zip(self._planned.program.output_names, engines(inputs)))
        except NoAnswerError as error:
            return _concluded(check, "failed", f"The engines gave no result: {error}.")
        self._differs(check, judge, sample, outputs)
        return check

    def _judge(self, inputs: Arrays, expected: Arrays, tf32: bool = False) -> Judge:
        options, is_quantized = self._source.options, self._is_quantized
        return Judge(self._references, options, self._half, inputs, expected, is_quantized, tf32)

    @property
    def _is_quantized(self) -> bool:
        return self._planned.program.is_quantized

    @property
    def _engines_use_tf32(self) -> bool:
        return self._source.options.tf32 and not self._planned.program.highest_precision

    @property
    def _is_unseeded(self) -> bool:
        return any(op.name == "stablehlo.rng" for op in self._ops)

    @property
    def _has_free_signs(self) -> bool:
        return any(message == SIGNS_MAY_DIFFER for _, message in self._planned.departures)

    @cached_property
    def _ops(self) -> list[Written]:
        """As the module has them."""
        bodies = self._source.module.functions.values()
        return [op for body in bodies for op in body.walk() if isinstance(op, Written)]

    @cached_property
    def _half(self) -> DType | None:
        asked = {"bf16": BF16, "fp16": F16}.get(self._source.options.precision)
        values = [*self._source.module.main.arguments, *(x for op in self._ops for x in op.results)]
        used = [*{x.dtype for x in values}, *([asked] if asked else [])]
        return next((half for half in (BF16, F16) if half in used), None)

    def _is_of_the_inputs(self, error: Error, inputs: Arrays) -> bool:
        """Random ones may loop for ever, pass a bound, repeat an index or not fit together."""
        return (
            isinstance(error, InvalidInputError | LimitExceededError | UnsupportedError)
            or (
                "is repeated" in error.detail
                and any(x.attrs.get("unique_indices") for x in self._ops)
            )
            or self._references.refuses(inputs)
        )

    def _excuse(self, check: Check, sample: Sample) -> str | None:
        """Why a difference shows no fault."""
        options = self._source.options
        if check.reference == "xla" and self._has_free_signs:
            return SIGNS_MAY_DIFFER
        is_infinite = check.max_abs_error == np.inf
        return gates.excuse(
            options, sample.values, is_infinite=is_infinite, is_quantized=self._is_quantized
        )

    def _passes(self, change: Change, case: Case, before: Verdict) -> bool:
        """With those options. A sample that had not failed `before` only must not do so now."""
        source, check = (
            changed(self._source, change),
            Check(sample=0, status="ran", checked="network"),
        )
        check.reference = "sample" if case.expected else "xla"
        with suppress(Error):
            program = optimise(source.module, source.options, source.limits, measure=self._measure)
            backend = backends.backend(source.options.backend)
            planned = planning.plan(with_copies(program), backend, source.options)
            outputs = dict(zip(program.output_names, simulated(source, planned)(**case.inputs)))
            other = Checker(self._session, source, planned, references=self._references)
            other._differs(check, other._judge(case.inputs, case.expected), case.sample, outputs)
            return check.verdict == "passed" or "failed" not in (before, check.verdict)
        return False


def expected_in(sample: Arrays, outputs: Arrays) -> Arrays:
    return {name: typed(sample[name], x.dtype) for name, x in outputs.items() if name in sample}


def _joined(network: Check, engine: Check) -> Check:
    """The engine's check, unless only the network's has failed. A failure tells of the other."""
    if network.verdict == "failed" and engine.verdict != "failed":
        network.detail = f"{network.detail} On {engine.gpu}, the verdict is `{engine.verdict}`."
        return network
    if engine.verdict == "failed":
        simulated = {
            "passed": "passed, so the difference lies in what TensorRT made of it.",
            "failed": f"failed too: {network.detail}",
        }.get(network.verdict, f"was inconclusive: {network.detail}")
        engine.detail = f"On {engine.gpu}: {engine.detail} The simulated network {simulated}"
    engine.network_verdict = network.verdict
    engine.first_departure, engine.first_overflow = network.first_departure, network.first_overflow
    engine.advice, engine.remedies = network.advice, network.remedies
    return engine


def _concluded(check: Check, verdict: Verdict, detail: str | None) -> Check:
    check.verdict, check.detail = verdict, detail
    check.status = "ran" if verdict == "inconclusive" else verdict
    return check
