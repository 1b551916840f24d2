"""Tells what an upload is, and takes off its compression."""

import gzip
import re
import zlib
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import IO

import zstandard

from hlo2trt.errors import InvalidModuleError, LimitExceededError

WHAT_TO_SEND = (
    "Send StableHLO as MLIR text, MLIR bytecode, a portable artifact or a jax.export file."
)
_OPENERS: dict[bytes, Callable[..., IO[bytes] | gzip.GzipFile]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstandard.open,
}
_OTHER_FORMATS = {
    rb"\A\Z": "empty",
    rb"\A\x08[\x01-\x20][\x12\x1a\x28\x3a\x42]": "an ONNX model",
    rb"\A\s*(HloModule|ENTRY) ": "XLA's HLO text; ask JAX for `.lower(...).as_text()` instead",
    rb"\APK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz file",
    rb"\A[vf]trt": "a TensorRT engine",
    rb"\A(\xff\xfe|\xfe\xff)": "UTF-16 text; save it as UTF-8",
}


class Form(Enum):
    TEXT = auto()
    BYTECODE = auto()
    PORTABLE_ARTIFACT = auto()
    JAX_EXPORT = auto()


def decompressed(path: Path, scratch: Path, most_bytes: int) -> Path:
    start = _head(path)
    opener = next((o for magic, o in _OPENERS.items() if start.startswith(magic)), None)
    if not opener:
        return path
    target = scratch / "decompressed"
    try:
        with opener(path, "rb") as source, target.open("wb") as sink:
            while chunk := source.read(2**22):
                if sink.tell() + len(chunk) > most_bytes:
                    raise LimitExceededError(f"The module decompresses to over {most_bytes} bytes.")
                sink.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InvalidModuleError(f"The compressed module is damaged: {error}.") from None
    return target


def form_of(path: Path) -> Form:
    start = _head(path)
    if start.startswith(b"ML\xefR"):
        return Form.PORTABLE_ARTIFACT if b"StableHLO_v" in start[:20] else Form.BYTECODE
    for pattern, name in _OTHER_FORMATS.items():
        if re.match(pattern, start):
            raise InvalidModuleError(f"The upload is {name}. {WHAT_TO_SEND}")
    # A flatbuffer starts with the small offset of its root table.
    return Form.JAX_EXPORT if start[2:4] == b"\0\0" else Form.TEXT


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)
