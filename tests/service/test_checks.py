"""What the service makes of checks. Their verdicts are tested in tests/conversions/checking."""

import json
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

from tests.service.modules import ALL_NAN, X, npz, tiny


class ReleasedCheck(BaseModel):
    """As the first release's client reads one."""

    status: Literal["passed", "failed", "ran"]
    reference: Literal["sample", "xla"] | None
    max_abs_error: float | None


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def test_an_inconclusive_check_succeeds_and_says_so(service):
    build = service.build(ALL_NAN, samples=[npz(in0=X, out0=X * np.nan)])
    (check,) = build["checks"]
    assert (build["status"], check["verdict"]) == ("succeeded", "inconclusive")
    assert ReleasedCheck.model_validate(check).status == "ran"
    assert service.fetch(build, "engine").headers["X-Check"] == "inconclusive"


@pytest.mark.slow
def test_an_infinite_error_is_stored_and_told_as_infinite(service):
    build = service.build(tiny(), samples=[npz(in0=X, out0=X * np.inf)])
    (check,) = json.loads(service.fetch(build, "").text, parse_constant=refuse)["checks"]
    assert check["max_abs_error"] == check["outputs"][0]["relative_error"] == "Infinity"
    assert ReleasedCheck.model_validate(check).max_abs_error == np.inf


@pytest.mark.slow
def test_a_kept_engine_is_marked_and_never_reused(service):
    module, asked = tiny(), {"samples": [npz(in0=X, out0=X)], "keep_failed": True}
    build, again = (service.build(module, **asked) for _ in range(2))
    assert (build["error"]["code"], again["status"]) == ("check_failed", "failed")
    assert not again["cached"]
    engine = service.fetch(build, "engine")
    assert (engine.content[:4], engine.headers["X-Check"]) == (b"vtrt", "failed")
    assert engine.headers["Content-Disposition"].endswith("model.failed-check.engine")
    assert service.fetch(build, "manifest").json()["failed_check"] is True


def test_the_gate_as_query_parameters(service):
    sample = npz(in0=X, out0=np.tanh(X + 0.5) * 1.01)
    limits = ["out0:min_cosine=0.999", "top_k=2"]
    build = service.build(tiny(0.5), samples=[sample], rtol=0.02, threshold=limits)
    assert build["options"]["thresholds"] == {"out0": {"min_cosine": 0.999}, "*": {"top_k": 2}}
    assert (build["status"], build["checks"][0]["outputs"][0]["top_k"]) == ("succeeded", 2)


@pytest.mark.parametrize(
    "query", [{"rtol": -1}, {"atol": "nan"}, {"threshold": "cosine=1"}, {"threshold": "min_cosine"}]
)
def test_a_gate_that_makes_no_sense(service, query):
    assert service.post(tiny(), **query).status_code == 422


def test_the_schema_admits_an_infinite_error(embedded):
    schemas = embedded.http.get("/openapi.json").json()["components"]["schemas"]
    for model in "Check", "OutputCheck":
        assert '"Infinity"' in json.dumps(schemas[model]["properties"]["max_abs_error"])
