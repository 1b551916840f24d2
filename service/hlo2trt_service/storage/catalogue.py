"""The catalogue of blobs, which verifies what is read and decides when a blob may be deleted.

A blob stays while a build lists it, and for a grace period after it was last touched. Whoever is
about to use one touches it first, so there is no moment at which it can vanish from under them.
A row is no proof that its blob is stored: it is written first, and outlasts a damaged blob.
"""

import hashlib
import logging
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sql

from hlo2trt.errors import EvictedError, UnavailableError
from hlo2trt_service import logs
from hlo2trt_service.database import NOW, Counters, Database
from hlo2trt_service.database.tables import blobs, builds, files, installation
from hlo2trt_service.failures import CANNOT_WRITE
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.pieces import (
    PIECE_BYTES,
    UntilBadSector,
    VerifyingReader,
    digest,
    pieces,
)
from hlo2trt_service.storage.store import Reader, Store

UNLISTED = ~sql.exists().where(files.c.sha256 == blobs.c.sha256)

_ROW = blobs.c.sha256 == sql.bindparam("digest")
_TOUCH = blobs.update().where(_ROW).values(touched_at=sql.bindparam("now")).returning(blobs.c.bytes)

logger = logging.getLogger(__name__)


class LostError(EvictedError):
    """A blob is missing, or was damaged and has been dropped."""

    def __init__(self, how: str = "is damaged or no longer stored") -> None:
        super().__init__(f"A file of the build {how}. Submit the build again, or retry it.")


