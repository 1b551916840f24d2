"""Transactions, and the few places where SQLite and PostgreSQL differ."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from hlo2trt.errors import UnavailableError

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"hlo2trt")

NOW = sql.cast(sql.extract("epoch", sql.func.now()), sql.Double)
"""The database's clock, which times leases: the hosts of a farm may disagree."""


class Database:
    def __init__(self, url: str | sql.URL) -> None:
        url = sql.make_url(url)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._turn: AbstractContextManager[object]
        if self._is_sqlite:
            self._engine = sql.create_engine(url, pool_size=16, max_overflow=-1)
            sql.event.listen(self._engine, "connect", _configure_sqlite)
            self._turn = threading.Lock()  # SQLite's own wait for its one writer sleeps and polls.
        else:
            self._engine = sql.create_engine(
                url.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                connect_args={"connect_timeout": 5},
            )
            self._turn = nullcontext()

    def read(self) -> sql.Connection:
        return self._engine.connect()

    @contextmanager
    def write(self) -> Iterator[sql.Connection]:
        with self._turn, self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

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
        with self.write() as connection:
            if not self._is_sqlite:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            try:
                alembic.command.upgrade(config, "head")
            except alembic.util.CommandError as error:
                raise UnavailableError(
                    f"The database is that of a later release; upgrade hlo2trt. ({error})"
                ) from None

    def close(self) -> None:
        self._engine.dispose()


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    for pragma in (
        "busy_timeout=30000",
        "journal_mode=WAL",
        "synchronous=NORMAL",
        "foreign_keys=1",
    ):
        connection.execute(f"PRAGMA {pragma}")
