"""The errors that hlo2trt raises, and the problem details that carry them over HTTP."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel

__all__ = [
    "BlobMissingError",
    "BuildCancelledError",
    "BuildLimitError",
    "BuilderCrashedError",
    "BuilderError",
    "Cause",
    "CheckFailedError",
    "ChecksumError",
    "ConflictError",
    "Error",
    "EvictedError",
    "ForbiddenError",
    "IdempotencyError",
    "InvalidBoundsError",
    "InvalidBundleError",
    "InvalidInputError",
    "InvalidModuleError",
    "InvalidOptionsError",
    "InvalidRequestError",
    "InvalidWeightsError",
    "LimitExceededError",
    "NotFoundError",
    "PreconditionError",
    "Problem",
    "QueueFullError",
    "RangeError",
    "RuntimeUnavailableError",
    "StorageFullError",
    "TargetUnavailableError",
    "UnauthorizedError",
    "UnavailableError",
    "UnsupportedError",
    "WorkerLostError",
]


class Cause(BaseModel):
    """One reason for a problem, at its place in the module where it has one."""

    message: str
    op: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    source: str | None = None
    """That line, where the service built from a text module."""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        return f"{place}: {self.message}" if place else self.message


class Problem(BaseModel):
    """RFC 9457 problem details. `op`, `line` and `column` repeat those of the first cause."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    op: str | None = None
    line: int | None = None
    column: int | None = None
    causes: list[Cause] = []


class Error(Exception):
    """The base of every hlo2trt error. `code` is stable; the wording is not."""

    code: ClassVar[str] = "internal_error"
    status: ClassVar[int] = 500
    title: ClassVar[str] = "Internal error"

    build_id: str | None = None
    """Set by the client when a build failed, to fetch its log and checks."""
    retry_after: float = 0
    """The seconds that the service asked the client to wait."""

    def __init__(self, detail: str, *causes: Cause) -> None:
        super().__init__(detail, *causes)
        self.detail = detail
        self.causes = causes

    @classmethod
    def because(cls, *causes: Cause, advice: str = "") -> "Error":
        """An error whose text is its first causes, one to a line, followed by `advice`."""
        lines = [str(cause) for cause in causes[:10]]
        if len(causes) > len(lines):
            lines.append(f"... and {len(causes) - len(lines)} more.")
        return cls("\n".join([*lines, advice]).strip(), *causes[:100])

    def about(self, subject: str) -> "Error":
        """The same error, led by which entry or file it is about."""
        if not self.causes or not self.detail.startswith(str(first := self.causes[0])):
            return type(self)(f"{subject}: {self.detail}", *self.causes)
        led = first.model_copy(update={"message": f"{subject}: {first.message}"})
        return type(self)(self.detail.replace(str(first), str(led), 1), led, *self.causes[1:])

    def __str__(self) -> str:
        return self.detail

    @property
    def problem(self) -> Problem:
        first = self.causes[0] if self.causes else Cause(message="")
        return Problem(
            type=f"/docs#{self.code}",  # `about:blank` would allow no title but the status's own.
            title=self.title,
            status=self.status,
            code=self.code,
            detail=self.detail,
            op=first.op,
            line=first.line,
            column=first.column,
            causes=list(self.causes),
        )


class InvalidModuleError(Error):
    code, status, title = "invalid_module", 422, "The upload is not a valid StableHLO module"


class InvalidOptionsError(Error):
    code, status, title = "invalid_options", 422, "The options are not valid"


class InvalidBoundsError(Error):
    code, status, title = "invalid_bounds", 422, "Bounds are missing or contradictory"


class InvalidWeightsError(Error):
    code, status, title = "invalid_weights", 422, "The weights do not fit the module"


class InvalidInputError(Error):
    code, status, title = "invalid_input", 422, "The arrays do not fit the model's signature"


class InvalidBundleError(Error):
    code, status, title = "invalid_bundle", 422, "The bundle cannot be read"


class UnsupportedError(Error):
    code, status, title = "unsupported", 422, "The module holds ops that cannot be converted"


class LimitExceededError(Error):
    code, status, title = "limit_exceeded", 413, "The input is past a limit"


class TargetUnavailableError(Error):
    code, status, title = "target_unavailable", 422, "That target cannot be built for"


class BuilderError(Error):
    code, status, title = "builder_failed", 422, "TensorRT could not build the network"


class CheckFailedError(Error):
    code, status, title = "check_failed", 422, "A sample's outputs differ from those expected"


class RuntimeUnavailableError(Error):
    code, status, title = "runtime_unavailable", 503, "This machine cannot run the bundle"


class InvalidRequestError(Error):
    code, status, title = "invalid_request", 422, "The request is not valid"


class UnauthorizedError(Error):
    code, status, title = "unauthorized", 401, "An API key is needed"


class ForbiddenError(Error):
    code, status, title = "forbidden", 403, "The request comes from another site"


class NotFoundError(Error):
    code, status, title = "not_found", 404, "There is no such resource"


class ConflictError(Error):
    code, status, title = "conflict", 409, "The build's state does not allow that"


class BuildCancelledError(Error):
    code, status, title = "cancelled", 409, "The build was cancelled"


class EvictedError(Error):
    code, status, title = "evicted", 410, "The build's files are no longer stored"


class BlobMissingError(Error):
    code, status, title = "blob_missing", 422, "No file with that digest is stored"


class ChecksumError(Error):
    code, status, title = "checksum_mismatch", 422, "The bytes do not match their digest"


class IdempotencyError(Error):
    code, status, title = "idempotency_mismatch", 422, "The key belongs to a different request"


class BuildLimitError(Error):
    code, status, title = "build_limit_exceeded", 422, "The build ran out of time or memory"


class BuilderCrashedError(Error):
    code, status, title = "builder_crashed", 422, "The builder crashed on this module"


class WorkerLostError(Error):
    code, status, title = "worker_lost", 500, "The build was interrupted too often"


class PreconditionError(Error):
    code, status, title = "precondition_failed", 412, "The file does not match If-Match"


class RangeError(Error):
    code, status, title = "range_not_satisfiable", 416, "The range lies outside the file"


class QueueFullError(Error):
    code, status, title = "queue_full", 429, "The queue is full"


class UnavailableError(Error):
    code, status, title = "unavailable", 503, "The service cannot take the request now"


class StorageFullError(Error):
    code, status, title = "storage_full", 507, "The service's disk is full"


def from_problem(problem: Problem) -> Error:
    """The error that a problem stands for; a plain `Error` for a code from a newer service."""
    kinds = {kind.code: kind for kind in Error.__subclasses__()}
    return kinds.get(problem.code, Error)(problem.detail, *problem.causes)


_SHAPES = "list_type", "dict_type"


def from_validation(kind: type[Error], complaints: Iterable[Mapping[str, Any]]) -> Error:
    """An error of that kind, with each of Pydantic's complaints as `where: what`."""
    causes, complaints = [], [*complaints]
    # Of a field that is a list or a mapping, only what is wrong with the one that was given.
    telling = [x for x in complaints if not ("[" in str(x["loc"][-1:]) and x["type"] in _SHAPES)]
    for complaint in telling or complaints:
        what = "unknown name" if complaint["type"] == "extra_forbidden" else complaint["msg"]
        if complaint["type"] == "string_pattern_mismatch":
            what = (
                f"{complaint['input'][:80]!r} does not have the form {complaint['ctx']['pattern']}"
            )
        where = ".".join(
            str(part) for part in complaint["loc"] if not str(part).startswith(("list[", "dict["))
        )
        causes.append(Cause(message=f"{where}: {what}" if where else what))
    return kind.because(*causes)
