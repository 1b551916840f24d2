"""A file, known by its digest."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Blob:
    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> "Blob":
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), file.tell())
