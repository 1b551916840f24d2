import json
import shutil
import zipfile

import pytest

from hlo2trt.bundle import Bundle
from hlo2trt.errors import InvalidBundleError
from tests.client.manifests import manifest, segment, tensor, write_bundle

X, Y = tensor("x", 2), tensor("y", 2)
MANIFEST = manifest([X], [Y], [segment([X], [Y], content=b"engine")])


@pytest.fixture(params=["zip", "folder"])
def make(request, tmp_path):
    def make(files):
        path = tmp_path / "bundle.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        if request.param == "zip":
            return path
        shutil.unpack_archive(path, tmp_path / "bundle")
        return tmp_path / "bundle"

    return make


def test_it_reads_the_manifest_and_segments(make):
    bundle = Bundle(make({"manifest.json": MANIFEST.model_dump_json(), "0.bin": b"engine"}))
    assert bundle.manifest == MANIFEST
    assert bundle.read(bundle.manifest.segments[0]) == b"engine"


@pytest.mark.parametrize("content", [b"engin", b"enginE", b"engine!"])
def test_a_changed_segment_is_found(make, content):
    bundle = Bundle(make({"manifest.json": MANIFEST.model_dump_json(), "0.bin": content}))
    with pytest.raises(InvalidBundleError, match=r"0\.bin does not match its checksum"):
        bundle.verify()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"other": ""}, "has no manifest.json"),
        ({"manifest.json": "{"}, "is not JSON"),
        ({"manifest.json": "[]"}, "has no format_version"),
        ({"manifest.json": '{"format_version": 2}'}, "format version 2.* upgrade hlo2trt"),
        ({"manifest.json": '{"format_version": 1}'}, "wrong at inputs"),
        ({"manifest.json": MANIFEST.model_dump_json()}, "has no 0.bin"),
        ({"manifest.json": MANIFEST.model_dump_json().replace("0.bin", "../x")}, "outside it"),
    ],
)
def test_what_is_wrong_is_named(make, files, message):
    with pytest.raises(InvalidBundleError, match=message):
        Bundle(make(files)).verify()


def test_fields_added_by_a_later_release_are_ignored(make):
    fields = MANIFEST.model_dump() | {"novelty": 1}
    assert Bundle(make({"manifest.json": json.dumps(fields)})).manifest == MANIFEST


def test_a_missing_or_truncated_file_is_reported(tmp_path):
    path = tmp_path / "bundle.zip"
    with pytest.raises(InvalidBundleError, match="no such file"):
        Bundle(path)
    path.write_bytes(write_bundle(path, MANIFEST, {"0.bin": b"engine"}).read_bytes()[:-30])
    with pytest.raises(InvalidBundleError, match="damaged"):
        Bundle(path)