class Blobs:
    def __init__(self, database: Database, store: Store) -> None:
        self._database = database
        self.store = store
        self.refusal: str | None = None
        """Set while the store is not the one that the catalogue describes."""
        insert = database.insert(blobs)
        self._upsert = insert.on_conflict_do_update(
            index_elements=[blobs.c.sha256],
            set_={name: insert.excluded[name] for name in ("touched_at", "pieces")},
        )

    def require_own_store(self) -> None:
        if self.refusal:
            raise UnavailableError(self.refusal)

    def add(self, *found: tuple[Blob, Path]) -> None:
        """Moves files into the store, for good. Rows come first, so that no file lacks one."""
        self.require_own_store()
        paths = dict(sorted(found, key=lambda each: each[0].sha256))
        rows = [
            {**vars(blob), "pieces": _digests(blob, path), "touched_at": time.time()}
            for blob, path in paths.items()
        ]
        if rows:
            with self._database.write() as connection:
                connection.execute(self._upsert, rows)
        for blob, path in paths.items():
            self.store.put(blob.sha256, path)

    def touch(self, *digests: str, verified_bytes: int = PIECE_BYTES) -> dict[str, Blob]:
        """Those of the blobs that are stored whole; each is safe for another grace period."""
        sizes = self._prolong(*digests)
        listed = [Blob(sha256, size) for sha256, size in sizes.items() if size is not None]
        return {blob.sha256: blob for blob in listed if self.seems_whole(blob, verified_bytes)}

    def prolong(self, *digests: str) -> None:
        """For a download, which goes ahead even if the disk is too full to record it."""
        with suppress(*CANNOT_WRITE):
            self._prolong(*digests)

    def seems_whole(self, blob: Blob, verified_bytes: int = PIECE_BYTES) -> bool:
        """A larger one is only measured, or a cache hit would be as slow as a download."""
        self.require_own_store()
        if blob.bytes > verified_bytes:
            if (size := self.store.size(blob.sha256)) in (None, blob.bytes):
                return size is not None
        elif (found := self._digest_in_store(blob.sha256)) in (None, blob.sha256):
            return found is not None
        self._suspect(blob.sha256)
        return False

    def open(self, sha256: str) -> Reader:
        """It and its reads raise `LostError`."""
        with self._database.read() as connection:
            row = connection.execute(sql.select(blobs).where(_ROW), {"digest": sha256}).first()
        if not row:
            raise LostError
        is_one_piece = row.bytes <= PIECE_BYTES
        digests = bytes.fromhex(sha256) if is_one_piece else row.pieces or self._learn(sha256)
        return VerifyingReader(self._open(sha256), digests, partial(self._suspect, sha256))

    def fetch(self, sha256: str, scratch: Path) -> Path:
        """A verified local file to read, but not change. Raises `LostError`."""
        try:
            path = self.store.fetch(sha256, scratch)
        except FileNotFoundError:
            raise LostError from None
        with UntilBadSector():
            if Blob.of(path).sha256 == sha256:
                return path
        raise self._suspect(sha256)

    def total_bytes(self) -> int:
        with self._database.read() as connection:
            return int(connection.scalar(sql.select(sql.func.sum(blobs.c.bytes))) or 0)

    def seconds_since_damage(self) -> float:
        with self._database.read() as connection:
            seconds = connection.scalar(sql.select(NOW - installation.c.damaged_at))
        return float("inf") if seconds is None else float(seconds)

    def collect(self, untouched_since: float) -> None:
        """Deletes the blobs that nothing needs."""
        self.require_own_store()
        unneeded = (blobs.c.touched_at < untouched_since) & UNLISTED
        with self._database.read(chore=True) as connection:
            digests = connection.scalars(sql.select(blobs.c.sha256).where(unneeded)).all()
        for sha256 in digests:
            # The row stays locked until the file has gone, so a new upload of it waits its turn.
            with self._database.write() as connection:
                row = blobs.delete().where(blobs.c.sha256 == sha256, unneeded)
                if connection.execute(row).rowcount:
                    self.store.delete(sha256)

    def _prolong(self, *digests: str) -> dict[str, int | None]:
        with self._database.write() as connection:
            return {
                sha256: connection.scalar(_TOUCH, {"digest": sha256, "now": time.time()})
                for sha256 in sorted(set(digests))
            }

    def _open(self, sha256: str) -> Reader:
        try:
            return self.store.open(sha256)
        except FileNotFoundError:
            raise LostError from None

    def _digest_in_store(self, sha256: str, each: list[bytes] | None = None) -> str | None:
        """Of the bytes that the store has now. `each` gets the digests of their pieces."""
        whole = hashlib.sha256()
        try:
            with UntilBadSector(), closing(self.store.open(sha256)) as reader:
                for piece in pieces(reader):
                    whole.update(piece)
                    if each is not None:
                        each.append(digest(piece))
                return whole.hexdigest()
        except FileNotFoundError:
            return None
        self.store.probe("probe")  # If the whole disk is failing, the blob is not to blame.
        return "unreadable"

    def _learn(self, sha256: str) -> bytes:
        """Earlier releases kept no digests of pieces."""
        each: list[bytes] = []
        if self._digest_in_store(sha256, each) != sha256:
            raise self._suspect(sha256)
        with suppress(*CANNOT_WRITE), self._database.write() as connection:
            learnt = {"digest": sha256, "pieces": b"".join(each)}
            connection.execute(blobs.update().where(_ROW), learnt)
        return b"".join(each)

    def _suspect(self, sha256: str) -> Exception:
        """Drops the blob if a second reading is wrong too: an upload may have just healed it."""
        if (found := self._digest_in_store(sha256)) == sha256:
            return UnavailableError("The store gave wrong bytes, and then the right ones.")
        if found is None:
            return LostError()
        logger.warning("dropping a damaged file", extra=logs.fields(sha256=sha256))
        self.store.delete(sha256)
        listing = sql.select(files.c.build_id).where(files.c.sha256 == sha256)
        with suppress(*CANNOT_WRITE), self._database.write() as connection:
            # An earlier release may have sealed a bundle from the damaged bytes.
            connection.execute(builds.update().where(builds.c.id.in_(listing)), {"seal": None})
            connection.execute(installation.update().values(damaged_at=NOW))
            Counters(self._database).add(connection, Counter(["damaged_files"]))
        return LostError("was damaged in the store, and has been dropped")


def _digests(blob: Blob, path: Path) -> bytes | None:
    if blob.bytes <= PIECE_BYTES:
        return None
    with path.open("rb") as file:
        return b"".join(map(digest, pieces(file)))
