"""`pytest -m gpu --cases FOLDER` builds each case in the folder and runs its engines.

A case is a folder with `module.*`, samples as `.npz` files of `in0, ...` and `out0, ...`, and for
dynamic inputs one profile in `shapes.json`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import harness


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--cases")
    modules = sorted(Path(folder).glob("*/module.*")) if folder else []
    if folder and not modules:
        raise pytest.UsageError(f"--cases {folder} holds no folder with a module.")
    absent = pytest.mark.skip(reason="no folder of cases is named with --cases")
    cases = [pytest.param(module, id=module.parent.name) for module in modules]
    metafunc.parametrize("module", cases or [pytest.param(None, marks=absent)])


@pytest.mark.gpu
def test_case(module, monkeypatch):
    monkeypatch.setattr(harness, "on_gpu", True)
    profiles = [json.loads(file.read_bytes()) for file in module.parent.glob("shapes.json")]
    model = harness.build(harness.read(module.read_bytes(), profiles=profiles)).model
    for file in sorted(module.parent.glob("*.npz")):
        sample = np.load(file)
        outputs = model(*(sample[spec.name] for spec in model.manifest.inputs))
        for spec, got in zip(model.manifest.outputs, outputs):
            want = sample[spec.name]
            harness.assert_same(
                [got], [want.astype(got.dtype)], harness.TOLERANCES.get(spec.dtype, 1e-3)
            )
