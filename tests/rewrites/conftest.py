def pytest_addoption(parser):
    parser.addoption(
        "--near-misses", type=int, default=1, help="how many of each kind, for each pattern"
    )
