"""Random programs against XLA. `--programs 0:500` chooses the seeds."""

import pytest

from tests.fuzz.worker import Worker

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def worker():
    with Worker() as worker:
        yield worker


def test_the_engine_the_fallback_and_the_ranges_agree_with_xla(worker, seed):
    kind, detail = worker.verdict(seed, thorough=True)
    if kind == "xla":
        pytest.skip(f"XLA's fault: {detail}")
    assert kind == "right", detail


def test_attention_whose_algorithm_xla_lacks_is_still_judged(worker):
    assert worker.verdict(109270, thorough=False).kind == "right"
