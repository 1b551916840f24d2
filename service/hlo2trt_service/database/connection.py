"""Transactions, and the few places where SQLite and PostgreSQL differ."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from hlo2trt.errors import Error, StorageFullError, UnavailableError
from hlo2trt_service.breaker import Breaker
from hlo2trt_service.database.tables import builds
from hlo2trt_service.database.turns import Turns

MIGRATIONS = Path(__file__).with_name("migrations")
CHORE_SECONDS = 300
"""For a statement of a migration or an eviction, which may go through a whole table."""
COMPLAINT_SECONDS = 30
_MIGRATION_LOCK = int.from_bytes(b"hlo2trt")
_OUTAGES = (
    sql.exc.OperationalError,
    sql.exc.InterfaceError,
    sql.exc.InternalError,  # A read-only standby, or a transaction that the server timed out.
)
_FULL = StorageFullError, "There is no space left for the database."
_DAMAGED = UnavailableError, "The database is damaged; restore it from a backup."
_COMPLAINTS: dict[object, tuple[type[Error], str]] = {  # by SQLite's name, or SQLSTATE
    **dict.fromkeys(["SQLITE_FULL", "53100"], _FULL),
    **dict.fromkeys(["SQLITE_CORRUPT", "SQLITE_CORRUPT_INDEX", "SQLITE_NOTADB"], _DAMAGED),
    **dict.fromkeys(["XX001", "XX002"], _DAMAGED),
}

NOW = sql.cast(sql.extract("epoch", sql.func.now()), sql.Double)
"""The database's clock, which times leases: the hosts of a farm may disagree."""


class Database:
    """Raises `UnavailableError` while it is away, and `StorageFullError`."""

    def __init__(self, url: str | sql.URL, seconds: float = 5, connections: int = 4) -> None:
        url = sql.make_url(url)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._breaker = Breaker("database", seconds)
        self._complaint: str | None = None
        self._complained_at = 0.0
        if self._is_sqlite:
            # Its one writer may be waiting for a disk that is busy with a large upload.
            self._turns = Turns(1, 2 * seconds)
            self._engine = sql.create_engine(url, pool_size=16, max_overflow=-1)
            sql.event.listen(self._engine, "connect", partial(_configure_sqlite, seconds))
        else:
            from hlo2trt_service.database import postgres  # Needs the `farm` extra.

            self._turns = Turns(connections, seconds)
            self._engine = postgres.engine(url, seconds, connections)
            self._allowing = postgres.allowing

    @property
    def complaint(self) -> str | None:
        """That it has lately been full or damaged, which a probe may not run into."""
        is_recent = time.monotonic() - self._complained_at < COMPLAINT_SECONDS
        return self._complaint if is_recent else None

    @contextmanager
    def read(self, *, chore: bool = False) -> Iterator[sql.Connection]:
        with self._connected(queues=not self._is_sqlite, chore=chore) as connection:
            yield connection

    @contextmanager
    def write(
        self, *, durable: bool = False, chore: bool = False, urgent: bool = False
    ) -> Iterator[sql.Connection]:
        """Any write survives `kill -9`, and a `durable` one a power cut."""
        with self._connected(queues=True, chore=chore, urgent=urgent) as connection:
            if self._is_sqlite:
                connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def probe(self) -> float:
        """Its clock. It fails where a lease could not be renewed, as on a read-only standby."""
        with self.write(urgent=True) as connection:
            connection.execute(builds.update().where(sql.false()).values(attempts=0))
            return float(connection.execute(sql.select(NOW)).scalar_one())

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
            cause = getattr(error.__cause__, "orig", error.__cause__) or error
            raise UnavailableError(f"The database cannot be opened: {cause}") from None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connected(
        self, *, queues: bool, chore: bool, urgent: bool = False
    ) -> Iterator[sql.Connection]:
        with ExitStack() as stack:
            with nullcontext() if self._is_sqlite else self._breaker.guard(), self._explained():
                if queues:
                    stack.enter_context(self._turns.turn(urgent))
                stack.enter_context(self._explained())
                connection = stack.enter_context(self._engine.connect())
            if chore and not self._is_sqlite:
                stack.enter_context(self._allowing(connection, CHORE_SECONDS))
            yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sql.exc.DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname", getattr(error.orig, "sqlstate", None))
            if code in _COMPLAINTS:
                kind, self._complaint = _COMPLAINTS[code]
                self._complained_at = time.monotonic()
                raise kind(self._complaint) from error
            if isinstance(error, _OUTAGES):
                raise UnavailableError("The database cannot be reached.") from error
            raise


def _configure_sqlite(seconds: float, connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    for pragma in (f"busy_timeout={round(seconds * 1000)}", "journal_mode=WAL", "foreign_keys=1"):
        connection.execute(f"PRAGMA {pragma}")
