"""Where the bytes of blobs lie. Each is written whole or not at all, and never changes."""

import uuid
from pathlib import Path
from typing import Protocol


class Reader(Protocol):
    def seek(self, offset: int, /) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def close(self) -> None: ...


class Store(Protocol):
    def put(self, sha256: str, file: Path) -> None:
        """Takes `file` over: it is gone afterwards."""

    def size(self, sha256: str) -> int | None: ...

    def open(self, sha256: str) -> Reader:
        """Raises FileNotFoundError."""

    def fetch(self, sha256: str, scratch: Path) -> Path:
        """A local file to read, but not change. Raises FileNotFoundError."""

    def delete(self, sha256: str) -> None: ...

    def probe(self) -> None:
        """Raises unless the store can be written."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(exist_ok=True)

    def put(self, sha256: str, file: Path) -> None:
        if self.size(sha256) == file.stat().st_size:
            file.unlink()  # Renaming over a file would make ext4 flush the new one first.
        else:
            self._path(sha256).parent.mkdir(exist_ok=True)
            file.replace(self._path(sha256))

    def size(self, sha256: str) -> int | None:
        try:
            return self._path(sha256).stat().st_size
        except FileNotFoundError:
            return None

    def open(self, sha256: str) -> Reader:
        return self._path(sha256).open("rb", buffering=0)

    def fetch(self, sha256: str, scratch: Path) -> Path:
        return self._path(sha256).resolve(strict=True)

    def delete(self, sha256: str) -> None:
        self._path(sha256).unlink(missing_ok=True)

    def probe(self) -> None:
        file = self._root / f"probe-{uuid.uuid4().hex}"
        try:
            file.write_bytes(b"probe")
        finally:
            file.unlink(missing_ok=True)

    def _path(self, sha256: str) -> Path:
        return self._root / sha256[:2] / sha256
