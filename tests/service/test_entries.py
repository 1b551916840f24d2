"""Several modules and weight files, through the routes and the client."""

import json

import numpy as np
import pytest
from safetensors.numpy import save

import hlo2trt
from hlo2trt.errors import ConflictError, InvalidInputError, InvalidModuleError, UnsupportedError
from tests.service.modules import remembering

pytestmark = pytest.mark.filterwarnings("ignore:Simulated")

ONES = np.ones((1, 4), np.float32)
SHARDS = [save({"w": 2 * np.eye(4, dtype=np.float32)}), save({"b": ONES})]
OPTIONS = {"state": "donated", "names": "module", "simulatable": True}
MODULES = {"once": remembering(1), "tenfold": remembering(10)}


@pytest.fixture
def client(service):
    with hlo2trt.Client(service.url) as client:
        yield client


def totals(bundle):
    session = hlo2trt.Session(bundle, simulate=True)
    return [float(session.call(entry, x=ONES)["y"][0]) for entry in session.entries]


def test_a_form_takes_several_modules_and_shards_with_their_index(service, tmp_path):
    index = json.dumps({"weight_map": {"w": "1.safetensors", "b": "2.safetensors"}})
    files = [("module", (f"{name}.mlir", text)) for name, text in MODULES.items()]
    files += [("weights", ("any", content)) for content in (index, *SHARDS)]
    query = {"wait": 100, "state": "donated", "names": "module", "simulatable": True}
    build = service.http.post("/v1/builds", params=query, files=files).json()
    assert (build["status"], build["entries"]) == ("succeeded", ["once", "tenfold"])
    (tmp_path / "b.zip").write_bytes(service.fetch(build, "bundle").content)
    assert totals(tmp_path / "b.zip") == [3, 60]

    again = service.http.post(f"/v1/builds/{build['id']}/retry").json()
    assert (again["cached"], again["entries"]) == (True, build["entries"])
    short = service.http.post("/v1/builds", params=query, files=files[:-1]).json()
    assert "puts b in 2.safetensors" in short["error"]["detail"]


def test_the_client_builds_entries_and_swaps_their_weights(client, tmp_path):
    build = client.build(MODULES, tmp_path / "b.zip", OPTIONS, weights=SHARDS)
    hlo2trt.swap_weights(tmp_path / "b.zip", [SHARDS[0], save({"b": -ONES})], tmp_path / "b.zip")
    assert totals(tmp_path / "b.zip") == [1, 20]
    assert [client.get_kernels(build, entry=x).entry for x in (None, "once", "tenfold")] == [
        "once",
        "once",
        "tenfold",
    ]
    with pytest.raises(InvalidInputError, match="has: once, tenfold"):
        client.get_kernels(build, entry="twice")
    assert [*client.plan(MODULES, OPTIONS, weights=SHARDS).entries] == [*MODULES]
    assert {each.entry for each in client.signature(MODULES).inputs} == {*MODULES}


def test_the_cache_tells_apart_names_and_further_files(client):
    first = client.build(MODULES, None, OPTIONS, weights=SHARDS)
    renamed = client.build(dict(zip("ab", MODULES.values())), None, OPTIONS, weights=SHARDS)
    other = client.build(MODULES, None, OPTIONS, weights=[SHARDS[0], save({"b": 5 * ONES})])
    changed = client.build(MODULES | {"tenfold": remembering(9)}, None, OPTIONS, weights=SHARDS)
    assert (first.entries, renamed.entries) == ([*MODULES], ["a", "b"])
    assert not (renamed.cached or other.cached or changed.cached)


def test_an_engine_that_needs_its_manifest_is_never_served_bare(client, tmp_path):
    build = client.build(MODULES["once"], None, {"state": "donated"})
    assert (build.segments, build.entries) == (["tensorrt"], ["main"])
    with pytest.raises(ConflictError, match="/bundle instead"):
        client.download_engine(build, tmp_path / "m.engine")
    with pytest.raises(UnsupportedError, match="entries, state or weights"):
        client.download_triton(build, tmp_path / "m.zip")
    with pytest.raises(UnsupportedError, match="no bare engine"):
        client.build(MODULES["once"], tmp_path / "m.engine", {"state": "donated"})


def test_a_fault_names_and_quotes_the_module_that_has_it(client):
    with pytest.raises(InvalidModuleError) as raised:
        client.build(MODULES | {"tenfold": remembering(10).replace("multiply", "times")})
    assert (raised.value.causes[0].file, "times" in raised.value.causes[0].source) == (
        "tenfold.mlir",
        True,
    )
