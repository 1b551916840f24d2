"""Tells what an upload is, and takes off its compression."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

import zstandard

from hlo2trt import formats
from hlo2trt.errors import InvalidModuleError, LimitExceededError

WHAT_TO_SEND = (
    "Send StableHLO as MLIR text, MLIR bytecode, a portable artifact or a jax.export file."
)
_CONTROL = rb"\0-\x06\x0e-\x1a"
_BINARY = re.compile(
    rb'[\x80-\xc1\xf5-\xff]|[^"/]*[%s]|([^%s]*+[%s]){8}' % (_CONTROL, _CONTROL, _CONTROL)
)
"""Text has such bytes only in strings and comments, and few of them."""


class Form(Enum):
    TEXT = auto()
    BYTECODE = auto()
    PORTABLE_ARTIFACT = auto()
    JAX_EXPORT = auto()


def decompressed(path: Path, scratch: Path, most_bytes: int) -> Path:
    for _ in range(2):  # a compressed file may be compressed again to be sent
        start = formats.head_of(path)
        if start.startswith(b"\x1f\x8b"):
            path = _written(_of_gzip(path), scratch, most_bytes)
        elif re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", start):
            path = _written(_of_zstd(path), scratch, most_bytes)
    return path


def _written(chunks: Iterator[bytes], scratch: Path, most_bytes: int) -> Path:
    target = Path(tempfile.mkdtemp(dir=scratch), "decompressed")
    try:
        with target.open("wb") as sink:
            for chunk in chunks:
                if sink.tell() + len(chunk) > most_bytes:
                    raise LimitExceededError(
                        f"The module decompresses to over {most_bytes} bytes "
                        "(HLO2TRT_MAX_DECOMPRESSED_BYTES)."
                    )
                sink.write(chunk)
    except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        fault = "it is cut short" if isinstance(error, EOFError) else error
        raise InvalidModuleError(
            f"The compressed module is damaged: {fault}. {formats.GET_IT_AGAIN}"
        ) from None
    return target


def _of_gzip(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as file:
        yield from iter(lambda: file.read(2**22), b"")


def _of_zstd(path: Path) -> Iterator[bytes]:
    """zstandard's own reader ends in silence where a file is cut short."""
    context = zstandard.ZstdDecompressor()
    frame = context.decompressobj()
    with path.open("rb") as file:
        while data := frame.unused_data or file.read(2**12):  # which gives 128 MiB at most
            frame = context.decompressobj() if frame.eof else frame
            yield frame.decompress(data)
    if not frame.eof:
        raise EOFError


def form_of(path: Path) -> Form:
    start = formats.head_of(path)
    if start.startswith(b"ML\xefR"):
        return Form.PORTABLE_ARTIFACT if b"StableHLO_v" in start[:20] else Form.BYTECODE
    if other := formats.mistaken(start):
        raise not_a_module(other)
    if start[2:4] == b"\0\0":  # a flatbuffer starts with the small offset of its root table
        return Form.JAX_EXPORT
    if _BINARY.match(start):
        raise not_a_module("binary data")
    return Form.TEXT


def not_a_module(what: str) -> InvalidModuleError:
    return InvalidModuleError(f"The upload is {what}. {WHAT_TO_SEND}")
