"""What releases have stored. Never write these fixtures again: add newer ones beside them."""

import asyncio
import hashlib
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hlo2trt
from hlo2trt.arrays import read_npz
from hlo2trt.runner.xla import XlaSegment
from hlo2trt_service.database import Database
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.sessions import Sessions
from hlo2trt_service.settings import Settings
from tests.service.harness import Deployment
from tests.service.reports import attach, verification

STORED = Path(__file__).with_name("stored")
REPLIES = json.loads((STORED / "data-1.json").read_text())


def kept(then, now):
    """`now` without the fields that have been added since `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: kept(then[key], now[key]) for key in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [kept(*pair) for pair in zip(then, now)]
    return now


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.unpack_archive(STORED / "data-1.zip", folder / "api-0/data")
    with Deployment(folder, max_age_seconds=1e12) as deployment:
        yield deployment


@pytest.mark.parametrize("name", REPLIES)
def test_a_stored_build_is_told_and_downloaded_as_it_was(service, name):
    build, downloads = REPLIES[name]["build"], REPLIES[name]["downloads"]
    assert kept(build, service.get(build)) == build
    replies = {what: service.fetch(build, what).raise_for_status() for what in downloads}
    assert {what: hashlib.sha256(r.content).hexdigest() for what, r in replies.items()} == downloads


@pytest.mark.slow
def test_a_folder_with_digests_of_pieces_and_unfolded_counts_opens_whole(tmp_path):
    shutil.unpack_archive(STORED / "data-3.zip", tmp_path / "api-0/data")
    stored = json.loads((STORED / "data-3.json").read_text())
    with Deployment(tmp_path, max_age_seconds=1e12) as service:
        assert kept(stored["build"], service.get(stored["build"])) == stored["build"]
        for what, digest in stored["downloads"].items():
            assert (
                hashlib.sha256(service.fetch(stored["build"], what).content).hexdigest() == digest
            )
        rows = service.fetch(stored["build"], f"diff/{stored['build']['id']}").json()["rows"]
        told = {row["name"]: row["a"]["missing"] for row in rows}
        assert (told["digests"], told["estimated time"]) == ("not recorded", None)
        assert 'hlo2trt_builds_total{status="succeeded"} 1.0' in service.http.get("/metrics").text


@pytest.mark.slow
def test_a_folder_with_reports_opens_whole_and_knows_a_repeat(tmp_path):
    shutil.unpack_archive(STORED / "data-4.zip", tmp_path / "api-0/data")
    build, downloads, reports = json.loads((STORED / "data-4.json").read_text()).values()
    with (
        Deployment(tmp_path, max_age_seconds=1e12) as service,
        hlo2trt.Client(service.url) as client,
    ):
        assert kept(build, service.get(build)) == build
        for what, digest in downloads.items():
            assert hashlib.sha256(service.fetch(build, what).content).hexdigest() == digest
        now = {id: x.model_dump(mode="json") for id, x in client.get_reports(build["id"]).items()}
        assert kept(reports, now) == reports
        for report in reports.values():
            assert attach(service, build, json.dumps(report)).status_code == 200


@pytest.mark.slow
def test_a_folder_with_an_ended_session_and_a_lost_worker_opens_whole(tmp_path):
    shutil.unpack_archive(STORED / "data-5.zip", data := tmp_path / "api-0/data")
    build, downloads, cookie, lost = json.loads((STORED / "data-5.json").read_text()).values()
    with closing(Jobs(Settings(data_dir=data, api_keys="stored-example-key"))) as jobs:
        assert kept(lost, jobs.nodes.lost()[0].model_dump(mode="json")) == lost
        (cut,) = jobs.records.get(lost["was_running"][0]["build"]).interruptions
        assert cut.reason == "its worker was shut down"
        assert [*jobs.records.request(build["id"]).file_names.values()] == ["fifth.npz"]
        sessions = Sessions(jobs)
        assert sessions.is_ours(cookie)
        assert asyncio.run(sessions.has_ended(cookie, ask_database=True))
    with Deployment(tmp_path, max_age_seconds=1e12) as service:
        assert kept(build, service.get(build)) == build
        for what, digest in downloads.items():
            assert hashlib.sha256(service.fetch(build, what).content).hexdigest() == digest


def test_a_stored_build_takes_a_report_and_gives_its_sample(service):
    build = REPLIES["tiny.mlir"]["build"]
    attached = attach(service, build, verification(build)).raise_for_status()
    assert service.get(build)["reports"] == [attached.json()]
    sample = service.fetch(build, "samples/0").content
    assert hashlib.sha256(sample).hexdigest() == build["samples"][0]


def test_labels_and_idempotency_keys_still_find_their_build(service):
    build = REPLIES["tiny.mlir"]["build"]
    page = service.http.get("/v1/builds", params={"label": "team=vision"}).json()
    assert [each["id"] for each in page["builds"]] == [build["id"]]
    request = {key: build[key] for key in ("module", "samples", "options", "name", "labels")}
    repeat = service.http.post("/v1/builds", json=request, headers={"Idempotency-Key": "first"})
    assert repeat.json()["id"] == build["id"]


def test_a_stored_build_gets_its_kernels_by_being_retried(service):
    build = REPLIES["tiny.mlir"]["build"]
    problem = service.fetch(build, "kernels").json()
    assert (problem["code"], "/retry" in problem["detail"]) == ("not_found", True)
    again = service.finish(service.http.post(f"/v1/builds/{build['id']}/retry").json())
    assert service.fetch(again, "kernels").json()["totals"]["kernels"] > 0


@pytest.mark.parametrize("name", REPLIES)
def test_a_stored_build_can_be_compared(service, name):
    other = REPLIES["tiny.mlir"]["build"]["id"]
    found = service.fetch(REPLIES[name]["build"], f"diff/{other}").raise_for_status().json()
    told = {row["name"]: row["b"]["missing"] for row in found["rows"]}
    assert (told["digests"], told["kernels"], told["engines"]) == ("not recorded",) * 2 + (None,)


def test_a_build_that_was_queued_is_built(service):
    (waiting,) = service.http.get("/v1/builds", params={"search": "waiting"}).json()["builds"]
    assert service.finish(waiting)["status"] == "succeeded"


def test_a_later_releases_database_is_refused(tmp_path):
    shutil.unpack_archive(STORED / "data-1.zip", tmp_path)
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'later'")
    with (
        closing(Database(f"sqlite:///{tmp_path / 'jobs.sqlite'}")) as database,
        pytest.raises(hlo2trt.Error, match="upgrade hlo2trt"),
    ):
        database.migrate()


def test_the_bundle_opens_whole():
    bundle = hlo2trt.Bundle(STORED / "bundle-1.zip")
    bundle.verify()
    with zipfile.ZipFile(bundle.path) as archive:
        written = json.loads(archive.read("manifest.json"))
    assert kept(written, bundle.manifest.model_dump(mode="json")) == written
    assert [segment.backend for segment in bundle.manifest.segments] == ["tensorrt", "xla"]


def test_the_bundles_wiring_formulas_and_xla_segment_still_run():
    """Its engine computes tanh and needs a GPU, so NumPy supplies that segment's result."""
    bundle = hlo2trt.Bundle(STORED / "bundle-1.zip")
    engine, fft = bundle.manifest.segments

    def tanh(inputs, profile):
        return {engine.outputs[0].name: np.tanh(inputs["in0"])}

    model = hlo2trt.Model(bundle.manifest, [tanh, XlaSegment(fft, bundle.read(fft))])
    signal = np.linspace(-2, 2, 24, dtype=np.float32).reshape(3, 8)
    np.testing.assert_allclose(model(signal)[0], np.fft.rfft(np.tanh(signal)), atol=1e-5)
    with pytest.raises(hlo2trt.errors.InvalidInputError):
        model(np.zeros((5, 8), np.float32))


