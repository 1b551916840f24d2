"""Where the bytes of blobs lie. Each is written whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from hlo2trt.errors import UnavailableError


class Reader(Protocol):
    def seek(self, offset: int, /) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def close(self) -> None: ...


class Store(Protocol):
    """It verifies nothing. While it is away, each method raises `UnavailableError`."""

    def put(self, sha256: str, file: Path) -> None:
        """Replaces any earlier copy, which may be damaged. On success `file` is gone."""

    def size(self, sha256: str) -> int | None: ...

    def open(self, sha256: str) -> Reader:
        """Raises FileNotFoundError."""

    def fetch(self, sha256: str, scratch: Path) -> Path:
        """A local file to read, but not change. Raises FileNotFoundError."""

    def delete(self, sha256: str) -> None: ...

    def probe(self, name: str) -> None:
        """Raises unless the store can be written. One that is shared keeps a file of that name."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(exist_ok=True)
        _sync(root.parent)

    def put(self, sha256: str, file: Path) -> None:
        _sync(file)
        with self._at(sha256) as path:
            if not path.parent.exists():
                path.parent.mkdir(exist_ok=True)
                _sync(self._root)
            file.replace(path)
            _sync(path.parent)

    def size(self, sha256: str) -> int | None:
        try:
            with self._at(sha256) as path:
                return path.stat().st_size
        except FileNotFoundError:
            return None

    def open(self, sha256: str) -> Reader:
        with self._at(sha256) as path:
            return path.open("rb")

    def fetch(self, sha256: str, scratch: Path) -> Path:
        with self._at(sha256) as path:
            return path.resolve(strict=True)

    def delete(self, sha256: str) -> None:
        with self._at(sha256) as path:
            path.unlink(missing_ok=True)

    def probe(self, name: str) -> None:
        with tempfile.TemporaryFile(prefix=name, dir=self._root, buffering=0) as file:
            file.write(b"probe")

    @contextmanager
    def _at(self, sha256: str) -> Iterator[Path]:
        """A blob is not lost because the folder has been moved or unmounted."""
        try:
            yield self._root / sha256[:2] / sha256
        except (FileNotFoundError, NotADirectoryError):
            if not self._root.is_dir():
                raise UnavailableError("The store's folder is missing.") from None
            raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
