"""Runs the commands of docs/walkthrough.md, and finds in their output what the page quotes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import HLO2TRT, environment

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "walkthrough.md").read_text()
QUOTED = dict(re.findall(r"^## (.+?)\n.*?```text\n(.*?)\n```", PAGE, re.DOTALL | re.MULTILINE))

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walkthrough")

    def run(*command):
        return subprocess.check_output(command, cwd=folder, env=environment(), text=True)

    run(sys.executable, ROOT / "examples" / "walkthrough.py")
    plan, build = (run(*HLO2TRT, *x.split()) for x in re.findall(r"^hlo2trt (.*)", PAGE, re.M))
    _, *parts = re.split(r"^After (\w+):\n", plan, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2])) | {"The engine": build}


def test_the_page_quotes_what_each_stage_prints(printed):
    assert list(QUOTED) == list(printed)
    for stage, quoted in QUOTED.items():
        pattern = ".*?".join(re.escape(piece.strip()) for piece in quoted.split("…"))
        assert re.search(pattern, printed[stage], re.DOTALL), printed[stage]
