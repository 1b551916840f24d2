import shutil
import subprocess
from collections import Counter

import pytest

FIRST_RELEASE = "6e7b105"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the slow tests and the GPU's")
    parser.addoption("--cases", help="a folder of cases for `-m gpu` to run on real engines")
    parser.addoption("--programs", default="0:40", help="the seeds of the random programs")


def pytest_collection_modifyitems(config, items):
    reasons = {}
    if config.getoption("--quick"):
        reasons["gpu"] = "they run engines: `pytest -m gpu`, on a machine with a GPU"
        reasons["slow"] = "they are slow: `make test-all` runs them"
    elif any(item.get_closest_marker("gpu") for item in items):
        from hlo2trt.runner.cuda import why_no_gpu

        reasons["gpu"] = why_no_gpu()
    for item in items:
        for marker, reason in reasons.items():
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_terminal_summary(terminalreporter):
    """No test is skipped in silence."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"Skipped {count}: {reason}")


@pytest.fixture(scope="session")
def first_release(tmp_path_factory, pytestconfig):
    """A folder with its source."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", "-o", folder / "all.zip", FIRST_RELEASE]
    if not shutil.which("git") or subprocess.run(command, cwd=pytestconfig.rootpath).returncode:
        pytest.skip(f"this checkout's history lacks the release {FIRST_RELEASE}")
    shutil.unpack_archive(folder / "all.zip", folder)
    return folder
