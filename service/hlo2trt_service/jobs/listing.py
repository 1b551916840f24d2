"""Which builds a list shows, and the queries that find and count them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql

from hlo2trt.builds import Status
from hlo2trt_service.database.tables import builds, labels

_DRY_RUNS = sql.select(builds.alias("dry").c.number).where(sql.text("dry.kind != 'build'"))
"""Spelt as in their index, which no database uses otherwise."""


@dataclass(frozen=True)
class Listing:
    """A page's cursor is the number of the last build before it, so new builds shift no page."""

    statuses: Sequence[Status] = ()
    with_labels: Mapping[str, str] = field(default_factory=dict)
    search: str = ""
    evicted: bool | None = None
    ids: Sequence[str] = ()

    def rows(self, cursor: int | None, limit: int) -> sql.Select[Any]:
        query, number = self._matching()
        query = query.where(builds.c.kind == "build")
        query = query if cursor is None else query.where(number < cursor)
        return query.order_by(number.desc()).limit(limit)

    def previous_cursor(self, connection: sql.Connection, cursor: int, limit: int) -> int | None:
        """None if the page before is the first."""
        query, number = self._matching()
        newer = query.with_only_columns(number).where(builds.c.kind == "build", number >= cursor)
        return connection.scalar(newer.order_by(number).offset(limit).limit(1))

    def count(self, connection: sql.Connection, cursor: int | None) -> tuple[int, int]:
        """How many builds come before the page, and how many there are in all."""
        query, number = self._matching()
        before = sql.literal(0) if cursor is None else sql.func.count().filter(number >= cursor)
        counts = query.with_only_columns(before, sql.func.count()).select_from(builds)
        # Asking each row for its kind would read the whole table, where an index will do.
        offset, total = connection.execute(counts.where(number.not_in(_DRY_RUNS))).one()
        return offset, total

    def _matching(self) -> tuple[sql.Select[Any], sql.ColumnElement[int]]:
        """Dry runs too. With it comes the column that is quickest to order it by."""
        query = sql.select(builds)
        number: sql.ColumnElement[int] = builds.c.number
        for key, value in self.with_labels.items():
            label = labels.alias()
            query = query.join(label, label.c.number == builds.c.number)
            query = query.where(label.c.key == key, label.c.value == value)
            number = label.c.number  # Its index is then in order, however common the label.
        if self.statuses:
            query = query.where(builds.c.status.in_(self.statuses))
        if self.ids:
            query = query.where(builds.c.id.in_(self.ids))
        if self.evicted is not None:
            query = query.where(builds.c.evicted == self.evicted)
        for word in self.search.casefold().split():
            query = query.where(builds.c.search.contains(word, autoescape=True))
        return query, number
