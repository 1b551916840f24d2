"""Stored files that rot, and disks that fill or lose their folders."""

import hashlib
import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
import safetensors.numpy

import hlo2trt
from hlo2trt.errors import UnavailableError
from hlo2trt_service.database import Database, tables
from hlo2trt_service.storage.blob import Blob
from hlo2trt_service.storage.catalogue import LostError
from hlo2trt_service.storage.pieces import PIECE_BYTES
from hlo2trt_service.storage.store import FolderStore
from tests.service.harness import Deployment, engine_of, until
from tests.service.modules import heavy, lengthy, tiny

slow = pytest.mark.slow

SCALED = """\
func.func @main(%w: tensor<1200000xf32> loc("w"), %x: tensor<f32> loc("x")) -> tensor<1200000xf32> {
  %wide = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<1200000xf32>
  %y = stablehlo.multiply %w, %wide : tensor<1200000xf32>
  return %y : tensor<1200000xf32>
}
"""


def zeros(content):
    return bytes(len(content))


def last_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


def cut_short(content):
    return content[:-1]


@pytest.fixture(scope="module")
def rotting(setup, tmp_path_factory):
    """Not the shared service, since damage leaves one degraded for a while."""
    with Deployment(tmp_path_factory.mktemp("rotting"), **setup()) as deployment:
        yield deployment


def assert_downloads(service, build, what="engine"):
    reply = service.fetch(build, what).raise_for_status()
    assert reply.headers["ETag"] == f'"{hashlib.sha256(reply.content).hexdigest()}"'


def damaged_files(service):
    return service.http.get("/v1/status").json()["damaged_files"]


@pytest.mark.soak
@slow
@pytest.mark.parametrize("what", ["engine", "bundle"])
@pytest.mark.parametrize(
    ("module", "how"), [(tiny, zeros), (tiny, cut_short), (heavy, zeros), (heavy, cut_short)]
)
def test_a_damaged_result_is_refused_named_and_built_again(rotting, module, how, what):
    build, before = rotting.build(module := module()), damaged_files(rotting)
    rotting.damage(engine_of(build), how)
    reply = rotting.fetch(build, what)
    assert (reply.status_code, reply.json()["code"]) == (410, "evicted")
    assert "damaged" in reply.json()["detail"] and "damaged" in rotting.reasons()
    assert damaged_files(rotting) == before + 1
    again = rotting.build(module)
    assert not again["cached"]
    assert_downloads(rotting, again, what)


@slow
def test_a_damaged_result_is_no_cache_hit(rotting):
    rotting.damage(engine_of(rotting.build(module := tiny())))
    again = rotting.build(module)
    assert not again["cached"]
    assert_downloads(rotting, again)


@slow
@pytest.mark.parametrize("what", ["engine", "bundle"])
def test_damage_late_in_a_file_cuts_the_download_short_of_it(rotting, what):
    build = rotting.build(heavy())
    whole, received = rotting.fetch(build, what).content, b""
    rotting.damage(engine_of(build), last_bit)
    assert rotting.fetch(build, what, headers={"Range": "bytes=5-9"}).content == whole[5:10]
    with (
        pytest.raises(httpx.RemoteProtocolError),
        rotting.http.stream("GET", f"/v1/builds/{build['id']}/{what}") as reply,
    ):
        for chunk in reply.iter_bytes():
            received += chunk
    assert whole.startswith(received) and len(received) < len(whole)
    assert rotting.fetch(build, what).status_code == 410


@pytest.mark.soak
@slow
def test_a_range_beside_the_damage_in_its_piece_is_refused(rotting):
    build = rotting.build(heavy())
    rotting.damage(engine_of(build), last_bit)
    asked = {"Range": f"bytes={PIECE_BYTES}-{PIECE_BYTES + 9}"}
    assert rotting.fetch(build, "engine", headers=asked).status_code == 410


def stored_weights(service):
    values = np.random.default_rng().standard_normal(1_200_000, np.float32)
    digest = hashlib.sha256(weights := safetensors.numpy.save({"w": values})).hexdigest()
    service.http.put(f"/v1/blobs/{digest}", content=weights).raise_for_status()
    return values, weights, digest


@slow
def test_damaged_weights_give_no_engine_and_an_upload_heals_them(rotting):
    _, weights, digest = stored_weights(rotting)
    module = hashlib.sha256(SCALED.encode()).hexdigest()
    rotting.http.put(f"/v1/blobs/{module}", content=SCALED).raise_for_status()
    rotting.damage(digest, last_bit)
    request = {"module": module, "weights": digest}
    build = rotting.http.post("/v1/builds?wait=100", json=request).json()
    assert (build["error"]["code"], build["files"]) == ("blob_missing", [])
    assert rotting.http.head(f"/v1/blobs/{digest}").status_code == 404
    rotting.http.put(f"/v1/blobs/{digest}", content=weights).raise_for_status()
    again = rotting.http.post(f"/v1/builds/{build['id']}/retry?wait=100").json()
    assert again["status"] == "succeeded"


@slow
def test_an_upload_replaces_damage_that_nobody_has_noticed(rotting):
    _, weights, digest = stored_weights(rotting)
    rotting.damage(digest)
    rotting.http.put(f"/v1/blobs/{digest}", content=weights).raise_for_status()
    assert rotting.http.head(f"/v1/blobs/{digest}").status_code == 200


