"""From programs in half precision to quantized ones, with the report of what was done."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.quantization import SCALES_FILE, Quantization, QuantizedLayer, Scales
from hlo2trt_conversions.driver import checking, measuring
from hlo2trt_conversions.driver.quantizing import cautions, data, scales
from hlo2trt_conversions.driver.quantizing.budget import Budget, Outcome
from hlo2trt_conversions.driver.quantizing.calibration import Calibration
from hlo2trt_conversions.driver.reference.process import Session
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph.printing import as_text
from hlo2trt_plan.pipeline import Measure
from hlo2trt_plan.precision.keeping import LARGEST_SAFE, Peaks
from hlo2trt_plan.program import Program
from hlo2trt_plan.quantization.quantizer import Quantizer

log = logging.getLogger("hlo2trt.build")
_MOST_MEASURED_CALLS = 4
"""Of the calibration, which show where f16 would overflow."""


class Quantizing:
    """With no folder it is a dry run, which needs no data."""

    def __init__(
        self,
        source: Source,
        folder: Path | None = None,
        samples: Sequence[checking.Loaders] = (),
        calibration: Sequence[tuple[str, Path]] = (),
        saved: Path | None = None,
        on_stage: Callable[[str], None] = lambda stage: None,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self._source, self._options, self._folder = source, source.asked, folder
        self._samples = samples or [{} for _ in source.every]
        self._on_stage, self._on_progress = on_stage, on_progress
        if folder:
            _require_fitting_data(source, has_files=bool(calibration), has_scales=bool(saved))
            if source.asked.needs_calibration and checking.has_limits(source.asked):
                _require_samples(self._samples)
        self._files = data.routed(source, [data.File(*each) for each in calibration])
        self._saved = scales.read(saved, self._options) if saved else None
        self._peak, self._calls = 0.0, 0
        self.holds = True
        """False if the thresholds fail even with nothing quantized."""

    @property
    def measures(self) -> list[Measure | None]:
        """For each program, what finds the values that f16 cannot hold."""

        def of(source: Source, own: checking.Loaders, files: Sequence[data.File]) -> Measure:
            def measure(program: Program) -> Peaks:
                calls = (x for file in files for x in data.calls(source, program, file))
                loaders = [lambda x=x: x for x in islice(calls, _MOST_MEASURED_CALLS)]
                found = measuring.peaks(source, [*own.values(), *loaders], program)
                self._peak = max(self._peak, *found.values(), 0)
                return found

            return measure

        each = zip(self._source.every, self._samples, self._files)
        return [of(source, own, files) if own or files else None for source, own, files in each]

    def __call__(self, programs: list[Program]) -> list[Program]:
        warnings = cautions.of_options(self._options, has_scales=bool(self._saved))
        if not (mode := self._options.quantize):
            return [replace(program, warnings=warnings) for program in programs]
        sources = self._source.every
        for source, program, own in zip(sources, programs, self._samples):
            checking.screen(source, program, own)
        quantizer = Quantizer(programs, self._options, self._source.limits)
        warnings += quantizer.warnings
        if self._options.needs_calibration:
            warnings += self._take_scales(quantizer)
        outcome = self._budget(quantizer)
        self.holds, names = outcome.holds, {*quantizer.names} - {*outcome.kept}
        layers = [*self._described(quantizer, outcome)]
        report = Quantization(mode=mode, layers=layers, calibration_calls=self._calls)
        warnings += [cautions.why_nothing(layers)] * (
            not names and bool(layers or not quantizer.picking)
        )
        return [
            _finished(quantizer.quantized(index, names), source, report, warnings)
            for index, source in enumerate(sources)
        ]

    def _take_scales(self, quantizer: Quantizer) -> list[str]:
        warnings = []
        if found := self._saved:
            warnings = scales.warnings(quantizer, found)
            self._require_room_in_f16(found)
        elif self._folder:
            found = scales.calibrated(quantizer, self._calibrate(quantizer).seen, self._options)
            found.peak = self._peak
            for source, files in zip(self._source.every, self._files):
                warnings += data.warnings_of_state(source, files)
        else:
            found = scales.assumed(quantizer, self._options)
        if self._folder:
            (self._folder / SCALES_FILE).write_text(found.model_dump_json(), "utf-8")
        quantizer.take(found.left_out | found.inputs)
        return warnings

    def _calibrate(self, quantizer: Quantizer) -> Calibration:
        """Every file is read once beforehand, so that a bad one is refused at once."""
        self._on_stage("calibrate")
        each = [*enumerate(zip(self._source.every, quantizer.programs, self._files))]
        self._calls = sum(
            1
            for _, (source, program, files) in each
            for file in files
            for _ in data.calls(source, program, file)
        )
        self._on_progress(0, self._calls)
        calibration = Calibration(
            quantizer, self._calls, lambda done: self._on_progress(done, self._calls)
        )
        for index, (source, _, files) in each:
            if files:
                calibration.run(index, source, files)
        log.info("Calibrated %d inputs on %d calls.", len(calibration.seen), self._calls)
        return calibration

    def _require_room_in_f16(self, saved: Scales) -> None:
        is_f16 = any(each.options.precision == "fp16" for each in self._source.every)
        if is_f16 and saved.peak > LARGEST_SAFE >= self._peak:
            raise InvalidOptionsError(
                f"The calibration of these scales reached {saved.peak:.3g}, and f16 ends at 65504. "
                "Give a sample that shows where, or build with --bf16."
            )

    def _budget(self, quantizer: Quantizer) -> Outcome:
        options = self._options
        if not (options.meet_thresholds and checking.has_limits(options) and any(self._samples)):
            return Outcome()
        self._on_stage("budget")
        with Session(self._source.limits) as session:
            budget = Budget(quantizer, self._source.every, self._samples, session)
            return budget.search(self._on_progress)

    def _described(self, quantizer: Quantizer, outcome: Outcome) -> Iterator[QuantizedLayer]:
        for source, layers in zip(self._source.every, quantizer.layers):
            for layer in layers:
                is_kept = layer.name in outcome.kept and not layer.kept
                found = quantizer.described(layer, is_quantized=not is_kept)
                found.added_error = None if layer.kept else outcome.errors.get(layer.name)
                found.entry = ", ".join(source.profiles) if self._source.others else None
                if is_kept:
                    found.kept_for_accuracy, found.kept_because = True, "the thresholds need it"
                yield found


def _require_fitting_data(source: Source, *, has_files: bool, has_scales: bool) -> None:
    options = source.asked
    if has_files and has_scales:
        raise InvalidOptionsError("Give calibration files or saved scales, not both.")
    if options.needs_calibration and not (has_files or has_scales):
        raise InvalidOptionsError(
            f"{options.quantize} quantizes activations, so it needs their ranges: give --calibrate "
            "files of inputs, or --scales. int8-weights and int4-weights need no data."
        )
    if (has_files or has_scales) and not options.needs_calibration:
        raise InvalidOptionsError(
            "Calibration files and scales are for --quantize int8, fp8 or nvfp4"
            + (f"; {options.quantize} needs no data." if options.quantize else ".")
        )
    if has_files and options.uses_plugins:
        raise InvalidOptionsError("A plugin cannot be simulated, so its build cannot calibrate.")


def _require_samples(samples: Sequence[checking.Loaders]) -> None:
    if not any(samples):
        raise InvalidOptionsError(
            "Random inputs say little of a calibrated model, so its thresholds need samples: "
            "give --sample files of real inputs."
        )


def _finished(
    program: Program, source: Source, report: Quantization, warnings: list[str]
) -> Program:
    printed = dict(program.printed)
    if "precision" in printed:
        printed["precision"] = as_text(program.graph.body, source.module.entry, program.input_names)
    return replace(program, printed=printed, quantization=report, warnings=warnings)
