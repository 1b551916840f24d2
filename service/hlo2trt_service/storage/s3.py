"""Blobs in an S3 bucket. Credentials, region and endpoint come from the usual `AWS_*` variables."""

import contextlib
import logging
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import obstore.exceptions
import obstore.store

from hlo2trt.errors import UnavailableError
from hlo2trt_service.storage.store import Reader

CHUNK_BYTES = 16 * 2**20

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _as_outage() -> Iterator[None]:
    """So that callers are told to try again, and builds are queued again."""
    try:
        yield
    except obstore.exceptions.BaseError as error:
        logger.warning("S3 failed: %s", str(error).partition("\n")[0])
        raise UnavailableError("The store cannot be reached.") from error


class S3Store:
    def __init__(self, url: str) -> None:
        self._bucket = obstore.store.S3Store.from_url(
            url,
            client_options={"allow_http": True, "timeout": timedelta(minutes=5)},
            retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=30)},
        )

    @_as_outage()
    def put(self, sha256: str, file: Path) -> None:
        if self.size(sha256) != file.stat().st_size:
            self._bucket.put(sha256, file, chunk_size=CHUNK_BYTES, max_concurrency=4)
        file.unlink()

    @_as_outage()
    def size(self, sha256: str) -> int | None:
        try:
            return self._bucket.head(sha256)["size"]
        except FileNotFoundError:
            return None

    @_as_outage()
    def open(self, sha256: str) -> Reader:
        return _ObjectReader(self._bucket, sha256)

    def fetch(self, sha256: str, scratch: Path) -> Path:
        reader, path = self.open(sha256), scratch / sha256
        with path.open("wb") as file:
            while chunk := reader.read(CHUNK_BYTES):
                file.write(chunk)
        return path

    @_as_outage()
    def delete(self, sha256: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._bucket.delete(sha256)

    @_as_outage()
    def probe(self) -> None:
        self._bucket.put("probe", b"probe")
        self.size("absent")  # Without s3:ListBucket, S3 says 403 of a missing key, and not 404.


class _ObjectReader:
    """Reads by ranges, so that no request to S3 lasts as long as a slow client's download."""

    def __init__(self, bucket: obstore.store.S3Store, key: str) -> None:
        self._bucket, self._key = bucket, key
        self._size = bucket.head(key)["size"]
        self._offset = 0

    def seek(self, offset: int, /) -> int:
        self._offset = offset
        return offset

    @_as_outage()
    def read(self, size: int, /) -> bytes:
        start, end = self._offset, min(self._offset + size, self._size)
        if start >= end:
            return b""
        self._offset = end
        return bytes(self._bucket.get_range(self._key, start=start, end=end))

    def close(self) -> None:
        """It holds no connection."""
