"""Calibration files as calls of a program, read one call at a time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hlo2trt.arrays import StoredArray, open_npz
from hlo2trt.errors import InvalidInputError
from hlo2trt.manifest import TensorSpec
from hlo2trt.runner.intake import Intake
from hlo2trt.runner.sizes import spell
from hlo2trt_conversions.driver import checking
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph.types import Array, is_whole
from hlo2trt_plan.program import Program


@dataclass(frozen=True)
class File:
    name: str
    path: Path

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            message = f"Calibration file {self.name}: {error}"
            raise InvalidInputError(message, *error.causes) from None


def routed(source: Source, files: Sequence[File]) -> list[list[File]]:
    """For each program. Entries share their scales, so any that takes a file will do."""
    sources = source.every
    found: list[list[File]] = [[] for _ in sources]
    for file in files:
        with file.blamed(), open_npz(file.path, source.limits.decompressed_bytes) as arrays:
            if not arrays:
                raise InvalidInputError("It holds no arrays.")
            fits = [_fit(each, arrays) for each in sources]
        found[fits.index(max(fits))].append(file)
    return found


def _fit(source: Source, arrays: Mapping[str, StoredArray]) -> tuple[bool, int]:
    """Whether the keys name the entry, and how many inputs have a name and shape that fit."""
    is_named = {key.rpartition("/")[0] for key in arrays} <= {*source.side.entries}
    return is_named, sum(
        (array := arrays.get(port.name)) is not None
        and all(a in (b, -1) for a, b in zip(port.type.shape[:0:-1], array.shape[::-1]))
        for port in source.side.inputs
    )


def warnings_of_state(source: Source, files: Sequence[File]) -> list[str]:
    initial = checking.with_state(source, {}).keys() if files else set[str]()
    for file in files:
        with open_npz(file.path, source.limits.decompressed_bytes) as arrays:
            initial -= checking.without_entry(source, arrays).keys()
    return [
        f"No calibration file gives {name}, so each call began with its initial value. "
        "Larger activations from later state will be clipped: put real state in the files."
        for name in sorted(initial)[:1]
    ]


def calls(source: Source, program: Program, file: File) -> Iterator[checking.Arrays]:
    """Each has been held to the signature, and has no NaN."""
    entry = (manifest := checking.signature_of(source, program)).entry()
    intake, specs = Intake(manifest, entry), {spec.name: spec for spec in entry.inputs}
    with file.blamed(), open_npz(file.path, source.limits.decompressed_bytes) as given:
        arrays = checking.without_entry(source, given)
        arrays = {name: x for name, x in arrays.items() if name not in program.output_names}
        if not arrays:
            raise InvalidInputError(f"It holds no inputs. They are: {', '.join([*specs][:16])}.")
        if unknown := arrays.keys() - specs.keys():
            raise InvalidInputError(
                f"{min(unknown)[:200]} is no input. The inputs are: {', '.join([*specs][:16])}."
            )
        pieces = {name: _pieces(specs[name], x) for name, x in arrays.items()}
        if len(counts := {count for count, _ in pieces.values() if count}) > 1:
            told = (f"{name} for {count}" for name, (count, _) in pieces.items() if count)
            raise InvalidInputError(
                f"Its arrays are for unlike numbers of calls: {', '.join(told)}."
            )
        for _ in range(max(counts, default=1)):
            call = checking.with_state(source, {name: next(x) for name, (_, x) in pieces.items()})
            accepted = intake.accepted((), call)
            intake.admit(intake.held(accepted))
            for name, x in accepted.items():
                if not is_whole(x.dtype) and np.isnan(np.asarray(x)).any():
                    raise InvalidInputError(f"{name} holds NaN.")
            yield call


def _pieces(spec: TensorSpec, array: StoredArray) -> tuple[int | None, Iterator[Array]]:
    """For how many calls the array is, or None if it is the same in all, and each call's part."""
    shape, rank = array.shape, len(spec.shape)
    if shape[:1] == (0,) and spec.max_shape[:1] != [0]:
        raise InvalidInputError(f"{spec.name} is empty: its shape is {list(shape)}.")
    if len(shape) == rank + 1:
        return shape[0], (rows[0, ...] for rows in array.rows(1))
    if len(shape) == rank > 0 and shape[0] > (most := spec.max_shape[0]) > 0:
        if shape[0] % most and spec.shape[0] == most:
            raise InvalidInputError(
                f"{spec.name} has shape {list(shape)}, which is no whole number of "
                f"{spell(spec.shape)}."
            )
        return -(-shape[0] // most), array.rows(most)
    return None, itertools.repeat(array.read())
