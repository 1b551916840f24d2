"""Routes that download what a build made."""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response

from hlo2trt import roofline, triton
from hlo2trt.builds import Build
from hlo2trt.errors import ConflictError, EvictedError, NotFoundError, UnsupportedError
from hlo2trt.kernels import KernelReport, file_of_kernels
from hlo2trt.manifest import Manifest, is_one_engine
from hlo2trt.quantization import SCALES_FILE
from hlo2trt.report import WORST_FIRST
from hlo2trt_service.api.context import Service, StoredBuild
from hlo2trt_service.api.downloads import Download, described, hold, serve
from hlo2trt_service.api.problems import Responses, problems
from hlo2trt_service.failures import CANNOT_WRITE
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.options.texts import stem
from hlo2trt_service.storage import archive
from hlo2trt_service.storage.blob import Blob

JSON, ZIP = "application/json", "application/zip"
_EVICTED = "The build's files were evicted to make room. Submit it again."

router = APIRouter(prefix="/v1/builds/{id}", tags=["Results"])

Route = TypeVar("Route", bound=Callable[..., Response])


def download_route(path: str, responses: Responses) -> Callable[[Route], Route]:
    def register(route: Route) -> Route:
        router.get(path, response_class=Response, responses=responses)(route)
        router.head(path, include_in_schema=False)(route)
        return route

    return register


@download_route("/engine", described())
def get_engine(request: Request, service: Service, build: StoredBuild) -> Response:
    """The serialized engine, if the whole module became one."""
    return serve(request, service.jobs, engine(service.jobs, build))


@download_route("/bundle", described(ZIP))
def get_bundle(request: Request, service: Service, build: StoredBuild) -> Response:
    """A zip of `manifest.json`, one file for each segment, and any weights that they share."""
    return serve(request, service.jobs, bundle(service.jobs, build))


@download_route("/triton", described(ZIP))
def get_triton_repository(
    request: Request,
    service: Service,
    build: StoredBuild,
    name: Annotated[str, Query(description="The model's name in Triton.")] = "model",
    batching: Annotated[bool, Query(description="False if rows affect one another.")] = True,
) -> Response:
    """A zip of a model repository for Triton Inference Server, which needs a classic engine."""
    jobs = service.jobs
    found = manifest(jobs, build)
    config = triton.model_config(found, name, batching=batching).encode()
    hold(jobs, [blob := stored(build, found.segments[0].file)])
    return serve(request, jobs, _marked(_repository(jobs, name, config, blob), build))


@functools.lru_cache(maxsize=64)
def _repository(jobs: Jobs, name: str, config: bytes, engine: Blob) -> Download:
    """Remembered, since its checksums take reading the whole engine."""
    members: dict[str, archive.Part] = triton.layout(name, config, engine)
    seal = archive.seal(members, jobs.blobs.open)
    return Download(archive.zip_parts(members, seal.crcs), seal.sha256, f"{name}.triton.zip", ZIP)


@download_route("/manifest", described(JSON, "Manifest"))
def get_manifest(request: Request, service: Service, build: StoredBuild) -> Response:
    """The bundle's `manifest.json`: signature, profiles, segments and target."""
    return serve(request, service.jobs, single(build, "manifest.json", JSON))


@download_route("/plan", described(JSON, "Plan"))
def get_plan(request: Request, service: Service, build: StoredBuild) -> Response:
    """The segments, their ops and shapes, and why any op fell back."""
    return serve(request, service.jobs, single(build, "plan.json", JSON))


@download_route("/scales", described(JSON, "Scales"))
def get_scales(request: Request, service: Service, build: StoredBuild) -> Response:
    """What calibration found. A later build takes it as `scales`, in place of the data."""
    try:
        download = single(build, SCALES_FILE, JSON)
    except NotFoundError:
        raise NotFoundError("The build has no scales, since it quantized no activations.") from None
    return serve(request, service.jobs, download)


