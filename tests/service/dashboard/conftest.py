import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.dashboard.visitor import Visitor
from tests.service.harness import Deployment

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it must end before other tests start.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("The dashboard's tests need Chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The service that the dashboard's tests share. It has one worker, so that builds can wait."""
    with Deployment(tmp_path_factory.mktemp("site"), workers=1) as deployment:
        yield deployment


@pytest.fixture
def visit(browser):
    """Opens a page of a service's dashboard. The test fails if the console shows an error."""
    visitors = []
    with ExitStack() as stack:

        def visit(service, route="", clock=False, **settings):
            # Animations, drawn without a GPU, would take the builds' processor time.
            context = stack.enter_context(browser.new_context(reduced_motion="reduce", **settings))
            if clock:  # It runs by itself, and the test can move it on.
                context.clock.install()
            visitors.append(visitor := Visitor(context.new_page(), service.url))
            visitor.go(route)
            return visitor

        yield visit
        assert [error for visitor in visitors for error in visitor.errors] == []
