import pytest


def pytest_collection_modifyitems(items):
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if not needing:
        return
    from hlo2trt.runner.cuda import why_no_gpu

    if reason := why_no_gpu():
        for item in needing:
            item.add_marker(pytest.mark.skip(reason=reason))


def pytest_addoption(parser):
    parser.addoption("--cases", help="a folder of cases for `-m gpu` to run on real engines")
    parser.addoption("--programs", default="0:40", help="the seeds of the random programs")