@slow
def test_the_client_heals_its_uploads_and_its_result(rotting, tmp_path):
    values, weights, digest = stored_weights(rotting)
    given = {"weights": weights, "samples": [{"in0": np.float32(2)}]}
    with hlo2trt.Client(rotting.url) as client:
        first = client.build(SCALED, **given).model_dump()
        rotting.damage(digest)
        rotting.damage(engine_of(first), last_bit)
        build = client.build(SCALED, tmp_path / "model.zip", **given)
        np.testing.assert_array_equal(client.get_outputs(build)["out0"], 2 * values)
    assert not build.cached
    hlo2trt.Bundle(tmp_path / "model.zip").verify()


@pytest.mark.soak
@slow
def test_the_client_writes_no_second_result_into_a_pipe(rotting):
    rotting.damage(engine_of(rotting.build(module := heavy())), last_bit)
    with hlo2trt.Client(rotting.url) as client, pytest.raises(hlo2trt.errors.EvictedError):
        client.build(module, os.devnull)


@pytest.mark.parametrize("how", [bytes, last_bit], ids=["whole", "damaged"])
def test_a_blob_from_a_release_without_digests_of_pieces_is_verified(open_jobs, tmp_path, how):
    jobs, content = open_jobs(), os.urandom(PIECE_BYTES + 10)
    (path := tmp_path / "file").write_bytes(content)
    blob = Blob.of(path)
    path.write_bytes(how(content))
    jobs.blobs.add((blob, path))
    with jobs.database.write() as connection:
        connection.execute(tables.blobs.update().values(pieces=None))
    if how is last_bit:
        with pytest.raises(LostError):
            jobs.blobs.open(blob.sha256)
    else:
        with closing(jobs.blobs.open(blob.sha256)) as reader:
            reader.seek(PIECE_BYTES + 4)
            assert reader.read(100) == content[-6:]


def test_a_blob_and_its_name_are_on_the_disk_when_it_counts_as_stored(tmp_path, monkeypatch):
    store, synced, sync = FolderStore(tmp_path / "blobs"), [], os.fsync
    (path := tmp_path / "upload").write_bytes(b"content")
    name = Blob.of(path).sha256

    def noting(descriptor):
        synced.append((Path(f"/proc/self/fd/{descriptor}").readlink().name, store.size(name)))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    store.put(name, path)
    assert synced == [("upload", None), ("blobs", None), (name[:2], 7)]


@pytest.mark.soak
@slow
def test_the_scratch_folder_may_be_removed_between_builds_and_under_one(rotting):
    for daemon in rotting.daemons:
        shutil.rmtree(daemon.data / "scratch")
    assert rotting.build(tiny())["status"] == "succeeded"
    with rotting.held(lengthy()) as (build, _):
        shutil.rmtree(rotting.node.data / "scratch")
    build = rotting.finish(build)
    assert (build["status"], build["attempts"]) == ("succeeded", 1)
    assert_downloads(rotting, build, "bundle")


@pytest.mark.soak
@slow
def test_results_are_served_while_nothing_can_be_written(deploy):
    service = deploy(io_timeout_seconds=1)
    build, process = service.build(tiny()), service.api.process
    with closing(sqlite3.connect(service.api.data / "jobs.sqlite")) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        until(lambda: "database" in service.reasons(), 15)
        assert_downloads(service, build)
        assert service.post(tiny()).status_code == 503
    process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    for what in ("engine", "bundle", "manifest"):
        assert_downloads(service, build, what)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("it needs the right to mount a small disk")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.soak
@slow
def test_a_full_disk_serves_results_and_keeps_the_queue(small_disk, deploy, setup):
    def fill():
        with suppress(OSError), (small_disk / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(2**20))

    service = deploy(workers=1, max_attempts=1, **setup())
    done = service.build(tiny())
    with service.held(heavy()) as (running, _):
        queued = service.submit(heavy())
        fill()
    until(lambda: service.get(running)["status"] == "queued")
    until(lambda: "no room" in service.reasons() or "no space" in service.reasons(), 15)
    assert service.get(queued, wait=2)["status"] == "queued"

    until(lambda: fill() or not any(small_disk.glob("*/data/reserve")))
    fill()  # What the service had in reserve, too.
    for what in ("engine", "bundle"):
        assert_downloads(service, done, what)
    assert service.post(heavy()).status_code == 507
    (small_disk / "filler").unlink()
    assert {service.finish(build)["status"] for build in (running, queued)} == {"succeeded"}


@pytest.mark.soak
@slow
def test_a_file_that_the_disk_cannot_read_is_damaged(deploy):
    service = deploy()
    digest = engine_of(build := service.build(module := tiny()))
    (path := service.api.data / "blobs" / digest[:2] / digest).unlink()
    path.symlink_to("/proc/self/mem")  # Reading its start fails as a bad sector does.
    assert service.fetch(build, "engine").status_code == 410
    assert_downloads(service, service.build(module))


def test_a_damaged_database_is_named(tmp_path):
    with closing(Database(url := f"sqlite:///{tmp_path / 'jobs'}")) as database:
        database.migrate()
        with database.read() as connection:
            root = "SELECT rootpage FROM sqlite_schema WHERE name = 'blobs'"
            page = connection.exec_driver_sql(root).scalar()
    with (tmp_path / "jobs").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    with closing(Database(url)) as database:
        with pytest.raises(UnavailableError, match="damaged"), database.read() as connection:
            connection.execute(tables.blobs.select())
        assert "damaged" in database.complaint
