import hashlib
import io
import random
import zipfile
from contextlib import closing

import pytest

from hlo2trt_service.storage import archive
from hlo2trt_service.storage.blob import Blob


@pytest.fixture
def store(open_jobs):
    return open_jobs().blobs.store


def put(store, folder, content):
    (path := folder / "file").write_bytes(content)
    store.put((blob := Blob.of(path)).sha256, path)
    assert not path.exists()
    return blob


@pytest.mark.parametrize("size", [0, 1000, 17 * 2**20])
def test_a_blob_is_stored_read_and_deleted(store, tmp_path, size):
    content = random.Random(size).randbytes(size)
    blob = put(store, tmp_path, content)
    assert put(store, tmp_path, content) == blob
    assert store.size(blob.sha256) == size
    assert store.fetch(blob.sha256, tmp_path).read_bytes() == content
    with closing(store.open(blob.sha256)) as reader:
        reader.seek(990)
        assert reader.read(20) == content[990:1010]

    store.delete(blob.sha256)
    store.delete(blob.sha256)
    assert store.size(blob.sha256) is None
    with pytest.raises(FileNotFoundError):
        store.fetch(blob.sha256, tmp_path)


@pytest.mark.parametrize("zip64_from", [archive.ZIP64_FROM, 100], ids=["zip", "zip64"])
def test_any_span_of_a_bundle_is_read_from_its_members(store, tmp_path, monkeypatch, zip64_from):
    monkeypatch.setattr(archive, "ZIP64_FROM", zip64_from)
    contents = {"manifest.json": b"{}", "a": b"x" * 300, "empty": b"", "again": b"x" * 300}
    members = {name: put(store, tmp_path, content) for name, content in contents.items()}
    seal = archive.seal(members, store.open)
    parts = archive.zip_parts(members, seal.crcs)

    whole = b"".join(archive.read(parts, store.open))
    assert (len(whole), hashlib.sha256(whole).hexdigest()) == (archive.length(parts), seal.sha256)
    with zipfile.ZipFile(io.BytesIO(whole)) as bundle:
        assert {name: bundle.read(name) for name in bundle.namelist()} == contents
    for start in range(0, len(whole), 131):
        span = range(start, min(start + 200, len(whole)))
        assert b"".join(archive.read(parts, store.open, span)) == whole[start : span.stop]
