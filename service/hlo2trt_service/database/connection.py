"""Transactions, and the few places where SQLite and PostgreSQL differ."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from hlo2trt.errors import StorageFullError, UnavailableError
from hlo2trt_service.breaker import Breaker

MIGRATIONS = Path(__file__).with_name("migrations")
CHORE_SECONDS = 300
"""For a statement of a migration or an eviction, which may go through a whole table."""
_MIGRATION_LOCK = int.from_bytes(b"hlo2trt")
_OUTAGES = (
    sql.exc.OperationalError,
    sql.exc.InterfaceError,
    sql.exc.InternalError,  # A read-only standby, or a transaction that the server timed out.
    sql.exc.TimeoutError,
)

NOW = sql.cast(sql.extract("epoch", sql.func.now()), sql.Double)
"""The database's clock, which times leases: the hosts of a farm may disagree."""


class Database:
    """Raises `UnavailableError` while it is away, and `StorageFullError`."""

    def __init__(self, url: str | sql.URL, seconds: float = 5, connections: int = 4) -> None:
        url = sql.make_url(url)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._breaker = Breaker("database", seconds)
        if self._is_sqlite:
            # Its one writer may be waiting for a disk that is busy with a large upload.
            self._turn, self._turn_seconds = threading.Lock(), 2 * seconds
            self._engine = sql.create_engine(url, pool_size=16, max_overflow=-1)
            sql.event.listen(self._engine, "connect", partial(_configure_sqlite, seconds))
        else:
            from hlo2trt_service.database import postgres  # Needs the `farm` extra.

            self._engine = postgres.engine(url, seconds, connections)
            self._allowing = postgres.allowing

    @contextmanager
    def read(self, *, chore: bool = False) -> Iterator[sql.Connection]:
        with self._breaker.guard(), _as_outage():
            connection = self._engine.connect()
        is_patient = chore and not self._is_sqlite
        with (
            _as_outage(),
            connection,
            self._allowing(connection, CHORE_SECONDS) if is_patient else nullcontext(),
        ):
            yield connection

    @contextmanager
    def write(self, *, durable: bool = False, chore: bool = False) -> Iterator[sql.Connection]:
        """Any write survives `kill -9`, and a `durable` one a power cut."""
        with self._sole_writer(), self.read(chore=chore) as connection:
            if self._is_sqlite:
                connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def insert(self, table: sql.Table) -> sqlite.Insert | postgresql.Insert:
        """An insert that has `on_conflict_do_update`."""
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    def try_lock(self, connection: sql.Connection, name: bytes) -> bool:
        """Whether this write may do what only one may do at a time. SQLite has but one writer."""
        lock = sql.func.pg_try_advisory_xact_lock(int.from_bytes(name))
        return self._is_sqlite or bool(connection.scalar(sql.select(lock)))

    def migrate(self) -> None:
        """Safe when replicas start together: one migrates while the others wait."""
        config = alembic.config.Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        try:
            with self.write(durable=True, chore=True) as connection:
                if not self._is_sqlite:
                    connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                config.attributes["connection"] = connection
                alembic.command.upgrade(config, "head")
        except alembic.util.CommandError as error:
            raise UnavailableError(
                f"The database is that of a later release; upgrade hlo2trt. ({error})"
            ) from None
        except (UnavailableError, sql.exc.DatabaseError) as error:
            cause = getattr(error.__cause__, "orig", error.__cause__)
            raise UnavailableError(f"The database cannot be opened: {cause}") from None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _sole_writer(self) -> Iterator[None]:
        """SQLite's own wait for its one writer sleeps and polls."""
        if not self._is_sqlite:
            yield
            return
        if not self._turn.acquire(timeout=self._turn_seconds):
            raise self._breaker.refusal()
        try:
            yield
        finally:
            self._turn.release()


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        if getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            detail = "There is no space left for the database. Nothing was kept."
            raise StorageFullError(detail) from error
        raise UnavailableError("The database cannot be reached.") from error


def _configure_sqlite(seconds: float, connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    for pragma in (f"busy_timeout={round(seconds * 1000)}", "journal_mode=WAL", "foreign_keys=1"):
        connection.execute(f"PRAGMA {pragma}")
