import json
import random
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
        ({"manifest.json": '{"format_version": 4}'}, "format version 4.* upgrade hlo2trt"),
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


@pytest.mark.parametrize("folder", ["my model/", "model\\"])
def test_it_may_be_zipped_again_with_its_folder(tmp_path, folder):
    with zipfile.ZipFile(path := tmp_path / "again.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{folder}manifest.json", MANIFEST.model_dump_json().encode("utf-16"))
        archive.writestr(f"{folder}0.bin", b"engine")
        archive.writestr(f"__MACOSX/{folder}._manifest.json", b"\0\5")
    assert Bundle(path).read(MANIFEST.segments[0]) == b"engine"


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_a_damaged_zip_is_refused_or_read_rightly(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "bundle.zip", "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), MANIFEST.model_dump_json(), method)
        archive.writestr(zipfile.ZipInfo("0.bin"), b"engine", method)
    whole, dice, refused = path.read_bytes(), random.Random(method), 0
    for _ in range(400):
        damaged, at = bytearray(whole), dice.randrange(len(whole))
        damaged[at : at + dice.choice([0, 1, 1, 1, 4])] = dice.randbytes(dice.choice([0, 1, 1, 4]))
        path.write_bytes(damaged)
        try:
            bundle = Bundle(path)
            assert (bundle.manifest, bundle.read(MANIFEST.segments[0])) == (MANIFEST, b"engine")
        except InvalidBundleError:
            refused += 1
    assert refused > 200
