import os
from contextlib import ExitStack, closing

import pytest

from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.settings import Settings
from tests.service.harness import Deployment, new_farm

FARM = [
    pytest.mark.slow,
    pytest.mark.skipif("FARM_DATABASE_URL" not in os.environ, reason="they need .ci/with-farm"),
]


@pytest.fixture(scope="session", params=["embedded", pytest.param("farm", marks=FARM)])
def setup(request):
    """Makes the settings of an empty installation: of one process, and then of a farm."""
    return new_farm if request.param == "farm" else dict


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    """A service that tests share. None may leave it broken or busy."""
    with Deployment(tmp_path_factory.mktemp("embedded")) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def service(setup, request, tmp_path_factory):
    """The same, in each set-up."""
    if not (settings := setup()):
        yield request.getfixturevalue("embedded")
        return
    with Deployment(tmp_path_factory.mktemp("farm"), **settings) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def strict(tmp_path_factory):
    """A shared service with API keys and low limits."""
    settings = {
        "api_keys": "first-secret-key,second-secret-key",
        "log_level": "debug",
        "workers": 1,
        "max_queued": 2,
        "max_samples": 2,
        "max_upload_bytes": "5MiB",
        "max_decompressed_bytes": "2MiB",
        "max_folded_bytes": "2MiB",
        "max_nesting": 8,
        "max_ops": 1000,
        "max_sample_seconds": 2,
    }
    with Deployment(tmp_path_factory.mktemp("strict"), **settings) as deployment:
        yield deployment


@pytest.fixture
def deploy(tmp_path):
    """Starts a service for this test alone."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Deployment(tmp_path, **settings))


@pytest.fixture
def open_jobs(setup, tmp_path):
    """Opens an empty job system in this process, with no worker."""
    with ExitStack() as stack:

        def open_jobs(**settings):
            jobs = Jobs(Settings(data_dir=tmp_path / "data", **setup(), **settings))
            return stack.enter_context(closing(jobs))

        yield open_jobs
