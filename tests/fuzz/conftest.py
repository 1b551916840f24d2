import pytest

QUICK_SEEDS = 8


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, _, last = metafunc.config.getoption("--programs").partition(":")
        seeds = [
            seed if seed < QUICK_SEEDS else pytest.param(seed, marks=pytest.mark.slow)
            for seed in range(int(first), int(last))
        ]
        metafunc.parametrize("seed", seeds)
