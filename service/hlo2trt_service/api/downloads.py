"""Serves stored files with a checksum, an ETag and byte ranges."""

import base64
import re
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from hlo2trt.errors import PreconditionError, RangeError
from hlo2trt_service.api import problems
from hlo2trt_service.api.transfers import Transfer
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.storage import archive
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.catalogue import LostError

SLICE_BYTES = 2**19
"""Sent at a time, so that a slow reader shows headway. A download of one needs no place."""

BINARY = "application/octet-stream"
FILE_SCHEMA = {"type": "string", "format": "binary"}


@dataclass(frozen=True)
class Download:
    parts: Sequence[archive.Part]
    sha256: str
    filename: str
    media_type: str = BINARY
    check: str | None = None
    """The worst verdict of its build's checks."""


def described(media_type: str = BINARY, model: str | None = None) -> problems.Responses:
    """OpenAPI's description of a download."""
    schema = {"$ref": f"#/components/schemas/{model}"} if model else FILE_SCHEMA
    return {
        200: {
            "description": "Its SHA-256 is the ETag.",
            "content": {media_type: {"schema": schema}},
        },
        206: {"description": "The range that was asked for."},
        304: {"description": "It matches If-None-Match."},
        **problems.problems(404, 409, 410, 412, 416),
    }


def hold(jobs: Jobs, parts: Sequence[archive.Part]) -> None:
    """Keeps the blobs from eviction for another grace period."""
    blobs = {part for part in parts if isinstance(part, Blob)}
    jobs.blobs.prolong(*(blob.sha256 for blob in blobs))
    if not all(map(jobs.blobs.seems_whole, blobs)):
        raise LostError


def serve(request: Request, jobs: Jobs, download: Download) -> Response:
    hold(jobs, download.parts)
    size, etag = archive.length(download.parts), f'"{download.sha256}"'
    if request.method != "POST":
        if (wanted := _tags(request, "if-match")) and wanted.isdisjoint({etag, "*"}):
            raise PreconditionError(f"The file's ETag is {etag}.")
        if _tags(request, "if-none-match") & {etag, f"W/{etag}", "*"}:
            return Response(status_code=304, headers={"ETag": etag})
    headers = {
        "ETag": etag,
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(download.sha256)).decode()}:",
        "Accept-Ranges": "bytes",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(download.filename, safe='')}",
    }
    headers |= {"X-Check": download.check} if download.check else {}
    span, status = range(size), 200
    if (asked := _asked_range(request, etag, size)) is not None:
        if not asked:
            problem = RangeError(f"The file has {size} bytes.").problem
            return problems.reply(problem, {"Content-Range": f"bytes */{size}"})
        span, status = asked, 206
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
    headers["Content-Length"] = str(len(span))
    if request.method == "HEAD":
        return Response(None, status, headers, download.media_type)
    return _Streamed(_stream(jobs, download.parts, span), status, headers, download.media_type)


class _Streamed(Response):
    """A fault in the first chunk still gets its own status. A later one cuts the reply short."""

    def __init__(self, chunks: Generator[bytes], *arguments: Any) -> None:
        super().__init__(None, *arguments)
        self.chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with Transfer(request.app.state.downloads) as transfer, closing(self.chunks):
            if int(self.headers["Content-Length"]) > SLICE_BYTES:
                await transfer.take_place()
            chunk = await run_in_threadpool(next, self.chunks, b"")
            start = {"status": self.status_code, "headers": self.raw_headers}
            await send({"type": "http.response.start", **start})
            while chunk and not await request.is_disconnected():
                for at in range(0, len(chunk), SLICE_BYTES):
                    piece = {"body": chunk[at : at + SLICE_BYTES], "more_body": True}
                    await transfer.from_client(send({"type": "http.response.body", **piece}))
                    transfer.advance(SLICE_BYTES)
                chunk = await run_in_threadpool(next, self.chunks, b"")
            await send({"type": "http.response.body"})


def _tags(request: Request, header: str) -> set[str]:
    return {tag.strip() for line in request.headers.getlist(header) for tag in line.split(",")}


def _asked_range(request: Request, etag: str, size: int) -> range | None:
    """None for the whole file, which is a lawful answer to several ranges or a malformed one."""
    asked = request.headers.get("range", "").lower()
    match = re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", asked)
    if not match or request.method != "GET" or request.headers.get("if-range", etag) != etag:
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(min(int(first), size), min(int(last) + 1, size) if last else size)


def _stream(jobs: Jobs, parts: Sequence[archive.Part], span: range) -> Generator[bytes]:
    held_at = time.monotonic()
    for chunk in archive.read(parts, jobs.blobs.open, span):
        yield chunk
        if time.monotonic() - held_at > jobs.settings.eviction_grace_seconds / 4:
            jobs.blobs.prolong(*(part.sha256 for part in parts if isinstance(part, Blob)))
            held_at = time.monotonic()
