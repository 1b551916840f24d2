"""An uncompressed zip that is never stored: headers with blobs between them.

The headers are written here, not by `zipfile`, because they must be known without reading the
members, and must be the same bytes on every replica and every version of Python.
"""

import functools
import hashlib
import struct
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.store import Reader

CHUNK_BYTES = 4 * 2**20
ZIP64_FROM = 0xFFFFFFFF
_IN_ZIP64 = 0xFFFFFFFF
_JANUARY_1980 = 0x21

Part = bytes | Blob
Open = Callable[[str], Reader]


@dataclass(frozen=True)
class Seal:
    """What must be read from the members before their zip can be served."""

    crcs: list[int]
    sha256: str


def crcs(members: Mapping[str, Part], open_blob: Open) -> list[int]:
    return [
        functools.reduce(lambda crc, chunk: zlib.crc32(chunk, crc), read([part], open_blob), 0)
        for part in members.values()
    ]


def seal(members: Mapping[str, Part], open_blob: Open) -> Seal:
    checksums, digest = crcs(members, open_blob), hashlib.sha256()
    for chunk in read(zip_parts(members, checksums), open_blob):
        digest.update(chunk)
    return Seal(checksums, digest.hexdigest())


def zip_parts(members: Mapping[str, Part], crcs: Sequence[int]) -> list[Part]:
    parts: list[Part] = []
    directory = b""
    for (member, content), crc in zip(members.items(), crcs, strict=True):
        name, size, offset = member.encode(), length([content]), length(parts)
        version, sizes, place = 20, b"", b""
        if offset + size >= ZIP64_FROM:
            sizes = struct.pack("<2H2Q", 1, 16, size, size)
            place = struct.pack("<2H3Q", 1, 24, size, size, offset)
            version, size, offset = 45, _IN_ZIP64, _IN_ZIP64
        shared = struct.pack("<5H3LH", version, 0, 0, 0, _JANUARY_1980, crc, size, size, len(name))
        parts += [b"PK\3\4" + shared + struct.pack("<H", len(sizes)) + name + sizes, content]
        directory += b"PK\1\2" + struct.pack("<H", version) + shared
        directory += struct.pack("<4H2L", len(place), 0, 0, 0, 0, offset) + name + place
    return [*parts, directory + _end(len(members), len(directory), length(parts))]


def _end(count: int, size: int, offset: int) -> bytes:
    wide = b""
    if offset >= ZIP64_FROM or count >= 0xFFFF:
        wide = struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, offset)
        wide += struct.pack("<4sLQL", b"PK\6\7", 0, offset + size, 1)
        count, offset = min(count, 0xFFFF), _IN_ZIP64
    return wide + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, size, offset, 0)


def length(parts: Iterable[Part]) -> int:
    return sum(part.bytes if isinstance(part, Blob) else len(part) for part in parts)


def read(parts: Sequence[Part], open_blob: Open, span: range | None = None) -> Generator[bytes]:
    """The joined parts, or a span of them."""
    start, stop = (span.start, span.stop) if span is not None else (0, length(parts))
    for part in parts:
        size = length([part])
        at, end = max(start, 0), min(stop, size)
        start, stop = start - size, stop - size
        if at < end:
            yield from (
                _chunks(open_blob, part, at, end) if isinstance(part, Blob) else [part[at:end]]
            )


def _chunks(open_blob: Open, blob: Blob, at: int, end: int) -> Generator[bytes]:
    with closing(open_blob(blob.sha256)) as reader:
        reader.seek(at)
        while at < end:
            if not (chunk := reader.read(min(CHUNK_BYTES, end - at))):
                raise EOFError(f"{blob!r} is shorter than its record says")
            at += len(chunk)
            yield chunk
