"""Runs each example as its reader would, against a real service."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import Deployment, environment
from tests.service.modules import DYNAMIC, FOURIER, tiny

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("service"), api_keys="example-key") as deployment:
        yield deployment


@pytest.fixture
def run(service, tmp_path):
    def run(script, *arguments, python=sys.executable):
        return subprocess.run(
            [python, EXAMPLES / script, *arguments],
            cwd=tmp_path,
            env=environment(server=service.url, api_key="example-key"),
            capture_output=True,
            text=True,
        )

    return run


def is_engine(path):
    return path.read_bytes().startswith(b"vtrt")


@pytest.mark.parametrize(
    ("script", "engine", "option"),
    [
        ("from_jax.py", "classifier.engine", None),
        ("from_torch_mlir.py", "cnn.engine", "--torch-mlir-python"),
        ("from_torchax.py", "tagger.engine", "--torchax-python"),
    ],
)
def test_a_framework_gives_a_checked_engine(request, run, tmp_path, script, engine, option):
    python = request.config.getoption(option, None) if option else sys.executable
    if not python:
        pytest.skip(f"name an interpreter that has this exporter and the client with {option}")
    ended = run(script, python=Path(python).absolute())
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.endswith("passed.\n")
    assert is_engine(tmp_path / engine)


def test_the_pipeline_builds_caches_and_fails(run, tmp_path):
    options = {"dim_names": {"in0": ["rows", None]}, "dims": {"rows": "1:8"}}
    (tmp_path / "a.mlir").write_text(tiny())
    (tmp_path / "b.mlir").write_text(DYNAMIC)
    (tmp_path / "b.json").write_text(json.dumps(options))
    first = run("pipeline.py", ".", "engines")
    assert (first.returncode, first.stdout) == (0, "a.mlir: built\nb.mlir: built\n"), first.stderr
    assert is_engine(tmp_path / "engines/b.engine")

    (tmp_path / "c.mlir").write_text(FOURIER)
    second = run("pipeline.py", ".", "engines")
    assert second.stdout.startswith("a.mlir: cached\nb.mlir: cached\nc.mlir: ")
    assert "stablehlo.fft" in second.stdout
    assert (second.returncode, second.stderr) == (1, "Failed: c.mlir\n")


def test_the_demo_leaves_a_checked_engine(run, tmp_path):
    ended = run("demo.py")
    assert ended.returncode == 0, ended.stderr
    assert "passed against XLA" in ended.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["transformer.engine"]
    assert is_engine(tmp_path / "transformer.engine")


@pytest.mark.parametrize(
    ("script", "text", "continued"),
    [
        # As Transformers begins in f32. Then comes a near tie, which bf16 decides otherwise.
        ("llama.py", "The capital of France is", "The capital of France is Paris. Paris is "),
        ("t5.py", "translate English to German: The house is small.", "Das Haus ist klein."),
    ],
)
def test_a_pretrained_model_generates_text_with_no_gpu(run, script, text, continued):
    ended = run(script, text, "--simulate")
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.startswith(continued)
    assert "Simulated" in ended.stderr
