"""Runs samples through a plan, the simulator standing in for engines, and compares the outputs."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from conversions import backends, planning, reporting
from conversions.conversion import Conversion
from conversions.planning import Planned
from conversions.simulator import SimulationError, simulate
from conversions.source import Source
from hlo2trt.errors import Cause, CheckFailedError, Error, InvalidInputError
from hlo2trt.formulas import evaluate
from hlo2trt.manifest import Manifest
from hlo2trt.report import Check
from hlo2trt.runner.model import Executor, Model
from hlo2trt.runner.values import dtype_named
from hlo2trt.runner.xla import XlaSegment
from plan.graph.ssa import Region, Value
from plan.graph.types import BF16, F16, Array, is_whole
from plan.program import Measure, Program, optimise
from plan.segmentation.boundaries import Boundaries
from plan.segmentation.segments import engine_can_take, segment, with_copies
from plan.stablehlo import writer

Arrays = Mapping[str, Array]
_TOLERANCES = {BF16: 4e-2, F16: 1e-2}
_MOST_WATCHED = 2000


def simulated(
    source: Source,
    planned: Planned,
    observe: Callable[[Conversion, str, Array], None] | None = None,
) -> Model:
    """Its clock starts now. `observe` is shown each tensor of each network, by name."""
    target = backends.backend(source.options.backend).target(source.options)
    manifest = reporting.manifest(source, planned, target)
    deadline = time.monotonic() + source.limits.sample_seconds

    def engine(conversion: Conversion) -> Executor:
        def run(inputs: dict[str, Any], profile: int) -> Arrays:
            net = conversion.net
            try:
                return simulate(
                    net.trt,
                    net.definition,
                    inputs,
                    weights=net.weights,
                    observe=partial(observe, conversion) if observe else None,
                    deadline=deadline,
                )
            except SimulationError as error:
                raise CheckFailedError(f"The network cannot be simulated: {error}") from error

        return run

    executors = [
        engine(part) if isinstance(part, Conversion) else XlaSegment(spec, part)
        for part, spec in zip(planned.parts, manifest.segments)
    ]
    return Model(manifest, executors)


def in_xla(source: Source, program: Program) -> Model:
    """The graph as it was before narrowing, raising and emulation."""
    program = with_copies(replace(program, graph=program.reference))
    segments = segment(program, dict.fromkeys(program.graph.body.ops, ""))
    parts: list[Conversion | bytes] = [writer.artifact(x, program.graph.facts) for x in segments]
    return simulated(source, Planned(program, segments, parts, {}, Boundaries(program, segments)))


def run_sample(model: Model, program: Program, index: int, sample: Arrays) -> tuple[Arrays, Arrays]:
    """The sample's inputs, and what the model makes of them."""
    names = program.output_names
    if unknown := sample.keys() - {*program.input_names, *names}:
        raise InvalidInputError(
            f"Sample {index} holds {min(unknown)[:200]}, which is no input or output."
        )
    inputs = {name: array for name, array in sample.items() if name not in names}
    try:
        return inputs, dict(zip(names, model(**inputs)))
    except InvalidInputError as error:
        raise InvalidInputError(f"Sample {index}: {error}", *error.causes) from None


