"""A file by which the processes of a farm know that they share one store."""

import sqlalchemy as sql

from hlo2trt_service.database import Database
from hlo2trt_service.database.tables import installation
from hlo2trt_service.storage.catalogue import Blobs


class Mark:
    """The first replica to start decides which store is the farm's. A copy keeps the mark."""

    def __init__(self, database: Database, blobs: Blobs, url: str, is_replica: bool) -> None:
        self._blobs = blobs
        with database.write() as connection:
            if is_replica:
                first = installation.update().where(installation.c.storage_url.is_(None))
                connection.execute(first, {"storage_url": url})
            known = connection.execute(sql.select(installation)).one()
        self._name = f"installation-{known.id}"
        self._is_keeper = is_replica and known.storage_url == url
        self._refusal = f"The store lacks the farm's mark, {self._name}; see HLO2TRT_STORAGE_URL."
        blobs.refusal = None if self._is_keeper else self._refusal

    def probe(self) -> None:
        blobs = self._blobs
        is_ours = self._is_keeper or blobs.store.size(self._name) is not None
        blobs.refusal = None if is_ours else self._refusal
        blobs.require_own_store()
        blobs.store.probe(self._name)
