"""What a plan is compared with: the module as uploaded, or failing that our lowering of it."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from hlo2trt.errors import Error
from hlo2trt.manifest import Manifest, Segment
from hlo2trt.runner.model import Model
from hlo2trt.runner.values import accept
from hlo2trt_conversions.driver.checking.running import Arrays, lowered, manifest_of
from hlo2trt_conversions.driver.reference.process import Remote, Session
from hlo2trt_conversions.driver.reference.requests import (
    NoReferenceError,
    TooCostlyError,
    Upload,
    Way,
)
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph.types import Array, is_whole
from hlo2trt_plan.program import Program
from hlo2trt_plan.stablehlo.wire import Form

Reference = Callable[[Way, Arrays], Arrays]
"""From inputs to outputs. Raises `NoReferenceError`."""

_MOST_SIZES = 64


def of_upload(session: Session, source: Source, manifest: Manifest) -> Reference:
    module = source.module
    has_values_as_sizes = any(size.element is not None for size in manifest.sizes)
    host = {at for at, x in module.bound.items() if is_whole(x.dtype) and x.size <= _MOST_SIZES}
    for position, spec in zip(module.inputs, manifest.inputs):
        is_small = np.prod(spec.max_shape) <= _MOST_SIZES
        if has_values_as_sizes and is_small and is_whole(np.dtype(spec.dtype)):
            host.add(position)
    remote = session.remote(
        lambda: Upload(bytes(source.data), source.form, module.entry, module.bound, frozenset(host))
    )

    def run(way: Way, inputs: Arrays) -> Arrays:
        results = remote(way, [np.asarray(accept(inputs[x.name], x)) for x in manifest.inputs])
        return {spec.name: result for spec, result in zip(manifest.outputs, results)}

    return run


def of_lowering(session: Session, source: Source, program: Program) -> Reference:
    planned = lowered(program)
    manifest = manifest_of(source, planned)
    remotes = []
    for part, spec in zip(planned.parts, manifest.segments):
        assert isinstance(part, bytes)
        host = frozenset(at for at, each in enumerate(spec.inputs) if each.host)
        remotes.append(session.remote(partial(Upload, part, Form.PORTABLE_ARTIFACT, host=host)))

    def run(way: Way, inputs: Arrays) -> Arrays:
        executors = [partial(_run_segment, way, *pair) for pair in zip(remotes, manifest.segments)]
        try:
            return dict(zip(program.output_names, Model(manifest, executors)(**inputs)))
        except Error as error:
            raise NoReferenceError(error.detail.rstrip(".")) from None

    return run


def _run_segment(
    way: Way, remote: Remote, spec: Segment, inputs: dict[str, Any], profile: int
) -> dict[str, Array]:
    results = remote(way, [inputs[each.name] for each in spec.inputs])
    return {each.name: result for each, result in zip(spec.outputs, results)}


class References:
    """Finds the most independent one that runs."""

    def __init__(
        self, session: Session, source: Source, program: Program, manifest: Manifest
    ) -> None:
        self._of_lowering = partial(of_lowering, session, source, program)
        self.uploaded = of_upload(session, source, manifest)
        self._refusals: dict[Way, NoReferenceError] = {}
        """A way that has never run is not tried again: it may have cost a crash."""
        self._proven: set[Way] = set()

    @cached_property
    def _lowering(self) -> Reference:
        return self._of_lowering()

    def first(self, inputs: Arrays) -> tuple[Reference, Arrays, str | None]:
        """The reference, its outputs, and a note if that is not XLA on the module as uploaded."""
        try:
            return self.uploaded, self._try("xla", inputs), None
        except TooCostlyError:
            raise
        except NoReferenceError as error:
            refusal = f"XLA cannot run the module as uploaded ({error})"
        try:
            outputs = self._try("interpreter", inputs)
            return self.uploaded, outputs, f"{refusal}, so StableHLO's interpreter ran it."
        except NoReferenceError:
            if "xla" in self._proven:  # so it is these inputs that it does not take
                raise NoReferenceError(refusal) from None
            note = f"{refusal}. The reference shares our reading and lowering of it."
            return self._lowering, self._lowering("xla", inputs), note

    def refuses(self, inputs: Arrays) -> bool:
        """Whether the module, which has run on other inputs, does not run on these."""
        try:
            self._try("xla", inputs)
        except NoReferenceError:
            return "xla" in self._proven
        return False

    def _try(self, way: Way, inputs: Arrays) -> Arrays:
        if way in self._refusals:
            raise self._refusals[way]
        try:
            outputs = self.uploaded(way, inputs)
        except NoReferenceError as error:
            if way not in self._proven:
                self._refusals[way] = error
            raise
        self._proven.add(way)
        return outputs
