"""Named arrays in `.npz` files, read without pickle and within a size limit."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from hlo2trt import formats
from hlo2trt.errors import InvalidInputError, LimitExceededError

__all__ = ["read_npz", "write_npz"]

_File = str | os.PathLike[str] | IO[bytes]
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, EOFError)
_DAMAGE = (*_BROKEN_ZIP, OSError, RuntimeError)
_BAD_HEADER = (ValueError, TypeError, SyntaxError, TokenError)
_CHUNK_BYTES = 2**20
_MOST_HEADER_BYTES = 2**14


def read_npz(path: _File, max_bytes: int | None = None) -> dict[str, NDArray[Any]]:
    """Refuses a file that holds more than `max_bytes` once decompressed, before reading it."""
    try:
        with zipfile.ZipFile(path) as archive:
            total = sum(entry.file_size for entry in archive.infolist())
            if max_bytes is not None and total > max_bytes:
                raise LimitExceededError(
                    f"The .npz file holds {total:,} bytes once decompressed; "
                    f"the limit is {max_bytes:,}."
                )
            return {
                entry.filename.removesuffix(".npy"): _read_array(archive, entry)
                for entry in archive.infolist()
            }
    except (*_DAMAGE, *_BAD_HEADER) as error:
        other = formats.mistaken(head := _head(path), expected=formats.ZIP)
        if not other and head.startswith(formats.ZIP_START) and isinstance(error, _BROKEN_ZIP):
            other = f"damaged or cut short ({error})"
        raise InvalidInputError(
            "Cannot read this as an .npz file of arrays, as numpy.savez writes: "
            f"{f'it is {other}' if other else error}."
        ) from error


def _head(file: _File) -> bytes:
    """Of what can be read again. Anything else passes for a zip."""
    if isinstance(file, str | os.PathLike):
        return formats.head_of(Path(file)) if Path(file).is_file() else formats.ZIP_START
    if not file.seekable():
        return formats.ZIP_START
    file.seek(0)
    return file.read(formats.HEAD_BYTES)


def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Python decompresses a zip's other methods with no limit on memory."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"'{entry.filename}' is compressed with something other than deflate")
    return archive.open(entry)


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> NDArray[Any]:
    with open_entry(archive, entry) as file:
        start = file.read(_MOST_HEADER_BYTES)
        if not start.startswith(npy.MAGIC_PREFIX):
            raise ValueError(f"'{entry.filename}' is not an array")
        # NumPy writes float8_e5m2 under a name that it cannot read.
        header = io.BytesIO(start.replace(b"'descr': '<f1'", b"'descr': '|V1'", 1))
        is_short = npy.read_magic(header) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, is_transposed, dtype = read_header(header)
        if dtype.hasobject:
            raise ValueError(f"'{entry.filename}' holds pickled objects")
        length = math.prod(shape) * dtype.itemsize
        if length != entry.file_size - header.tell():
            raise ValueError(f"'{entry.filename}' has the wrong length for {dtype}{list(shape)}")
        if b"'<f1'" in start[: header.tell()]:
            dtype = np.dtype(ml_dtypes.float8_e5m2)
        data, first = np.empty(length, np.uint8), start[header.tell() :]
        data.data[: len(first)] = first
        for at in range(len(first), length, _CHUNK_BYTES):
            data.data[at : at + _CHUNK_BYTES] = file.read(_CHUNK_BYTES)
        return np.ndarray(shape, dtype, data, order="F" if is_transposed else "C")


def typed(array: NDArray[Any], wanted: np.dtype[Any] | str) -> NDArray[Any]:
    """Raw bytes, as which an .npz holds ml_dtypes' types, in the type that they can be."""
    wanted = np.dtype(wanted)
    if array.dtype == np.dtype("V2"):  # no other type of two bytes lacks a name
        return array.view(np.dtype("bfloat16"))
    is_small = wanted.itemsize == 1 and wanted.type.__module__ == "ml_dtypes"
    return array.view(wanted) if is_small and array.dtype == np.dtype("V1") else array


def type_name(dtype: np.dtype[Any]) -> str:
    return "raw fp8 or int4" if dtype == np.dtype("V1") else str(dtype)


def write_npz(path: _File, arrays: Mapping[str, ArrayLike]) -> None:
    """The format cannot name ml_dtypes' types: bf16 goes as float32, the others as raw bytes."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            if array.dtype == ml_dtypes.bfloat16:
                array = array.astype(np.float32)
            elif array.dtype.type.__module__ == "ml_dtypes":
                array = array.view(f"V{array.itemsize}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)
