"""The SQL database, SQLite or PostgreSQL: its tables, its migrations and its transactions."""

from hlo2trt_service.database.connection import NOW, Database
from hlo2trt_service.database.counters import Counters

__all__ = ["NOW", "Counters", "Database"]
