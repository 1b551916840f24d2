import hashlib
import zipfile

import pytest

import hlo2trt
from hlo2trt import errors
from tests.service.modules import DYNAMIC, FOURIER, tiny
from tests.service.relabelling import relabel_as_classic


@pytest.fixture(scope="module")
def classic(embedded):
    options = {"dim_names": {"in0": ["rows", None]}, "dims": {"rows": "1:13"}}
    relabel_as_classic(embedded, build := embedded.build(DYNAMIC, options=options))
    return build


@pytest.fixture
def client(embedded):
    with hlo2trt.Client(embedded.url) as client:
        yield client


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(("batching", "most"), [(True, 13), (False, 0)])
def test_the_download_is_the_bundles_repository(
    embedded, client, classic, tmp_path, batching, most
):
    client.download_triton(classic["id"], tmp_path / "served.zip", "tanh", batching=batching)
    served = contents(tmp_path / "served.zip")
    assert served["tanh/1/model.plan"] == embedded.fetch(classic, "engine").content
    assert f"max_batch_size: {most}\n" in served["tanh/config.pbtxt"].decode()

    client.download_bundle(classic["id"], bundle := tmp_path / "bundle.zip")
    hlo2trt.triton.write_repository(bundle, tmp_path / "here.ZIP", "tanh", batching=batching)
    assert served == contents(tmp_path / "here.ZIP")


def test_it_has_a_checksum_and_ranges(embedded, classic):
    whole = embedded.fetch(classic, "triton")
    assert whole.headers["ETag"] == f'"{hashlib.sha256(whole.content).hexdigest()}"'
    assert whole.headers["Content-Disposition"].endswith("model.triton.zip")
    part = embedded.fetch(classic, "triton", headers={"Range": "bytes=60-2000"})
    assert (part.status_code, part.content) == (206, whole.content[60:2001])


def test_a_name_cannot_be_a_path(client, classic, tmp_path):
    with pytest.raises(errors.InvalidOptionsError, match="cannot name a Triton model"):
        client.download_triton(classic["id"], tmp_path / "models.zip", "../up")


@pytest.mark.parametrize(
    ("module", "refusal", "reason"),
    [
        (tiny(), errors.UnsupportedError, "Triton needs a classic TensorRT engine"),
        (FOURIER, errors.UnsupportedError, "Triton serves one engine"),
        ("nonsense", errors.ConflictError, "status is failed"),
    ],
    ids=["rtx", "xla", "failed"],
)
def test_other_builds_are_refused(embedded, client, tmp_path, module, refusal, reason):
    with pytest.raises(refusal, match=reason):
        client.download_triton(embedded.build(module)["id"], tmp_path / "models.zip")
    assert not list(tmp_path.iterdir())
