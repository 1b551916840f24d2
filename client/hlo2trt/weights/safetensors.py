"""The safetensors format. Its own library copies each array, which a large model cannot afford."""

import json
import math
from collections.abc import Mapping, Sequence
from json import JSONDecodeError
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the names below.
import numpy as np
from numpy.typing import NDArray

_DTYPES = {
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"},
    **{"BOOL": "bool", "C64": "complex64"},
}
CODES = {name: code for code, name in _DTYPES.items()}
_MOST_HEADER_BYTES = 10**8
_ALIGNMENT = 64


def views(file: memoryview) -> dict[str, NDArray[Any]]:
    """Each tensor, without a copy. Raises ValueError for a damaged file."""
    length = int.from_bytes(file[:8], "little")
    if not 2 <= length <= _MOST_HEADER_BYTES and len(file) >= 8:
        raise ValueError("it has no header")
    if len(file) < 8 + length:
        raise ValueError("it is cut short")
    data = file[8 + length :]
    try:
        header = json.loads(bytes(file[8 : 8 + length]))
        header.pop("__metadata__", None)
        return {key: _view(data, key, **entry) for key, entry in header.items()}
    except (TypeError, AttributeError, RecursionError, JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"its header is malformed ({error})") from None


def _view(
    data: memoryview, key: str, dtype: str, shape: list[int], data_offsets: list[int]
) -> NDArray[Any]:
    if dtype not in _DTYPES:
        raise ValueError(f"{key[:200]} has the unknown type {dtype[:20]}")
    (start, end), type = data_offsets, np.dtype(_DTYPES[dtype])
    if end > len(data):
        raise ValueError("it is cut short")
    if min([start, *shape]) < 0 or end - start != math.prod(shape) * type.itemsize:
        raise ValueError(f"{key[:200]} has the wrong length")
    return np.frombuffer(data[start:end], type).reshape(shape)


def header(tensors: Mapping[str, tuple[str, Sequence[int]]]) -> bytes:
    """For tensors of those types and shapes. With the widest types first, all are aligned."""
    entries, start = {}, 0
    for name, (dtype, shape) in tensors.items():
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        entries[name] = {"dtype": CODES[dtype], "shape": [*shape], "data_offsets": [start, end]}
        start = end
    text = json.dumps(entries).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def content(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