def test_the_version_2_bundle_opens_whole():
    bundle = hlo2trt.Bundle(STORED / "bundle-2.zip")
    bundle.verify()
    with zipfile.ZipFile(bundle.path) as archive:
        written = json.loads(archive.read("manifest.json"))
    assert kept(written, bundle.manifest.model_dump(mode="json")) == written
    assert (bundle.manifest.format_version, bundle.manifest.entry_names) == (
        2,
        ["prefill", "decode"],
    )


@pytest.mark.filterwarnings("ignore:Simulated")
@pytest.mark.parametrize("expected", ["logits", "swapped_logits"])
def test_its_networks_state_and_recipes_still_give_what_jax_did(tmp_path, expected):
    bundle, arrays = STORED / "bundle-2.zip", read_npz(STORED / "bundle-2.npz")
    if expected == "swapped_logits":
        other = STORED / "bundle-2-other.safetensors"
        bundle = hlo2trt.swap_weights(bundle, other, tmp_path / "swapped.zip")
    session = hlo2trt.Session(bundle, simulate=True)
    session.call("prefill", tokens=arrays["prompt"], position=0)
    logits, _ = session.call("decode", tokens=arrays["token"], position=3).nested
    np.testing.assert_allclose(logits, arrays[expected], atol=1e-4)


@pytest.mark.filterwarnings("ignore:Simulated")
def test_the_version_3_bundle_takes_and_gives_complex_numbers():
    bundle = hlo2trt.Bundle(STORED / "bundle-3.zip")
    bundle.verify()
    assert bundle.manifest.format_version == 3
    z = np.arange(48, dtype=np.float32).view(np.complex64).reshape(3, 8)
    (spectrum,) = hlo2trt.load(bundle.path, simulate=True)(z)
    np.testing.assert_allclose(spectrum, np.fft.fft(z), atol=1e-4)
