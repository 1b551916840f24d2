"""What real bundles record for a comparison, before and after a swap."""

import pytest

import hlo2trt
from hlo2trt import roofline
from tests.entries.bundles import bundle_in, saved
from tests.harness import normal
from tests.service.modules import remembering

pytestmark = pytest.mark.slow

MODULES = {"first": remembering(2), "second": remembering(3)}
OPTIONS = {"names": "module", "state": ["donated"]}


def weights(seed):
    return {"b": normal(1, 4, seed=seed), "w": normal(4, 4, seed=seed)}


def test_entries_are_compared_and_a_swap_keeps_the_record_true(tmp_path):
    built = bundle_in(tmp_path / "a", MODULES, weights(0), check=True, **OPTIONS)
    other = bundle_in(tmp_path / "b", MODULES, weights(1), **OPTIONS)
    found = hlo2trt.diff(built.path, other.path, gpu="l4")
    assert {x.name for x in found.rows if x.differs} == {"weights", "check"}
    times = {x.entry: x.a.value for x in found.rows if x.unit == "seconds"}
    estimates = {x: roofline.estimated(built.kernels(x), "l4").estimate.seconds for x in MODULES}
    assert times == pytest.approx(estimates)
    verdicts = [(x.entry, x.output, x.b.missing) for x in found.rows if x.name == "verdict"]
    assert verdicts == [(x, y, "not checked") for x in MODULES for y in ("y", "(state)")]

    def swapped(seed):
        path = saved(tmp_path / f"{seed}.safetensors", weights(seed))
        return hlo2trt.swap_weights(built.path, path, tmp_path / f"{seed}.zip").manifest

    assert swapped(0) == built.manifest
    after = swapped(1)
    assert (after.digests, after.accuracy) == (other.manifest.digests, {})
    assert after.kernels == built.manifest.kernels
