import tempfile
from pathlib import Path

from hlo2trt.arrays import write_npz
from hlo2trt_conversions.driver import compiler
from tests.harness import on_a_large_stack, read


def checks_of(module, *samples, **options):
    """Whether or not they pass."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"given-{index}.npz") for index in range(len(samples))]
        for path, sample in zip(paths, samples):
            write_npz(path, sample)
        source = read(module, **{"check": True} | options)
        try:
            return on_a_large_stack(compiler.compile, source, Path(folder), samples=paths).checks
        except compiler.SamplesDifferError as error:
            assert Path(folder, "manifest.json").exists() == source.options.keep_failed
            return error.checks


def check_of(module, sample, **options):
    (check,) = checks_of(module, sample, **options)
    return check


def verdicts(checks):
    return {check.inputs: check.verdict for check in checks}
