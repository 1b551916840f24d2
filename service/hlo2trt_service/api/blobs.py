"""Routes that store a file under its digest, so that it is sent only once."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from starlette.concurrency import run_in_threadpool

from hlo2trt.builds import Sha256, StoredBlob
from hlo2trt.errors import ChecksumError, NotFoundError
from hlo2trt_service.api.context import Service
from hlo2trt_service.api.downloads import BINARY, FILE_SCHEMA
from hlo2trt_service.api.problems import problems
from hlo2trt_service.api.submission import read_file
from hlo2trt_service.api.uploads import scratch_folder

VERIFIED_BYTES = 2**28
"""HEAD reads a file up to that size, since its caller can still replace one that is damaged."""

router = APIRouter(prefix="/v1/blobs", tags=["Uploads"])

Digest = Annotated[Sha256, Path(description="The file's SHA-256, in lower-case hexadecimal.")]
_BODY = {"requestBody": {"content": {BINARY: {"schema": FILE_SCHEMA}}}}


@router.head(
    "/{sha256}", response_class=Response, responses={404: {"description": "It is not stored."}}
)
def head_blob(service: Service, sha256: Digest) -> Response:
    """Whether the file is stored. If so, it stays long enough to be named in a build."""
    if not (blob := service.jobs.blobs.touch(sha256, verified_bytes=VERIFIED_BYTES).get(sha256)):
        raise NotFoundError("No file with that digest is stored.")
    return Response(headers={"Content-Length": str(blob.bytes), "ETag": f'"{sha256}"'})


@router.put("/{sha256}", status_code=204, openapi_extra=_BODY, responses=problems(413, 507))
async def put_blob(request: Request, service: Service, sha256: Digest) -> None:
    """Stores a module, a weights file or a sample."""
    async with scratch_folder(service) as scratch:
        blob, path = await read_file(request, service, scratch)
        if blob.sha256 != sha256:
            raise ChecksumError(f"The {blob.bytes} bytes received have the digest {blob.sha256}.")
        await run_in_threadpool(service.jobs.blobs.add, (blob, path))


@router.post("", status_code=201, openapi_extra=_BODY, responses=problems(413, 507))
async def create_blob(request: Request, response: Response, service: Service) -> StoredBlob:
    """Stores a file and tells its digest, for a caller that cannot compute it."""
    async with scratch_folder(service) as scratch:
        blob, path = await read_file(request, service, scratch)
        await run_in_threadpool(service.jobs.blobs.add, (blob, path))
    response.headers["Location"] = f"/v1/blobs/{blob.sha256}"
    return StoredBlob(sha256=blob.sha256, bytes=blob.bytes)
