"""The SQL database, SQLite or PostgreSQL: its tables, its migrations and its transactions."""

from hlo2trt_service.database.connection import NOW, Database

__all__ = ["NOW", "Database"]
