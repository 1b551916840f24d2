"""Blobs in an S3 bucket. Credentials, region and endpoint come from the usual `AWS_*` variables."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

import obstore.exceptions
import obstore.store

from hlo2trt.errors import UnavailableError
from hlo2trt_service.breaker import Breaker
from hlo2trt_service.storage.store import Reader

CHUNK_BYTES = 16 * 2**20
QUICK_BYTES = 2**18
"""Sent well within the timeout on any link."""
PART_SECONDS = 300
"""To send one chunk, on a slow link."""

logger = logging.getLogger(__name__)


class S3Store:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        def bucket(silence_seconds: float) -> obstore.store.S3Store:
            return obstore.store.S3Store.from_url(
                url,
                client_options={
                    "allow_http": True,
                    "connect_timeout": timedelta(seconds=timeout_seconds),
                    "read_timeout": timedelta(seconds=silence_seconds),
                    "timeout": timedelta(seconds=max(PART_SECONDS, timeout_seconds)),
                },
                retry_config={
                    "max_retries": 3,
                    "retry_timeout": timedelta(seconds=silence_seconds * 0.9),
                },
            )

        # The time that a request takes to send counts as the server's silence.
        self._bucket, self._for_large_files = bucket(timeout_seconds), bucket(PART_SECONDS)
        self._breaker = Breaker("store", timeout_seconds)

    def put(self, sha256: str, file: Path) -> None:
        if file.stat().st_size <= QUICK_BYTES:
            self._write(sha256, file.read_bytes())
        else:
            self.size(sha256)  # A frozen store fails this sooner.
            with _as_outage(FileNotFoundError):
                asyncio.run(self._send(sha256, file))
        file.unlink()

    def size(self, sha256: str) -> int | None:
        with self._breaker.guard(), _as_outage(), contextlib.suppress(FileNotFoundError):
            return self._bucket.head(sha256)["size"]
        return None

    def open(self, sha256: str) -> Reader:
        def get(start: int, end: int) -> bytes:
            with self._breaker.guard(), _as_outage():
                return bytes(self._bucket.get_range(sha256, start=start, end=end))

        if (size := self.size(sha256)) is None:
            raise FileNotFoundError(sha256)
        return _ObjectReader(get, size)

    def fetch(self, sha256: str, scratch: Path) -> Path:
        reader, path = self.open(sha256), scratch / sha256
        with path.open("wb") as file:
            while chunk := reader.read(CHUNK_BYTES):
                file.write(chunk)
        return path

    def delete(self, sha256: str) -> None:
        with self._breaker.guard(), _as_outage(), contextlib.suppress(FileNotFoundError):
            self._bucket.delete(sha256)

    def probe(self, name: str) -> None:
        self._write(name, b"probe")
        self.size("absent")  # Without s3:ListBucket, S3 says 403 of a missing key, and not 404.

    def _write(self, key: str, content: bytes) -> None:
        with self._breaker.guard(), _as_outage(FileNotFoundError):  # The bucket is missing.
            self._bucket.put(key, content)

    async def _send(self, sha256: str, file: Path) -> None:
        """Goes on for as long as the store answers the other calls, among them the probe's."""
        sending = asyncio.ensure_future(
            self._for_large_files.put_async(sha256, file, chunk_size=CHUNK_BYTES, max_concurrency=4)
        )
        while not sending.done():
            if self._breaker.is_open:
                sending.cancel()
                raise self._breaker.refusal()
            await asyncio.wait([sending], timeout=0.2)
        sending.result()


@contextlib.contextmanager
def _as_outage(*also: type[Exception]) -> Iterator[None]:
    failures: tuple[type[Exception], ...] = obstore.exceptions.BaseError, *also
    try:
        yield
    except failures as error:
        logger.warning("S3 failed: %s", str(error).partition("\n")[0])
        raise UnavailableError("The store cannot be reached.") from error


class _ObjectReader:
    """Reads by ranges, so that no request to S3 lasts as long as a slow client's download."""

    def __init__(self, get: Callable[[int, int], bytes], size: int) -> None:
        self._get, self._size = get, size
        self._offset = 0

    def seek(self, offset: int, /) -> int:
        self._offset = offset
        return offset

    def read(self, size: int, /) -> bytes:
        start, end = self._offset, min(self._offset + size, self._size)
        if start >= end:
            return b""
        self._offset = end
        return self._get(start, end)

    def close(self) -> None:
        """It holds no connection."""
