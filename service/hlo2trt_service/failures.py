"""What a caller is told when the service's own machinery fails."""

import sqlite3

import sqlalchemy.exc

from hlo2trt.errors import Error, StorageFullError, UnavailableError
from hlo2trt_service.builder.messages import as_error


def explain(exception: BaseException) -> Error:
    if not isinstance(exception, sqlalchemy.exc.OperationalError | sqlalchemy.exc.TimeoutError):
        return as_error(exception)
    if getattr(exception.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return StorageFullError("There is no space left for the database. Nothing was kept.")
    return UnavailableError("The database cannot be reached.")
