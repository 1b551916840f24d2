"""Hashes and writes a download on a thread of its own, while more of it arrives."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

BATCH_BYTES = 2**21


class HashingWriter:
    """The file is complete, and `sha256` final, once the `with` block has ended."""

    def __init__(self, file: BinaryIO) -> None:
        self.sha256 = hashlib.sha256()
        self._file = file
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> "HashingWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._thread:
            if not failure:
                self._hand_over().result()

    def write(self, chunk: bytes) -> None:
        self._batch.append(chunk)
        self._batch_bytes += len(chunk)
        if self._batch_bytes >= BATCH_BYTES:
            self._hand_over()

    def _hand_over(self) -> Future[None]:
        data, self._batch, self._batch_bytes = b"".join(self._batch), [], 0
        if self._writing:
            self._writing.result()
        self._writing = self._thread.submit(self._write, data)
        return self._writing

    def _write(self, data: bytes) -> None:
        self.sha256.update(data)
        self._file.write(data)
