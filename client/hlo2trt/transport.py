"""HTTP that outlasts a restart or a full queue, and turns refusals into typed errors."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

import httpx
from pydantic import ValidationError

from hlo2trt.digests import HashingWriter
from hlo2trt.errors import (
    ChecksumError,
    Error,
    InvalidRequestError,
    NotFoundError,
    Problem,
    QueueFullError,
    UnavailableError,
    from_problem,
)
from hlo2trt.files import Upload
from hlo2trt.progress import OnProgress, Progress
from hlo2trt.version import __version__

T = TypeVar("T")


class Transport:
    def __init__(self, url: str, api_key: str | None, retry_seconds: float, **http: Any) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidRequestError("The server's address must start with http:// or https://")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InvalidRequestError("The API key holds characters that no header can carry.")
        headers = {"User-Agent": f"hlo2trt/{__version__}", "Accept-Encoding": "identity"}
        headers |= {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx.Client(
                base_url=url, headers=headers, timeout=httpx.Timeout(120, connect=10), **http
            )
        except httpx.InvalidURL as error:
            raise InvalidRequestError(f"The server's address is not valid: {error}") from None
        self._retry_seconds = retry_seconds

    def close(self) -> None:
        self._http.close()

    def request(self, method: str, path: str, **arguments: Any) -> bytes:
        """For requests that are safe to repeat."""

        def once() -> bytes:
            with self.stream(method, path, **arguments) as response:
                return response.read()

        return self.retrying(once)

    @contextmanager
    def stream(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        """One try."""
        try:
            with self._http.stream(method, path, **arguments) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx.TransportError as error:
            place = self._http.base_url.netloc.decode()
            reason = str(error) or type(error).__name__
            raise UnavailableError(f"Cannot reach the service at {place}: {reason}") from error

    def retrying(self, once: Callable[[], T], headway: Callable[[], object] = lambda: None) -> T:
        """Gives up after `retry_seconds` in which `headway` has not changed."""
        deadline, pause, reached = None, 0.1, headway()
        while True:
            try:
                return once()
            except (UnavailableError, QueueFullError) as error:
                if deadline is None or reached != headway():
                    deadline, pause = time.monotonic() + self._retry_seconds, 0.1
                    reached = headway()
                if (left := deadline - time.monotonic()) <= 0:
                    raise
                time.sleep(min(max(pause, error.retry_after) * random.uniform(1, 1.5), left))
                pause = min(pause * 2, 2)

    def upload(self, upload: Upload, report: OnProgress) -> None:
        """Sends the bytes unless the service holds them already."""
        path = f"/v1/blobs/{upload.sha256}"

        def counted() -> Iterator[bytes]:
            sent = 0
            for chunk in upload.chunks():
                yield chunk
                report(Progress("upload", sent := sent + len(chunk), upload.size))

        def put() -> None:
            length = {"Content-Length": str(upload.size)}
            with self.stream("PUT", path, content=counted(), headers=length) as response:
                response.read()

        try:
            self.request("HEAD", path)
        except Error as error:
            if isinstance(error, UnavailableError):
                raise
            self.retrying(put)  # If HEAD was refused, PUT's reply has a body that says why.

    def download(self, path: str, file: BinaryIO, report: OnProgress) -> None:
        """Resumes where a broken connection stopped, and checks the SHA-256."""
        received, etag = 0, None

        def resume() -> None:
            nonlocal received, etag
            headers = {"Range": f"bytes={received}-"} if received else {}
            with self.stream("GET", path, headers=headers) as response:
                etag = etag or response.headers.get("ETag", "")
                repeated = 0 if response.status_code == 206 else received
                length = response.headers.get("Content-Length")
                total = received - repeated + int(length) if length else None
                for chunk in response.iter_bytes():
                    fresh, repeated = chunk[repeated:], max(repeated - len(chunk), 0)
                    writer.write(fresh)
                    report(Progress("download", received := received + len(fresh), total))

        with HashingWriter(file) as writer:
            self.retrying(resume, lambda: received)
        if f'"{writer.sha256.hexdigest()}"' != (etag or "").removeprefix("W/"):
            raise ChecksumError(f"The {received} bytes of {path} do not match their checksum.")


def _refusal(response: httpx.Response) -> Error:
    try:
        error = from_problem(Problem.model_validate_json(response.read()))
    except ValidationError:  # A reply to HEAD, or from a proxy.
        kinds: dict[int, type[Error]] = {404: NotFoundError, 429: QueueFullError}
        kinds |= dict.fromkeys((502, 503, 504), UnavailableError)
        error = kinds.get(response.status_code, Error)(
            f"{response.url.path} was answered with {response.status_code} "
            f"{response.reason_phrase}, and not by an hlo2trt service."
        )
    if (seconds := response.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = int(seconds)
    return error
