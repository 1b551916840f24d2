"""Runs a plan without a GPU: the simulator stands in for its engines."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from hlo2trt.errors import CheckFailedError, InvalidInputError
from hlo2trt.manifest import Manifest
from hlo2trt.runner import Executor, Model
from hlo2trt.runner.xla import XlaSegment
from hlo2trt_conversions.driver import reporting
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.network import backends
from hlo2trt_conversions.simulator import Machine, SimulationError, read
from hlo2trt_plan.graph.types import Array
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

        return run

    executors = [
        engine(part) if isinstance(part, Conversion) else XlaSegment(spec, part)
        for part, spec in zip(planned.parts, manifest.segments)
    ]
    return Model(manifest, executors, weights=planned.program.weights, simulated=True)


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
