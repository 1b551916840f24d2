"""A digest for each piece of a blob, so that any range is verified before a byte of it is used."""

import errno
import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from hlo2trt_service.storage.store import Reader

PIECE_BYTES = 4 * 2**20
"""Stored digests depend on it."""
_DIGEST_BYTES = 32


def pieces(reader: Reader) -> Iterator[bytes]:
    return iter(lambda: reader.read(PIECE_BYTES), b"")


def digest(piece: bytes) -> bytes:
    return hashlib.sha256(piece).digest()


class UntilBadSector(AbstractContextManager[None]):
    """Leaves the block quietly if the disk cannot read the file, which is damage too."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, OSError) and error.errno == errno.EIO


class VerifyingReader:
    """A read ends with its piece, at the latest."""

    def __init__(self, reader: Reader, digests: bytes, on_damage: Callable[[], Exception]) -> None:
        self._reader, self._digests, self._on_damage = reader, digests, on_damage
        self._offset = 0

    def seek(self, offset: int, /) -> int:
        self._offset = offset
        return offset

    def read(self, size: int, /) -> bytes:
        number, within = divmod(self._offset, PIECE_BYTES)
        expected = self._digests[number * _DIGEST_BYTES : (number + 1) * _DIGEST_BYTES]
        self._reader.seek(number * PIECE_BYTES)
        with UntilBadSector():
            if digest(piece := self._reader.read(PIECE_BYTES)) == expected:
                self._offset += len(found := piece[within : within + size])
                return found
        raise self._on_damage()

    def close(self) -> None:
        self._reader.close()
