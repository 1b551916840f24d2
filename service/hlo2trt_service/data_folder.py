"""The folder that one process keeps its files in."""

import fcntl
import os
import shutil
import socket
import tempfile
import uuid
from pathlib import Path

from hlo2trt.errors import StorageFullError, UnavailableError

RESERVE_BYTES = 4 * 2**20
ROOM_BYTES = 64 * 2**20


class DataFolder:
    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.path = path.resolve()
        self._lock = (self.path / "node").open("a+")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UnavailableError(
                f"Another hlo2trt process is using {path}. Give each its own --data-dir."
            ) from None
        # The name outlasts the process, so that its successor can take back its builds at once.
        if not self._lock.tell():
            print(f"{socket.gethostname()}-{uuid.uuid4().hex[:6]}", file=self._lock, flush=True)
        self.node_id = (self.path / "node").read_text().strip()

        self._scratch = self.path / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """On the same disk as the blobs, so that storing a file only renames it."""
        return tempfile.TemporaryDirectory(dir=self._restored(), ignore_cleanup_errors=True)

    def probe(self) -> None:
        """Raises unless scratch files can be written."""
        with tempfile.TemporaryFile(dir=self._restored(), buffering=0) as file:
            file.write(b"probe")

    def require_room(self) -> None:
        """With less, builds would fail that could have waited, or gone to another worker."""
        disk = shutil.disk_usage(self._restored())
        if disk.free < min(ROOM_BYTES, max(disk.total / 4, 1.5 * RESERVE_BYTES)):
            raise StorageFullError("The disk has no room to build.")

    def tend_reserve(self) -> None:
        """Gives up some space when the disk fills, so that builds can still fail and be evicted."""
        reserve, free = self.path / "reserve", shutil.disk_usage(self.path).free
        if free < RESERVE_BYTES / 4:
            reserve.unlink(missing_ok=True)
        elif free > RESERVE_BYTES * 2 and not reserve.exists():
            with reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def close(self) -> None:
        self._lock.close()

    def _restored(self) -> Path:
        """The scratch folder, which someone tidying up may have removed."""
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._scratch.mkdir(exist_ok=True)
        return self._scratch
