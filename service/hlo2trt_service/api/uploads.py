"""Streams a request's body to disk, hashing it on the way, off the event loop."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from hlo2trt.builds import MOST_CALIBRATION_FILES, MOST_MODULES, MOST_WEIGHT_FILES
from hlo2trt.errors import InvalidRequestError, LimitExceededError
from hlo2trt_service.api.transfers import Transfer
from hlo2trt_service.runtime import Runtime
from hlo2trt_service.settings import Settings
from hlo2trt_service.storage.blob import Blob

SMALL_BYTES = 2**16
"""Up to here a body costs little more than its connection, and needs no place."""
BATCH_BYTES = 4 * 2**20
ASIDE_BYTES = 2**18
"""Less is written sooner than it is handed to another thread."""
MAX_TEXT_BYTES = 4 * 2**20
"""Of options, labels, or a request that names its files by digest."""

FILE_FIELDS = ("module", "weights", "samples", "calibration", "scales")
TEXT_FIELDS = ("options", "labels")

_writers = ThreadPoolExecutor(thread_name_prefix="spool")


@asynccontextmanager
async def scratch_folder(service: Runtime) -> AsyncIterator[Path]:
    folder = service.jobs.folder.scratch()
    try:
        yield Path(folder.name)
    finally:
        await run_in_threadpool(folder.cleanup)  # Deleting a gigabyte would stall the loop.


async def pump(request: Request, settings: Settings, write: Callable[[bytes], object]) -> None:
    """Feeds the body to `write` in a thread, one batch while the next arrives."""

    def check(size: int) -> None:
        if size > settings.max_upload_bytes:
            most = settings.max_upload_bytes.human_readable()
            raise LimitExceededError(f"A request holds at most {most} (HLO2TRT_MAX_UPLOAD_BYTES).")

    check(int(request.headers.get("content-length", 0)))
    batch: list[bytes] = []
    received = handed_over = 0
    writing: asyncio.Task[object] | None = None
    with Transfer(request.app.state.uploads) as transfer:
        try:
            stream = request.stream()
            while chunk := await transfer.from_client(anext(stream, b"")):
                transfer.advance(len(chunk))
                if received <= SMALL_BYTES < received + len(chunk):
                    await transfer.take_place()
                batch.append(chunk)
                check(received := received + len(chunk))
                if received - handed_over >= BATCH_BYTES:
                    # In one piece, the thread need not wait for the GIL after each chunk.
                    data, batch, handed_over = b"".join(batch), [], received
                    if writing:
                        await writing
                    writing = asyncio.create_task(run_in_threadpool(write, data))
        finally:
            if writing:
                await writing
    await run_in_threadpool(write, b"".join(batch))


class Spool:
    """One uploaded file. It is open only between a write and `close`."""

    def __init__(self, path: Path, filename: str = "") -> None:
        self.path, self.filename = path, filename
        self._file: BinaryIO | None = None
        self._digest, self._size = hashlib.sha256(), 0

    def write(self, data: bytes | memoryview) -> None:
        self._file = self._file or self.path.open("wb")
        self._size += len(data)
        if len(data) < ASIDE_BYTES:
            self._digest.update(data)
            self._file.write(data)
        else:  # Hashing is the slowest part of an upload, so it gets this thread to itself.
            written = _writers.submit(self._file.write, data)
            self._digest.update(data)
            written.result()

    def finish(self) -> Blob:
        if not self._file:
            self.write(b"")
        self.close()
        return Blob(self._digest.hexdigest(), self._size)

    def close(self) -> None:
        if self._file:
            self._file.close()


class Text(bytearray):
    """A small document, kept in memory."""

    def write(self, data: bytes | memoryview) -> None:
        if len(self) + len(data) > MAX_TEXT_BYTES:
            raise LimitExceededError(
                f"JSON is limited to {MAX_TEXT_BYTES >> 20} MiB. Send a module as a file."
            )
        self.extend(data)


class Form:
    """A multipart body, sorted into files and texts as it arrives."""

    def __init__(self, content_type: str, scratch: Path, max_samples: int) -> None:
        self.files: dict[str, list[Spool]] = {field: [] for field in FILE_FIELDS}
        self.texts: dict[str, Text] = {}
        self._scratch = scratch
        self._limits = {
            "module": (MOST_MODULES, "modules"),
            "weights": (MOST_WEIGHT_FILES, "weight files"),
            "samples": (max_samples, "samples (HLO2TRT_MAX_SAMPLES)"),
            "calibration": (MOST_CALIBRATION_FILES, "calibration files"),
            "scales": (1, "file of scales"),
        }
        self._header, self._value, self._disposition = Text(), Text(), b""
        self._write: Callable[[memoryview], None]
        self._complete = False
        self._spool: Spool | None = None
        boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
        if not 0 < len(boundary) <= 200:
            raise InvalidRequestError("The multipart Content-Type needs a boundary.")
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, at, end: self._header.write(data[at:end]),
                "on_header_value": lambda data, at, end: self._value.write(data[at:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._open_part,
                "on_part_data": lambda data, at, end: self._write(memoryview(data)[at:end]),
                "on_end": lambda: setattr(self, "_complete", True),
            },
        )

    def write(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise InvalidRequestError(f"The multipart body is malformed: {error}.") from None

    def finish(self) -> None:
        if not self._complete:
            raise InvalidRequestError("The multipart body ends before its last boundary.")

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = bytes(self._value)
        self._header, self._value = Text(), Text()

    def _open_part(self) -> None:
        self.close()  # However many parts it has, a form holds one descriptor.
        parameters, self._disposition = parse_options_header(self._disposition)[1], b""
        field, filename = (
            parameters.get(key, b"").decode(errors="replace") for key in (b"name", b"filename")
        )
        if field in self.texts:
            raise InvalidRequestError(f"The form has more than one {field!r}.")
        if field in TEXT_FIELDS:
            self._write = self.texts.setdefault(field, Text()).write
        elif field in FILE_FIELDS:
            most, what = self._limits[field]
            if (count := len(self.files[field])) >= most:
                raise LimitExceededError(f"A build takes at most {count} {what}.")
            self._spool = Spool(self._scratch / f"{field}-{count}", filename)
            self.files[field].append(self._spool)
            self._write = self._spool.write
        else:
            known = ", ".join(FILE_FIELDS + TEXT_FIELDS)
            raise InvalidRequestError(f"The form has no field {field[:64]!r}. Its fields: {known}.")