@router.get("/kernels", responses=problems(404, 409, 410))
def get_kernels(
    service: Service,
    build: StoredBuild,
    gpu: Annotated[str | None, Query(description="A name from `/v1/gpus`, as `rtx-4090`.")] = None,
    entry: Annotated[
        str | None, Query(description="Of a bundle with several. By default the first.")
    ] = None,
) -> KernelReport:
    """The engines' kernels after fusion, advice on them, and a roofline estimate of their time."""
    if build.target and build.target.backend == "tensorrt":
        raise UnsupportedError("Only TensorRT for RTX lists its kernels; this build is classic.")
    if build.options.get("record_kernels") is False:
        raise NotFoundError("No kernels were recorded, since the build turned record_kernels off.")
    if entry is not None:
        (found := manifest(service.jobs, build)).entry(entry)
        entry = None if entry == found.entry_names[0] else entry
    try:
        report = KernelReport.model_validate_json(read(service.jobs, build, file_of_kernels(entry)))
    except NotFoundError:
        raise NotFoundError(
            "No kernels were recorded for this build. If an earlier release made it, "
            f"build it again with POST /v1/builds/{build.id}/retry."
        ) from None
    return roofline.estimated(report, gpu)


@download_route("/samples/{k}", described())
def get_sample(
    request: Request, service: Service, build: StoredBuild, k: Annotated[int, Path(ge=0)]
) -> Response:
    """The k-th `.npz` that was sent with the build, from 0. Random samples are not stored."""
    if k >= len(build.samples):
        raise NotFoundError(f"The build was sent {len(build.samples)} sample(s), counted from 0.")
    if not (blob := service.jobs.records.upload(build.id, f"sample-{k}")):
        raise EvictedError(_EVICTED)
    download = Download([blob], blob.sha256, f"{stem(build.name)}.uploaded-sample-{k}.npz")
    return serve(request, service.jobs, download)


@download_route("/samples/{k}/outputs", described())
def get_sample_outputs(
    request: Request, service: Service, build: StoredBuild, k: Annotated[int, Path(ge=0)]
) -> Response:
    """An `.npz` of the outputs for the k-th sample, from 0."""
    return serve(request, service.jobs, single(build, f"sample-{k}.npz"))


def engine(jobs: Jobs, build: Build) -> Download:
    segments = (found := manifest(jobs, build)).segments
    if found.entries:
        raise ConflictError(
            "The build has entries, state or weights that only its manifest describes. "
            f"Download /v1/builds/{build.id}/bundle instead."
        )
    if not is_one_engine(build.segments):
        raise ConflictError(
            f"The build is not one engine but {len(segments)} segment(s): "
            f"{', '.join(build.segments)}. Download /v1/builds/{build.id}/bundle instead."
        )
    download = single(build, segments[0].file)
    return _marked(dataclasses.replace(download, filename=f"{stem(build.name)}.engine"), build)


def bundle(jobs: Jobs, build: Build) -> Download:
    names = ["manifest.json", *(each.file for each in manifest(jobs, build).files)]
    members = {name: stored(build, name) for name in names}
    if known := jobs.records.seal(build.id):
        seal = archive.Seal(**known)
    else:
        hold(jobs, list(members.values()))
        seal = archive.seal(members, jobs.blobs.open)
        with suppress(*CANNOT_WRITE):
            jobs.records.keep_seal(build.id, dataclasses.asdict(seal))
    parts = archive.zip_parts(members, seal.crcs)
    return _marked(Download(parts, seal.sha256, f"{stem(build.name)}.zip", ZIP), build)


def _marked(download: Download, build: Build) -> Download:
    verdicts = {check.verdict for check in build.checks}
    worst = next((x for x in WORST_FIRST if x in verdicts), None)
    start, _, suffix = download.filename.rpartition(".")
    filename = f"{start}.failed-check.{suffix}" if worst == "failed" else download.filename
    return dataclasses.replace(download, filename=filename, check=worst)


def manifest(jobs: Jobs, build: Build) -> Manifest:
    return Manifest.model_validate_json(read(jobs, build, "manifest.json"))


def read(jobs: Jobs, build: Build, name: str) -> bytes:
    """A small file's bytes."""
    hold(jobs, parts := [stored(build, name)])
    return b"".join(archive.read(parts, jobs.blobs.open))


def single(build: Build, name: str, media_type: str = Download.media_type) -> Download:
    blob = stored(build, name)
    return Download([blob], blob.sha256, f"{stem(build.name)}.{name}", media_type)


def stored(build: Build, name: str) -> Blob:
    for file in build.files:
        if file.name == name:
            return Blob(file.sha256, file.bytes)
    if build.status != "succeeded":
        raise ConflictError(f"There is no {name}: the build's status is {build.status}.")
    if build.evicted:
        raise EvictedError(_EVICTED)
    raise NotFoundError(f"The build has no {name}.")
