"""The inputs that a caller gives for calibration, one file or set of arrays after another."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hlo2trt.builds import MOST_CALIBRATION_FILES
from hlo2trt.errors import InvalidInputError, LimitExceededError
from hlo2trt.files import Sample

Calibration = Sample | Iterable[Sample]

_ONE = str, os.PathLike, bytes, bytearray, memoryview, Mapping


def check_count(count: int) -> None:
    if count > MOST_CALIBRATION_FILES:
        raise LimitExceededError(
            f"A build takes at most {MOST_CALIBRATION_FILES} calibration files."
        )


def calibration_sets(given: Calibration) -> Iterator[Sample]:
    """Lazily, since a generator may reuse its arrays, or never end."""
    listed = [given] if isinstance(given, _ONE) else given
    for count, each in enumerate((x for item in listed for x in _expanded(item)), 1):
        check_count(count)
        yield each


def _expanded(item: object) -> Iterable[Sample]:
    """A folder stands for the .npz files in it."""
    if not isinstance(item, _ONE):
        raise TypeError(
            "Calibration takes paths, folders, the bytes of an .npz, and dicts of arrays by "
            f"input name, such as {{'in0': x}}, not {type(item).__name__}."
        )
    if not (isinstance(item, str | os.PathLike) and Path(item).is_dir()):
        return [item]
    # macOS leaves a hidden ._x.npz beside each file that it copies.
    if not (found := sorted(Path(item).glob("[!.]*.npz"))):
        raise InvalidInputError(f"The folder {item} has no .npz file to calibrate with.")
    return found
