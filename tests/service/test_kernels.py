"""A build's kernels, through the API and the client."""

import io
import zipfile

import pytest

import hlo2trt
from tests.service.modules import FOURIER, attention, tiny
from tests.service.relabelling import relabel_as_classic


@pytest.fixture
def client(service):
    with hlo2trt.Client(service.url) as client:
        yield client


def test_time_is_estimated_by_line_on_any_listed_gpu(client):
    build = client.build(attention())
    found = client.get_kernels(build)
    assert (found.estimate.gpu.name, found.estimate.lines[0].source.short) == (
        "rtx-4090",
        "model.py:40",
    )
    assert found.advice[0].message.startswith("Attention at model.py:40 is not fused:")
    assert found.estimate.seconds == pytest.approx(sum(k.estimated_seconds for k in found.kernels))
    seconds = {
        gpu.name: client.get_kernels(build, gpu.name).estimate.seconds for gpu in client.gpus()
    }
    assert seconds["rtx-5090"] < seconds["rtx-4090"] < seconds["l4"]
    with pytest.raises(hlo2trt.errors.InvalidRequestError, match="rtx-4090"):
        client.get_kernels(build, "abacus")


def test_a_cache_hit_has_the_kernels_of_the_build_that_it_reused(client):
    module = tiny()
    first, second = (client.get_kernels(client.build(module)) for _ in range(2))
    assert first.kernels == second.kernels != []
    assert first.caveats == second.caveats == []


def test_the_bundle_does_not_hold_them(service):
    bundle = service.fetch(service.build(tiny()), "bundle").content
    assert zipfile.ZipFile(io.BytesIO(bundle)).namelist() == ["manifest.json", "segment-0.engine"]


def test_a_build_with_no_engine_has_no_kernels(client):
    found = client.get_kernels(client.build(FOURIER))
    assert (found.kernels, found.estimate.seconds) == ([], 0)
    assert "XLA" in found.caveats[0]


def test_a_failed_build_has_none(service):
    assert service.fetch(service.build("nonsense"), "kernels").json()["code"] == "conflict"


def test_classic_tensorrt_lists_none(embedded):
    relabel_as_classic(embedded, build := embedded.build(tiny()))
    assert embedded.fetch(build, "kernels").json()["code"] == "unsupported"


def test_recording_can_be_turned_off(service):
    build = service.build(tiny(), record_kernels=False)
    assert "kernels.json" not in {file["name"] for file in build["files"]}
    assert "record_kernels" in service.fetch(build, "kernels").json()["detail"]
