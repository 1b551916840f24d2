"""Named arrays in `.npz` files, read without pickle and within a size limit."""

import errno
import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
    with open_npz(path, max_bytes) as arrays:
        return {name: array.read() for name, array in arrays.items()}


@contextmanager
def open_npz(path: _File, max_bytes: int | None = None) -> Iterator[dict[str, "StoredArray"]]:
    """Reads only the arrays' headers."""
    with ExitStack() as stack:
        with _explained(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            total = sum(entry.file_size for entry in archive.infolist())
            if max_bytes is not None and total > max_bytes:
                raise LimitExceededError(
                    f"The .npz file holds {total:,} bytes once decompressed; "
                    f"the limit is {max_bytes:,}."
                )
            arrays = {
                entry.filename.removesuffix(".npy"): StoredArray(path, archive, entry)
                for entry in archive.infolist()
            }
        yield arrays


@contextmanager
def _explained(path: _File) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_BAD_HEADER) as error:
        other = formats.mistaken(head := _head(path), expected=formats.ZIP)
        is_broken = isinstance(error, _BROKEN_ZIP) or getattr(error, "errno", 0) == errno.EINVAL
        if not other and formats.ZIP_START.startswith(head[:4]) and is_broken:
            raise InvalidInputError(
                "Cannot read this as an .npz file: it is cut short or damaged. "
                + formats.GET_IT_AGAIN
            ) from error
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


class StoredArray:
    """One of an open .npz file, which can be read some rows at a time."""

    def __init__(self, path: _File, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        with open_entry(archive, entry) as file:
            start = file.read(_MOST_HEADER_BYTES)
        if not start.startswith(npy.MAGIC_PREFIX):
            raise ValueError(f"'{entry.filename}' is not an array")
        # NumPy writes float8_e5m2 under a name that it cannot read.
        header = io.BytesIO(start.replace(b"'descr': '<f1'", b"'descr': '|V1'", 1))
        is_short = npy.read_magic(header) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        self.shape, self._is_transposed, dtype = read_header(header)
        if dtype.hasobject:
            raise ValueError(f"'{entry.filename}' holds pickled objects")
        if math.prod(self.shape) * dtype.itemsize != entry.file_size - header.tell():
            raise ValueError(
                f"'{entry.filename}' has the wrong length for {dtype}{list(self.shape)}"
            )
        is_e5m2 = b"'<f1'" in start[: header.tell()]
        self._dtype = np.dtype(ml_dtypes.float8_e5m2) if is_e5m2 else dtype
        self._path, self._archive, self._entry, self._start = path, archive, entry, header.tell()

    def read(self) -> NDArray[Any]:
        with self._data() as file:
            return self._next(file, self.shape)

    def rows(self, count: int) -> Iterator[NDArray[Any]]:
        """So many at a time, along the first axis."""
        starts = range(0, self.shape[0], count)
        if self._is_transposed:  # its rows are not stored together
            whole = self.read()
            yield from (whole[start : start + count] for start in starts)
            return
        with self._data() as file:
            for start in starts:
                yield self._next(file, (min(count, self.shape[0] - start), *self.shape[1:]))

    @contextmanager
    def _data(self) -> Iterator[IO[bytes]]:
        with _explained(self._path), open_entry(self._archive, self._entry) as file:
            file.read(self._start)
            yield file

    def _next(self, file: IO[bytes], shape: tuple[int, ...]) -> NDArray[Any]:
        data = np.empty(length := math.prod(shape) * self._dtype.itemsize, np.uint8)
        for at in range(0, length, _CHUNK_BYTES):
            data.data[at : at + _CHUNK_BYTES] = file.read(min(_CHUNK_BYTES, length - at))
        return np.ndarray(shape, self._dtype, data, order="F" if self._is_transposed else "C")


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
