"""Reads weights from safetensors and npz files, of which there may be several, with an index."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hlo2trt import formats
from hlo2trt.arrays import read_npz, type_name, typed
from hlo2trt.errors import InvalidInputError, InvalidWeightsError, LimitExceededError
from hlo2trt.files import Content
from hlo2trt.weights import safetensors

Array = NDArray[Any]
WeightFiles = Content | Sequence[Content]

_STEP = re.compile(r"""\[['"](.*?)['"]\]|\[(\d{1,9})\]|([^.\[\]]+)""")
_INDEX_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{[^\0]*")
_MOST_INDEX_BYTES = 2**26
_HALVES = np.float16, ml_dtypes.bfloat16


def path_of(name: str) -> list[str | int]:
    """`["cache", 0, "k"]` of `cache[0]['k']`."""
    return [int(index) if index else key or word for key, index, word in _STEP.findall(name)]


def dotted(name: str) -> str:
    """One spelling for `dense/kernel`, `dense.kernel` and `dense['kernel']`."""
    return ".".join(map(str, path_of(name.replace("/", "."))))


def with_shards(given: WeightFiles | None) -> list[Content]:
    """A folder stands for the checkpoint in it, and an index for itself and its shards."""
    is_one = isinstance(given, str | os.PathLike | bytes | bytearray | memoryview)
    listed: Any = [given] if is_one else given or []
    found: list[Content] = []
    for each in listed:
        if isinstance(each, str | os.PathLike):
            found += [path for path in _expanded(Path(each)) if path not in found]
        else:
            found.append(each)
    return found


def _expanded(path: Path) -> Iterator[Path]:
    if path.is_dir():
        indexes = sorted(path.glob("*.safetensors.index.json"))
        if not (inner := indexes or sorted(path.glob("*.safetensors"))):
            raise InvalidWeightsError(f"The folder {path} has no .safetensors file.")
        for each in inner:
            yield from _expanded(each)
        return
    yield path
    for name in dict.fromkeys((_index(path) or {}).values()) if path.is_file() else ():
        if Path(name).name != name or not (path.parent / name).is_file():
            raise InvalidWeightsError(
                f"{path} names the shard {name[:200]!r}, which is not beside it."
            )
        yield path.parent / name


def _index(path: Path) -> dict[str, str] | None:
    """The shard of each key, if the file is JSON: a safetensors header's length has zero bytes."""
    with path.open("rb") as file:
        if not _INDEX_START.fullmatch(start := file.read(64)):
            return None
        text = start + file.read(_MOST_INDEX_BYTES)
    try:
        return {key: os.fspath(shard) for key, shard in json.loads(text)["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InvalidWeightsError(
            "The weights are JSON, but no index of shards, which has a `weight_map`; or they are "
            "one that is cut short."
        ) from None


def read(paths: Sequence[Path], most_bytes: int = 2**63) -> dict[str, Array]:
    """By dotted key. Safetensors files are mapped, not copied."""
    found: dict[str, Array] = {}
    promised: dict[str, str] = {}
    for number, path in enumerate(paths, 1):
        try:
            index = _index(path)
            arrays = _arrays(path, most_bytes) if index is None else {}
        except InvalidWeightsError as error:
            which = f"File {number} of {len(paths)}, of {path.stat().st_size:,} bytes"
            raise error.about(which) if len(paths) > 1 else error from None
        promised |= index or {}
        for key, array in arrays.items():
            if found.setdefault(dotted(key), array) is not array:
                raise InvalidWeightsError(f"The weight {key[:200]} is given twice.")
            most_bytes -= array.nbytes
    for key, shard in promised.items():
        if dotted(key) not in found:
            raise InvalidWeightsError(
                f"The index puts {key[:200]} in {shard[:200]}, but no file that was given has it."
            )
    return found


def _arrays(path: Path, most_bytes: int) -> dict[str, Array]:
    head = formats.head_of(path)
    try:
        if head.startswith((b"PK\3\4", b"PK\5\6")):
            return read_npz(path, most_bytes)
        if path.stat().st_size > most_bytes:
            raise LimitExceededError(f"The weights are over {most_bytes} bytes.")
        return safetensors.views(np.memmap(path, np.uint8, "r").data)
    except (ValueError, InvalidInputError) as error:
        other = formats.mistaken(head, formats.ZIP if head[:2] == b"PK" else formats.SAFETENSORS)
        if other:
            fault = f"The weights are neither safetensors nor npz: the file is {other}."
        elif isinstance(error, InvalidInputError):
            fault = f"The weights: {error}"
        elif head[8:9] == b"{" or len(head) < 9:
            fault = f"The file of weights is damaged: {error}. {formats.GET_IT_AGAIN}"
        else:
            fault = f"The weights are neither safetensors nor npz, or are damaged: {error}."
        raise InvalidWeightsError(fault) from None


def fitted(key: str, array: Array, argument: str, dtype: str, shape: Sequence[int]) -> Array:
    """The weight in its argument's type. A size of -1 takes any."""
    array = typed(array, dtype)
    travels = dtype == "bfloat16" and array.dtype == np.float32  # as it must in an npz
    widens = dtype == "float32" and array.dtype in _HALVES
    fits = array.ndim == len(shape) and all(a in (b, -1) for a, b in zip(shape, array.shape))
    if not fits or not (array.dtype.name == dtype or travels or widens):
        raise InvalidWeightsError(
            f"The weight {key[:200]} is {type_name(array.dtype)}{list(array.shape)}, but "
            f"{argument} is {dtype}{list(shape)}."
        )
    return array.astype(dtype, copy=False)
