"""Connections to PostgreSQL, on which nothing waits without end."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sql


class _Connection(psycopg.Connection[Any]):
    """The server enforces its own timeouts, unless it is frozen; libpq has none for reading."""

    seconds: float

    def wait(self, gen: Any, *arguments: Any, **named: Any) -> Any:
        return super().wait(self._with_deadline(gen), *arguments, **named)

    def _with_deadline(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + self.seconds + 1  # The server's own refusal comes first.
        try:
            wanted = next(exchange)
            while (ready := (yield wanted)) or time.monotonic() < deadline:
                wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value
        self.pgconn.finish()
        raise psycopg.OperationalError("the server does not answer")


def engine(url: sql.URL, seconds: float, connections: int) -> sql.Engine:
    def connect(_: object, __: object, arguments: list[Any], named: dict[str, Any]) -> _Connection:
        connection = _Connection.connect(*arguments, **named)
        connection.seconds = seconds
        # Not as start-up options, which would replace the URL's own, and which poolers refuse.
        connection.execute(_timeouts("SESSION", seconds))
        connection.commit()
        return connection

    made = sql.create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_size=connections,
        max_overflow=0,
        pool_pre_ping=True,
        connect_args={"connect_timeout": math.ceil(seconds)},
    )
    sql.event.listen(made, "do_connect", connect)
    return made


@contextmanager
def allowing(connection: sql.Connection, seconds: float) -> Iterator[None]:
    """Other timeouts, for one transaction."""
    raw = connection.connection.dbapi_connection
    assert isinstance(raw, _Connection)
    connection.exec_driver_sql(_timeouts("LOCAL", seconds))
    usual, raw.seconds = raw.seconds, seconds
    try:
        yield
    finally:
        raw.seconds = usual


def _timeouts(scope: str, seconds: float) -> str:
    """The last frees the locks of a process that froze inside a transaction."""
    shares = {"statement": 1, "lock": 0.9, "idle_in_transaction_session": 0.8}
    return "; ".join(
        f"SET {scope} {name}_timeout = {round(seconds * share * 1000)}"
        for name, share in shares.items()
    )
