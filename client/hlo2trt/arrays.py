"""Named arrays in `.npz` files, read without pickle and within a size limit."""

import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from hlo2trt.errors import InvalidInputError, LimitExceededError

__all__ = ["read_npz", "write_npz"]

_File = str | os.PathLike[str] | IO[bytes]
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_HEADER = (ValueError, TypeError, SyntaxError, TokenError)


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
        raise InvalidInputError(
            f"Cannot read this as an .npz file of arrays, as numpy.savez writes: {error}."
        ) from error


def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Python decompresses a zip's other methods with no limit on memory."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"'{entry.filename}' is compressed with something other than deflate")
    return archive.open(entry)


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> NDArray[Any]:
    with open_entry(archive, entry) as file:
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"'{entry.filename}' holds pickled objects")
        # NumPy allocates what the header claims before it reads anything.
        if math.prod(shape) * dtype.itemsize != entry.file_size - file.tell():
            raise ValueError(f"'{entry.filename}' has the wrong length for {dtype}{list(shape)}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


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
