def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, _, last = metafunc.config.getoption("--programs").partition(":")
        metafunc.parametrize("seed", range(int(first), int(last)))
