"""Routes about the service itself."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from hlo2trt.kernels import Gpu
from hlo2trt.manifest import Target
from hlo2trt.options import Options
from hlo2trt.report import OpSupport
from hlo2trt.roofline import GPUS
from hlo2trt.status import Readiness, ServiceStatus
from hlo2trt_conversions.driver import support
from hlo2trt_service.api.context import Service
from hlo2trt_service.api.problems import RETRY_SOON
from hlo2trt_service.health import Health

probes = APIRouter(tags=["Service"])
router = APIRouter(tags=["Service"])


def _health(request: Request) -> Health:
    health: Health = request.app.state.health
    return health


@probes.get("/healthz")
async def get_health() -> dict[str, str]:
    """Answers as long as the process does. Needs no key."""
    return {"status": "ok"}


@probes.get("/readyz", responses={503: {"model": Readiness}})
async def get_readiness(request: Request, response: Response) -> Readiness:
    """Tries the database, the store, scratch space, the builder and any broker. Needs no key."""
    readiness = await _health(request).readiness()
    if not readiness.ready:
        response.status_code = 503
        response.headers.update(RETRY_SOON)
    return readiness


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(request.app.state.metrics.render(), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/status")
async def get_status(request: Request) -> ServiceStatus:
    """Health and its reasons, what each worker is doing, and the last hour's figures."""
    return await _health(request).status()


@router.get("/v1/targets")
def list_targets(service: Service) -> list[Target]:
    """What the workers can build for."""
    return service.jobs.nodes.targets()


@router.get("/v1/gpus")
def list_gpus() -> list[Gpu]:
    """The GPUs that kernels' times can be estimated on, with their published peak rates."""
    return list(GPUS.values())


@router.get("/v1/options")
def describe_options() -> dict[str, Any]:
    """The JSON Schema of a build's options, from which a form can be drawn."""
    return Options.model_json_schema()


@router.get("/v1/ops")
def list_ops() -> list[OpSupport]:
    """How each StableHLO op is converted."""
    return support.op_support()
