"""The catalogue of blobs, which decides when one may be deleted.

A blob stays while a build lists it, and for a grace period after it was last touched. Whoever is
about to use one touches it first, so there is no moment at which it can vanish from under them.
"""

import time
from pathlib import Path

import sqlalchemy as sql

from hlo2trt_service.database import Database
from hlo2trt_service.database.tables import blobs, files
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.store import Store

UNLISTED = ~sql.exists().where(files.c.sha256 == blobs.c.sha256)

_TOUCH = (
    blobs.update()
    .where(blobs.c.sha256 == sql.bindparam("digest"))
    .values(touched_at=sql.bindparam("now"))
    .returning(blobs.c.bytes)
)


class Blobs:
    def __init__(self, database: Database, store: Store) -> None:
        self._database = database
        self.store = store
        insert = database.insert(blobs)
        self._upsert = insert.on_conflict_do_update(
            index_elements=[blobs.c.sha256], set_={"touched_at": insert.excluded.touched_at}
        )

    def add(self, *found: tuple[Blob, Path]) -> None:
        """Moves files into the store. Rows come first, so that no stored file lacks one."""
        rows = [
            {"sha256": sha256, "bytes": size, "touched_at": time.time()}
            for sha256, size in sorted({(blob.sha256, blob.bytes) for blob, _ in found})
        ]
        if rows:
            with self._database.write() as connection:
                connection.execute(self._upsert, rows)
        for blob, path in found:
            self.store.put(blob.sha256, path)

    def touch(self, *digests: str) -> dict[str, Blob]:
        """Those of the blobs that are stored whole; each is safe for another grace period."""
        with self._database.write() as connection:
            sizes = {
                digest: connection.scalar(_TOUCH, {"digest": digest, "now": time.time()})
                for digest in sorted(set(digests))
            }
        return {
            digest: Blob(digest, size)
            for digest, size in sizes.items()
            if size is not None and self.store.size(digest) == size
        }

    def total_bytes(self) -> int:
        with self._database.read() as connection:
            return int(connection.scalar(sql.select(sql.func.sum(blobs.c.bytes))) or 0)

    def collect(self, untouched_since: float) -> None:
        """Deletes the blobs that nothing needs."""
        unneeded = (blobs.c.touched_at < untouched_since) & UNLISTED
        with self._database.read() as connection:
            digests = connection.scalars(sql.select(blobs.c.sha256).where(unneeded)).all()
        for digest in digests:
            # The row stays locked until the file has gone, so a new upload of it waits its turn.
            with self._database.write() as connection:
                row = blobs.delete().where(blobs.c.sha256 == digest, unneeded)
                if connection.execute(row).rowcount:
                    self.store.delete(digest)
