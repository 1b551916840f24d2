import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import environment
from tests.service.modules import tiny


def test_no_json_reply_is_described_as_a_string(embedded):
    paths = embedded.http.get("/openapi.json").json()["paths"]
    types = {
        (path, reply["content"]["application/json"]["schema"].get("type"))
        for path, methods in paths.items()
        for method in methods.values()
        for reply in method["responses"].values()
        if "application/json" in reply.get("content", ())
    }
    assert types and not [path for path, type in types if type == "string"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(embedded, tmp_path):
    embedded.build(tiny())
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{embedded.url}/openapi.json"),
        *("--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "15"),
        *("--seed", "1", "--request-timeout", "60", "--no-color"),
    ]
    ended = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout
