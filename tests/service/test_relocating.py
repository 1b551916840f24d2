"""A cache hit has the earlier build's bundle, and names the lines of its own module."""

from tests.service.modules import attention, lengthy, tiny


def test_a_hit_names_its_own_files_and_lines(service):
    module = attention("one.py")
    moved = "\n" + module.replace('"one.py":4', '"two.py":7')
    first = service.build(module, name="one.mlir")
    bundle = service.fetch(first, "bundle").content
    second = service.build(moved, name="two.mlir")
    service.http.delete(f"/v1/builds/{first['id']}")

    assert (second["cached"], service.fetch(second, "bundle").content) == (True, bundle)
    plan, kernels = (service.fetch(second, what) for what in ("plan", "kernels"))
    ops = plan.json()["segments"][0]["ops"]
    assert {(op["file"], op["line"]) for op in ops} == {("two.py", 70), ("two.py", 71)}
    assert kernels.json()["advice"][0]["message"].startswith("Attention at two.py:70 ")
    assert "one." not in plan.text + kernels.text
    again = service.submit(moved, name="two.mlir")
    assert (again["attempts"], again["files"]) == (0, second["files"])


def test_the_same_bytes_are_told_under_each_name(service):
    module, names = tiny(), ["a.mlir", "module", "a.mlir", "module"]
    builds = [service.build(module, name=name) for name in names]
    assert [(x["cached"], x["attempts"]) for x in builds] == [(0, 1), (1, 1), (1, 0), (1, 0)]
    for build in builds:
        ops = service.fetch(build, "plan").json()["segments"][0]["ops"]
        assert {op["file"] for op in ops} == {build["name"]}


def test_a_request_that_waits_for_its_twin_keeps_its_own_name(service):
    module = lengthy()
    with service.held(module, name="a.mlir"):
        follower = service.submit(module, name="b.mlir")
    assert service.finish(follower)["cached"]
    assert "a.mlir" not in service.fetch(follower, "plan").text


def test_a_hit_whose_transcript_is_lost_is_built_again(embedded):
    first = embedded.build(module := tiny())
    embedded.damage(next(x["sha256"] for x in first["files"] if x["name"] == "transcript.json"))
    second = embedded.build(f"\n{module}")
    assert (second["status"], second["cached"]) == ("succeeded", False)
    assert "build" in {stage["name"] for stage in second["stages"]}
