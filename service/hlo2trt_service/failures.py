"""What a caller is told when the service's own machinery fails."""

from hlo2trt.errors import Error, StorageFullError, UnavailableError
from hlo2trt_service.builder.messages import as_error

CANNOT_WRITE = UnavailableError, StorageFullError
"""What a write raises when only waiting can help."""


def explain(exception: BaseException) -> Error:
    error = as_error(exception)
    if isinstance(exception, OSError) and not isinstance(error, StorageFullError):
        return UnavailableError(f"The data folder cannot be used: {exception.strerror}.")
    return error
