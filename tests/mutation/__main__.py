"""Breaks each guard of the rewrites in turn, and lists those that no test misses."""

import argparse
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from tests.mutation.guards import Switches
from tests.mutation.search import Search

SOURCES = [Path("plan/hlo2trt_plan", stage) for stage in ("lowering", "simplify", "raising")]
_FAMILIES = ["composites", "control", "indexing", "layout", "quantization", "reductions"]
_FAMILIES += [
    "complex",
    "data_sizes",
    "defined_calls",
    "fourier",
    "ranks",
    "solvers",
    "vendor_calls",
]
TESTS = ["tests/rewrites", "tests/plan", "tests/conversions/test_support.py"]
TESTS += ["tests/entries/test_caches.py"]
TESTS += [f"tests/conversions/ops/test_{family}.py" for family in _FAMILIES]
EXPLAINED = Path(__file__).with_name("explained.toml")


def main():
    parser = argparse.ArgumentParser("python -m tests.mutation", description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, default=SOURCES, help="files or folders")
    parser.add_argument("--tests", nargs="+", default=TESTS, help="as for pytest")
    parser.add_argument("--survivors", action="store_true", help="trust what earlier runs caught")
    parser.add_argument("--seconds", type=float, default=20, help="of tests, for each guard")
    given, switches = parser.parse_args(), Switches()
    files = [file for x in given.sources for file in (sorted(x.rglob("*.py")) or [x])]
    switches.install(files)

    explained = {
        f"{file}: {name}"
        for file, reasons in tomllib.loads(EXPLAINED.read_text()).items()
        for name in reasons
        if Path(file) in files or not Path(file).exists()
    }
    with tempfile.TemporaryDirectory() as scratch:
        search = Search(switches, explained, Path(scratch), given.seconds, given.survivors)
        arguments = [*given.tests, "-m", "not gpu", "-qq", "--tb=no"]
        if pytest.main(arguments, plugins=[search]) != pytest.ExitCode.OK:
            return 2

    gone = explained - {guard.key for guard in switches.guards}
    for key in sorted(gone):
        print(f"Explained, but no longer a guard: {key}")
    total, excused, missed = len(switches.guards), len(explained - gone), len(search.survivors)
    caught = total - excused - missed
    print(f"{total} guards: {caught} caught ({caught / total:.1%}), ", end="")
    print(f"{excused} explained, {missed} neither.")
    return int(bool(missed or gone))


if __name__ == "__main__":
    sys.exit(main())
