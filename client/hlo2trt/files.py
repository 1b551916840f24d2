"""The things that a caller can send, and the files that results are written to."""

import hashlib
import io
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from hlo2trt.arrays import write_npz

CHUNK_BYTES = 2**20

StrPath = str | os.PathLike[str]
Content = StrPath | bytes | bytearray | memoryview
Sample = Content | Mapping[str, Any]


class Exported(Protocol):
    """A `jax.export.Exported`."""

    def serialize(self) -> bytearray: ...


class MlirModule(Protocol):
    """A module of MLIR's Python bindings, as torch-mlir and JAX's `compiler_ir()` return."""

    @property
    def operation(self) -> Any: ...


Module = Content | Exported | MlirModule
Modules = Module | Sequence[Module] | Mapping[str, Module]
"""Several become entries, named by their keys, or else by their files or functions."""


@dataclass(frozen=True)
class Upload:
    content: Path | memoryview
    name: str
    sha256: str
    size: int

    @classmethod
    def of(cls, content: Content, name: str = "module") -> "Upload":
        if isinstance(content, str | os.PathLike):
            path = Path(content)
            with path.open("rb") as file:
                if not file.seekable():  # A pipe can be read only once.
                    return cls.of(file.read(), name)
                digest = hashlib.file_digest(file, "sha256")
                return cls(path, printable(path.name), digest.hexdigest(), file.tell())
        view = memoryview(content).cast("B")
        return cls(view, name, hashlib.sha256(view).hexdigest(), len(view))

    @classmethod
    def of_modules(cls, given: Modules) -> list["Upload"]:
        if isinstance(given, Mapping):
            return [replace(cls.of_module(x), name=f"{name}.mlir") for name, x in given.items()]
        return [*map(cls.of_module, given if isinstance(given, list | tuple) else [given])]

    @classmethod
    def of_module(cls, module: Any) -> "Upload":
        if isinstance(module, str) and ("\n" in module or "func.func " in module):
            return cls.of(module.encode())
        if isinstance(module, str | os.PathLike | bytes | bytearray | memoryview):
            return cls.of(module)
        if hasattr(module, "serialize"):
            return cls.of(module.serialize(), printable(getattr(module, "fun_name", "module")))
        if hasattr(module, "operation"):
            module.operation.write_bytecode(buffer := io.BytesIO())
            return cls.of(buffer.getbuffer())
        raise TypeError(
            "A module is a path, bytes, StableHLO text, a jax.export.Exported or an MLIR module, "
            f"not {type(module).__name__}."
        )

    @classmethod
    def of_sample(cls, sample: Sample, name: str = "sample") -> "Upload":
        if not isinstance(sample, Mapping):
            return cls.of(sample, name)
        write_npz(buffer := io.BytesIO(), sample)
        return cls.of(buffer.getbuffer(), name)

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.content, Path):
            with self.content.open("rb") as file:
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")
        else:
            for at in range(0, self.size, CHUNK_BYTES):
                yield bytes(self.content[at : at + CHUNK_BYTES])


def names_zip(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(".zip")


def printable(name: str) -> str:
    """A file's name as the service accepts it, whatever bytes the file system allowed."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)[-255:]


def is_stream(path: StrPath) -> bool:
    """A device or a pipe, which must stay what it is."""
    return Path(path).exists() and not Path(path).is_file()


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds."""
    path = Path(path)
    if is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".hlo2trt-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
