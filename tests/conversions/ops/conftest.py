import pytest

from tests import harness


@pytest.fixture(autouse=True, params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def executor(request, monkeypatch):
    """Every converter test runs on the simulator and, where there is a GPU, on the engine."""
    monkeypatch.setattr(harness, "on_gpu", request.param == "gpu")
