"""Reads a request to build: a bare module, a multipart form, or JSON that names files by digest."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from fastapi import Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from hlo2trt.builds import BuildRequest
from hlo2trt.errors import (
    InvalidModuleError,
    InvalidOptionsError,
    InvalidRequestError,
    UnavailableError,
    from_validation,
)
from hlo2trt_service.api.downloads import BINARY, FILE_SCHEMA
from hlo2trt_service.api.parameters import Parameters
from hlo2trt_service.api.uploads import Form, Spool, Text, pump, scratch_folder
from hlo2trt_service.builder.messages import Kind
from hlo2trt_service.options.texts import read_json, read_labels
from hlo2trt_service.runtime import Runtime
from hlo2trt_service.storage.blob import Blob

EXAMPLE = """\
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.tanh %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
_ONE_OR_MORE = {"anyOf": [FILE_SCHEMA, {"type": "array", "items": FILE_SCHEMA, "minItems": 1}]}
BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "required": ["module"],
                    "additionalProperties": False,
                    "properties": {
                        "module": _ONE_OR_MORE,
                        "weights": _ONE_OR_MORE,
                        "samples": {"type": "array", "items": FILE_SCHEMA},
                        "calibration": {"type": "array", "items": FILE_SCHEMA},
                        "scales": FILE_SCHEMA,
                        "options": {
                            "type": "string",
                            "examples": ['{"dims": {"batch": "1:8:32"}}'],
                        },
                        "labels": {"type": "string", "examples": ['{"team": "vision"}']},
                    },
                }
            },
            BINARY: {"schema": FILE_SCHEMA},
            "text/plain": {"schema": {"type": "string"}, "example": EXAMPLE},
            "application/json": {
                "schema": {"$ref": "#/components/schemas/BuildRequest"},
                "example": {"module": "9f86d081" * 8, "options": {"precision": "fp16"}},
            },
        },
    }
}

_ANY_BODY = {"module": "0" * 64, "options": {"precision": "fp16"}}
"""Stands for a body that is not read yet, and may hold the precision that `activations` needs."""

_NO_NAMES = "", "blob", "upload", "-"
"""What a browser, httpx and curl call content that comes from no file."""

Uploads = list[tuple[Blob, Path]]


async def submit(
    request: Request,
    service: Runtime,
    kind: Kind,
    parameters: Parameters,
    idempotency_key: str | None = None,
    single_engine: bool = False,
) -> str:
    """Stores the uploads and the build, and returns the build's id."""
    refuse_while_draining(service)
    _describe(_ANY_BODY, parameters)  # A slip in the query should not cost an upload.
    content_type = request.headers.get("content-type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    async with scratch_folder(service) as scratch:
        if media_type == "multipart/form-data":
            given, uploads = await _read_form(request, service, content_type, scratch)
        elif media_type == "application/json":
            await pump(request, service.settings, (text := Text()).write)
            given, uploads = read_json(bytes(text), InvalidRequestError, "The request"), []
        else:
            uploads = [await read_file(request, service, scratch)]
            given = {"module": _not_empty(uploads[0][0])}

        def accept() -> str:
            build = _describe(
                given | ({"single_engine": True} if single_engine else {}), parameters
            )
            service.jobs.blobs.add(*uploads)
            return service.jobs.intake.submit(kind, build, idempotency_key)

        return await run_in_threadpool(accept)


def refuse_while_draining(service: Runtime) -> None:
    if service.draining:
        raise UnavailableError("The service is shutting down. Send the request again.")


async def read_file(request: Request, service: Runtime, scratch: Path) -> tuple[Blob, Path]:
    with closing(Spool(scratch / "upload")) as spool:
        await pump(request, service.settings, spool.write)
        return spool.finish(), spool.path


async def _read_form(
    request: Request, service: Runtime, content_type: str, scratch: Path
) -> tuple[dict[str, Any], Uploads]:
    with closing(Form(content_type, scratch, service.settings.max_samples)) as form:
        await pump(request, service.settings, form.write)
        form.finish()
        module, weights, samples, calibration, scales = map(_chosen, form.files.values())
    names = {
        spool.path: _display_name(spool.filename) or "module" for spool in form.files["module"]
    }
    for k, spool in enumerate(form.files["calibration"]):
        names[spool.path] = _display_name(spool.filename) or f"calibration-{k}.npz"
    for field in ("weights", "samples", "scales"):
        told = (spool for spool in form.files[field] if spool.filename not in _NO_NAMES)
        names |= {spool.path: _display_name(spool.filename) for spool in told}
    if not module:
        raise InvalidRequestError("The form needs a file in the field 'module'.")
    options, labels = (bytes(form.texts.get(field, b"")) for field in ("options", "labels"))
    given = {
        "module": _not_empty(module[0][0]),
        "more_modules": [{"name": names[path], "sha256": _not_empty(x)} for x, path in module[1:]],
        "weights": weights[0][0].sha256 if weights else None,
        "more_weights": [blob.sha256 for blob, _ in weights[1:]],
        "samples": [blob.sha256 for blob, _ in samples],
        "calibration": [{"name": names[path], "sha256": x.sha256} for x, path in calibration],
        "scales": scales[0][0].sha256 if scales else None,
        "file_names": {x.sha256: names[at] for x, at in weights + samples + scales if at in names},
        "options": read_json(options, InvalidOptionsError, "The options"),
        "labels": read_json(labels, InvalidRequestError, "The labels"),
        "name": names[module[0][1]],
    }
    return given, module + weights + samples + calibration + scales


def _chosen(spools: Sequence[Spool]) -> Uploads:
    """A browser sends a nameless, empty file for an input that was left blank."""
    finished = [(spool.finish(), spool) for spool in spools]
    return [(blob, spool.path) for blob, spool in finished if blob.bytes or spool.filename]


def _not_empty(module: Blob) -> str:
    if not module.bytes:
        raise InvalidModuleError(
            "The module is empty. Send StableHLO as text, bytecode, a portable artifact or a "
            "jax.export file, as in: curl --data-binary @model.mlir"
        )
    return module.sha256


def _display_name(filename: str) -> str:
    """Browsers and curl write a quotation mark as `%22`."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", filename.replace("%22", '"'))[-255:]


def _describe(given: dict[str, Any], parameters: Parameters) -> BuildRequest:
    options, labels = given.get("options", {}), given.get("labels", {})
    if not (isinstance(options, dict) and isinstance(labels, dict)):
        raise InvalidRequestError("The options and the labels must be JSON objects.")
    changes = {
        "name": parameters.name or given.get("name", "module"),
        "labels": labels | read_labels(parameters.label),
        "options": parameters.override(options),
    }
    try:
        return BuildRequest.model_validate(given | changes)
    except ValidationError as error:
        raise from_validation(InvalidRequestError, error.errors()) from None
