"""Walks a manifest's segments, whatever it is that executes them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hlo2trt.errors import Error, InvalidBundleError, InvalidInputError
from hlo2trt.manifest import Manifest, Segment, SegmentInput, TensorSpec
from hlo2trt.runner.dlpack import DeviceArray
from hlo2trt.runner.sizes import Sizes, spell
from hlo2trt.runner.values import Value, accept, cast

Executor = Callable[[dict[str, Any], int], Mapping[str, Any]]
"""Runs one segment: from its inputs by name, and the number of a profile, to its outputs."""


class Model:
    """A manifest and an executor for each of its segments. `load` makes one from a bundle."""

    def __init__(self, manifest: Manifest, executors: Sequence[Executor]) -> None:
        if len(executors) != len(manifest.segments):
            raise ValueError(f"{len(manifest.segments)} segments have {len(executors)} executors.")
        _check_wiring(manifest)
        self.manifest = manifest
        self._executors = list(executors)

    def __call__(self, /, *arrays: object, **named: object) -> list[Any]:
        """The outputs in order: NumPy arrays, or DLPack ones on the GPU if an input is there."""
        sizes = Sizes(self.manifest)
        values = self._bind(arrays, named, sizes)
        gpus = [value.device for value in values.values() if isinstance(value, DeviceArray)]
        for segment, executor in zip(self.manifest.segments, self._executors):
            values |= _run(segment, executor, values, sizes)
            for name in segment.free:
                del values[name]
        outputs = [cast(values[spec.name], spec.dtype) for spec in self.manifest.outputs]
        if not gpus:
            return [np.asarray(output) for output in outputs]
        from hlo2trt.runner.buffers import to_device

        return [to_device(output, gpus[0]) for output in outputs]

    def _bind(
        self, arrays: Sequence[object], named: Mapping[str, object], sizes: Sizes
    ) -> dict[str, Value]:
        specs = self.manifest.inputs
        names = [spec.name for spec in specs]
        if len(arrays) > len(names) or named.keys() != set(names[len(arrays) :]):
            by_name = f" and {', '.join(named)} by name" if named else ""
            raise InvalidInputError(
                f"The model takes {len(names)} inputs ({', '.join(names)}), "
                f"but got {len(arrays)} by position{by_name}."
            )
        given = {**dict(zip(names, arrays)), **named}
        values = {spec.name: accept(given[spec.name], spec) for spec in specs}
        for spec in specs:
            shape = values[spec.name].shape
            if len(shape) != len(spec.shape):
                raise InvalidInputError(
                    f"{spec.name} has shape {list(shape)} instead of {spell(spec.shape)}."
                )
            sizes.read(spec, values[spec.name])
        for spec in specs:
            if mismatch := sizes.mismatch(spec, values[spec.name]):
                raise InvalidInputError(mismatch)
        sizes.check()
        return values


def _run(
    segment: Segment, executor: Executor, values: Mapping[str, Value], sizes: Sizes
) -> dict[str, Value]:
    def dtype(spec: TensorSpec) -> str:
        return spec.engine_dtype if segment.backend == "tensorrt" else spec.dtype

    def feed(spec: SegmentInput) -> Value:
        value = np.array([sizes.value_of(spec.size)], np.int64) if spec.size else values[spec.name]
        return cast(np.asarray(value) if spec.host else value, dtype(spec))

    inputs = {spec.name: feed(spec) for spec in segment.inputs}
    results = executor(inputs, _profile(segment, inputs, sizes.profiles))
    for spec in segment.outputs:
        result = results.get(spec.name)
        if result is None or result.dtype != dtype(spec) or len(result.shape) != len(spec.shape):
            found = "nothing" if result is None else f"{result.dtype}{list(result.shape)}"
            wanted = dtype(spec) + spell(spec.shape)
            raise Error(f"{segment.file} gave {found} for {spec.name}, which is {wanted}.")
        sizes.read(spec, result)
    sizes.check()
    for spec in segment.outputs:
        if mismatch := sizes.mismatch(spec, results[spec.name]):
            raise Error(f"{segment.file} departs from the manifest: {mismatch}")
    return {spec.name: results[spec.name] for spec in segment.outputs}


def _profile(segment: Segment, inputs: Mapping[str, Value], candidates: list[int]) -> int:
    """The first whose bounds hold what the engine is given, as TensorRT will insist."""
    if segment.backend != "tensorrt":
        return candidates[0]
    host = {spec.name for spec in segment.inputs if spec.host}
    for index in candidates:
        for name, bounds in segment.profiles[index].items():
            actual = np.ravel(inputs[name]).tolist() if name in host else list(inputs[name].shape)
            if not all(lo <= each <= hi for lo, each, hi in zip(bounds.min, actual, bounds.max)):
                objection = f"{name} is {actual}, outside {bounds.min} to {bounds.max}"
                break
        else:
            return index
    raise InvalidInputError(f"No profile of {segment.file} fits: {objection}.")


def _check_wiring(manifest: Manifest) -> None:
    live = {spec.name for spec in manifest.inputs}

    def require(names: list[str], user: str) -> None:
        if missing := [name for name in names if name not in live]:
            raise InvalidBundleError(f"{user} '{missing[0]}', which is not there at that point.")

    if not manifest.profiles:
        raise InvalidBundleError("The manifest has no profile.")
    for segment in manifest.segments:
        require([spec.name for spec in segment.inputs if not spec.size], f"{segment.file} reads")
        live |= {spec.name for spec in segment.outputs}
        for name in segment.free:
            require([name], f"{segment.file} frees")
            live.remove(name)
        bounded = {name for profile in segment.profiles for name in profile}
        if segment.backend == "tensorrt" and (
            len(segment.profiles) != len(manifest.profiles)
            or not bounded <= {spec.name for spec in segment.inputs}
        ):
            raise InvalidBundleError(f"The profiles of {segment.file} do not fit the manifest.")
    require([spec.name for spec in manifest.outputs], "The model returns")
