"""Counts kept in the database, so that they survive restarts and every replica tells the same.

A count is only ever inserted, so no build waits for a row that a frozen process has locked.
"""

from collections import Counter

import sqlalchemy as sql

from hlo2trt_service.database.connection import Database
from hlo2trt_service.database.tables import counters, increments

_EVERY = sql.union_all(
    sql.select(counters.c.name, counters.c.value), sql.select(increments.c.name, increments.c.value)
).subquery()
_TOTALS = sql.select(_EVERY.c.name, sql.func.sum(_EVERY.c.value)).group_by(_EVERY.c.name)


class Counters:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, connection: sql.Connection, counts: Counter[str]) -> None:
        if rows := [{"name": name, "value": value} for name, value in counts.items() if value]:
            connection.execute(increments.insert(), rows)

    def read(self) -> dict[str, float]:
        with self._database.read() as connection:
            return dict(connection.execute(_TOTALS).all())

    def fold(self) -> None:
        """Moves the increments into one row for each name."""
        insert = self._database.insert(counters)
        add = insert.on_conflict_do_update(
            index_elements=["name"], set_={"value": counters.c.value + insert.excluded.value}
        )
        take = increments.delete().returning(increments.c.name, increments.c.value)
        with self._database.write() as connection:
            if self._database.try_lock(connection, b"fold"):
                sums: Counter[str] = Counter()
                for name, value in connection.execute(take):
                    sums[name] += value
                if sums:
                    connection.execute(add, [{"name": k, "value": v} for k, v in sums.items()])
