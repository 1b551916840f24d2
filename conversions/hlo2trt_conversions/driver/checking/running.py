"""Runs a plan without a GPU: the simulator stands in for its engines."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from hlo2trt.errors import CheckFailedError, InvalidInputError, LimitExceededError
from hlo2trt.manifest import Manifest, Segment
from hlo2trt.runner import Executor, Model
from hlo2trt.runner.xla import XlaSegment
from hlo2trt_conversions.driver import reporting
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.network import backends
from hlo2trt_conversions.simulator import Machine, SimulationError, read
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.program import Program
from hlo2trt_plan.segmentation import fallback
from hlo2trt_plan.segmentation.boundaries import Boundaries
from hlo2trt_plan.segmentation.segments import segment, with_copies

Arrays = Mapping[str, Array]


def manifest_of(source: Source, planned: Planned) -> Manifest:
    target = backends.backend(source.options.backend).target(source.options)
    every = [*range(len(planned.boundaries.profiles))]
    return reporting.manifest(replace(source, profiles={"main": every}), planned, target)


def simulated(
    source: Source,
    planned: Planned,
    observe: Callable[[Conversion, str, Array], None] | None = None,
) -> Model:
    """Its clock starts now. `observe` is shown each tensor of each network, by name."""
    manifest = manifest_of(source, planned)
    deadline = time.monotonic() + source.limits.sample_seconds

    def engine(conversion: Conversion) -> Executor:
        def run(inputs: dict[str, Any], profile: int) -> Arrays:
            net, watch = conversion.net, partial(observe, conversion) if observe else None
            try:
                definition = read(net.trt, net.definition, net.weights)
                return Machine(definition, deadline, watch)(inputs, profile)
            except SimulationError as error:
                raise CheckFailedError(f"The network cannot be simulated: {error}") from error
            except LimitExceededError:
                raise _too_slow(source.limits) from None

        return run

    def xla(spec: Segment, part: bytes) -> Executor:
        """Nothing stops XLA, so a late run is left behind until the build's process ends."""
        execute: Callable[..., Any] = XlaSegment(spec, part)

        def run(inputs: dict[str, Any], profile: int) -> Arrays:
            aside = ThreadPoolExecutor(1)
            running: Future[Arrays] = aside.submit(execute, inputs, profile)
            aside.shutdown(wait=False)
            try:
                return running.result(deadline - time.monotonic())
            except TimeoutError:
                raise _too_slow(source.limits) from None

        return run

    executors = [
        engine(part) if isinstance(part, Conversion) else xla(spec, part)
        for part, spec in zip(planned.parts, manifest.segments)
    ]
    return Model(manifest, executors, weights=planned.program.weights, simulated=True)


def _too_slow(limits: Limits) -> LimitExceededError:
    return LimitExceededError(
        f"Running a sample took longer than its time limit of {limits.sample_seconds:g} s "
        "(HLO2TRT_MAX_SAMPLE_SECONDS)."
    )


def lowered(program: Program) -> Planned:
    """The graph as it was before narrowing, raising and emulation, all in the fallback."""
    program = with_copies(
        replace(program, graph=program.reference, held={}, aliases={}, weights={})
    )
    segments = segment(program, dict.fromkeys(program.graph.body.ops, ""))
    parts: list[Conversion | bytes] = [fallback.artifact(x, program.graph.facts) for x in segments]
    return Planned(program, segments, parts, {}, Boundaries(program, segments))


def in_xla(source: Source, program: Program) -> Model:
    return simulated(source, lowered(program))


def inputs_in(program: Program, index: int, sample: Arrays) -> Arrays:
    if unknown := sample.keys() - {*program.input_names, *program.output_names}:
        raise InvalidInputError(
            f"Sample {index} holds {min(unknown)[:200]}, which is no input or output."
        )
    return {name: array for name, array in sample.items() if name not in program.output_names}


def run_sample(model: Model, program: Program, index: int, sample: Arrays) -> tuple[Arrays, Arrays]:
    """The sample's inputs, and what the model makes of them."""
    inputs = inputs_in(program, index, sample)
    try:
        return inputs, dict(zip(program.output_names, model(**inputs)))
    except InvalidInputError as error:
        raise InvalidInputError(f"Sample {index}: {error}", *error.causes) from None
