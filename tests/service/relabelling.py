"""Classic TensorRT builds only on a GPU, so downloads for Triton are tried on relabelled builds."""

import tempfile
from contextlib import closing
from pathlib import Path

from hlo2trt_service.database import Database
from hlo2trt_service.database.tables import builds, files
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.catalogue import Blobs
from hlo2trt_service.storage.store import FolderStore


def relabel_as_classic(service, build: dict) -> None:
    """Rewrites the stored target. The engine stays RTX's: the service only passes its bytes on."""
    manifest = service.fetch(build, "manifest").text.replace('"tensorrt-rtx"', '"tensorrt"')
    target, data = build["target"] | {"backend": "tensorrt"}, service.api.data
    with (
        closing(Database(f"sqlite:///{data / 'jobs.sqlite'}")) as database,
        tempfile.TemporaryDirectory(dir=data) as scratch,
    ):
        (path := Path(scratch, "manifest.json")).write_text(manifest)
        Blobs(database, FolderStore(data / "blobs")).add((blob := Blob.of(path), path))
        listed = (files.c.build_id == build["id"]) & (files.c.name == path.name)
        with database.write() as connection:
            connection.execute(files.update().where(listed), vars(blob))
            connection.execute(
                builds.update().where(builds.c.id == build["id"]), {"target": target}
            )