class Checker:
    def __init__(self, source: Source, planned: Planned, measure: Measure | None = None) -> None:
        self._source, self._planned, self._measure = source, planned, measure

    def check(self, index: int, sample: Arrays) -> tuple[Check, Arrays]:
        """The verdict, and the plan's outputs."""
        program = self._planned.program
        names = program.output_names
        inputs, outputs = run_sample(simulated(self._source, self._planned), program, index, sample)
        check = Check(sample=index, status="ran", checked="network")
        if expected := {name: sample[name] for name in names if name in sample}:
            check.reference = "sample"
        elif self._source.options.check:
            check.reference = "xla"
            expected = dict(zip(names, in_xla(self._source, program)(**inputs)))
        if check.reference:
            verdicts = [
                self._compared(name, outputs[name], want) for name, want in expected.items()
            ]
            check.max_abs_error = max(error for error, _ in verdicts)
            check.detail = next((fault for _, fault in verdicts if fault), None)
            check.status = "failed" if check.detail else "passed"
        if check.detail:
            check.first_departure = self._first_departure(inputs)
        return check, outputs

    @cached_property
    def _tolerance(self) -> float:
        """The narrowest float anywhere in the graph sets the precision to expect."""
        body = self._planned.program.graph.body
        values = [*body.arguments, *(result for op in body.walk() for result in op.results)]
        return max(_TOLERANCES.get(value.dtype, 2e-4) for value in values)

    def _compared(self, name: str, got: Array, want: Array) -> tuple[float, str | None]:
        """The largest error, and what is wrong, if anything."""
        if got.shape != want.shape:
            return 0.0, f"{name} has shape {list(got.shape)}; expected {list(want.shape)}."
        wide = np.complex128 if "c" in (got.dtype.kind, want.dtype.kind) else np.float64
        with np.errstate(all="ignore"):
            a, b = got.astype(wide), want.astype(wide)
            if is_whole(got.dtype):
                same = np.asarray(got == want)
            else:
                sizes = np.abs(b[np.isfinite(b) & (b != 0)])
                floor = self._tolerance * (float(np.median(sizes)) if sizes.size else 1e-3)
                same = np.asarray(np.isclose(a, b, self._tolerance, floor, equal_nan=True))
            gaps = np.abs(a - b)
        error = float(np.max(gaps, initial=0, where=np.isfinite(gaps)))
        if same.all():
            return error, None
        at = np.unravel_index(np.argmin(same), same.shape)
        place, count = [int(i) for i in at], same.size - same.sum()
        return (
            error,
            f"{name}{place} is {got[at]}; expected {want[at]}. {count} of {same.size} differ.",
        )

    def _first_departure(self, inputs: Arrays) -> Cause | None:
        """Plans again with the values in between as outputs, and runs that beside XLA."""
        source = self._source
        program = optimise(
            source.module, source.options, source.limits, watch=True, measure=self._measure
        )
        pairs = [
            (old, new)
            for old, new in program.graph.watched.items()
            if old.array is None and engine_can_take(new)
        ]
        pairs = pairs[:: len(pairs) // _MOST_WATCHED + 1]
        if not pairs:
            return None
        olds, news = [old for old, _ in pairs], [new for _, new in pairs]
        watching = replace(
            program,
            graph=replace(program.graph, body=_returning(program.graph.body, news)),
            reference=replace(program.reference, body=_returning(program.reference.body, olds)),
            output_names=[f"value:{index}" for index in range(len(pairs))],
        )
        try:
            backend = backends.backend(source.options.backend)
            ours = simulated(source, planning.plan(with_copies(watching), backend, source.options))(
                **inputs
            )
            theirs = in_xla(self._source, watching)(**inputs)
        except Error:
            return None  # the check's own failure is the one to report
        for old, got, want in zip(olds, ours, theirs):
            if old.op and (fault := self._compared("its result", got, want)[1]):
                return old.op.origin.cause(
                    f"{old.op.origin.op} is the first to differ from XLA: {fault}"
                )
        return None


def _returning(body: Region, results: Sequence[Value]) -> Region:
    return Region(body.arguments, body.ops, results)


def random_samples(manifest: Manifest) -> list[Callable[[], Arrays]]:
    """One for each distinct corner of each profile. Integers are small, so they work as ids."""
    corners = {
        tuple((name, getattr(span, point)) for name, span in profile.items()): None
        for profile in manifest.profiles
        for point in ("min", "opt", "max")
    }

    def sample(sizes: dict[str, int]) -> Arrays:
        random, arrays = np.random.default_rng(0), {}
        for spec in manifest.inputs:
            shape, dtype = [evaluate(size, sizes) for size in spec.shape], dtype_named(spec.dtype)
            numbers = random.integers(0, 2, shape) if is_whole(dtype) else random.normal(size=shape)
            arrays[spec.name] = np.asarray(numbers).astype(dtype)
        for size in manifest.sizes:
            if size.element is not None and size.tensor in arrays:
                arrays[size.tensor].flat[size.element] = sizes[size.name]
        return arrays

    return [partial(sample, dict(corner)) for corner in corners]
