"""What every page says when the service, or a part of it, is away; and when it only seems so."""

import json
import re
import sqlite3
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.servers import frozen

pytestmark = pytest.mark.slow

WARNING = "The service cannot be reached."
# Sends a request as a page would, and keeps the code of its problem.
SEND = """async ([method, url, hasBody]) => {
  const { send } = await import("./static/js/api.js");
  const body = hasBody ? "module" : undefined;
  const sent = send(method, url, { body, signal: new AbortController().signal });
  window.outcome = sent.then(() => "answered", (error) => error.problem.code);
}"""


def send(tab, method, url):
    tab.page.evaluate(SEND, [method, url, method == "POST"])


def let_pass(tab, seconds):
    """In steps, between which the service can answer what is asked of it."""
    for _ in range(seconds // 2):
        tab.page.clock.run_for(2000)
        tab.page.evaluate("import('./static/js/connection.js').then((x) => x.isThere())")


def test_a_frozen_service_is_told_on_every_page_and_outlived(strict, visit):
    build = strict.build(modules.tiny())
    tab = visit(strict, clock=True)
    tab.tolerate("401")
    tab.sign_in()
    expect(tab.health).to_have_text("Healthy")
    with frozen(strict.api.process):
        tab.page.clock.run_for(6000)
        expect(tab.page.locator(".verdict")).to_contain_text(re.compile(r"Unreachable.*\d s ago"))
        for route in ("builds", f"builds/{build['id']}", "diff", "new", ""):
            tab.go(route)
            expect(tab.header).to_contain_text(re.compile(rf"{WARNING} What you see is \d+ s old"))
            expect(tab.health).to_have_text("Offline")
        send(tab, "POST", "v1/signatures")
        tab.page.clock.run_for(16_000)
        assert tab.page.evaluate("outcome") == "unreachable"
    expect(tab.health).to_have_text("Healthy")
    expect(tab.header).not_to_contain_text("What you see")

    with frozen(strict.api.process):
        tab.button("Sign out").click()
        tab.page.clock.run_for(5000)
        expect(tab.header).to_contain_text("Signing out failed")


def test_a_slow_request_raises_no_alarm_but_has_a_deadline(site, visit):
    tab = visit(site, "new", clock=True)
    expect(tab.health).to_have_text("Healthy")
    tab.page.route(re.compile("v1/(plans|ops)"), lambda route: None)
    send(tab, "POST", "v1/plans")
    tab.page.evaluate("void (window.dryRun = outcome)")
    send(tab, "GET", "v1/ops")
    tab.page.evaluate(
        """import("./static/js/connection.js").then(({ connection }) =>
             connection.addEventListener("unreachable", () => console.error("A false alarm")))"""
    )
    tab.page.clock.fast_forward(30_000)  # As when a large plan keeps the page busy.
    let_pass(tab, 60)
    assert tab.page.evaluate("outcome") == "timeout"
    assert tab.page.evaluate("Promise.race([dryRun, 'still waited for'])") == "still waited for"


def test_a_request_that_fails_by_itself_does_not_blame_the_service(site, visit):
    tab = visit(site, "builds")
    tab.tolerate("(net::ERR_|504)")
    tab.page.route("**/v1/ops", lambda route: route.abort())
    tab.page.route("**/v1/gpus", lambda route: route.fulfill(status=504))
    for url, code in {"v1/ops": "interrupted", "v1/gpus": "proxy"}.items():
        send(tab, "GET", url)
        assert tab.page.evaluate("outcome") == code
        assert WARNING not in tab.header.inner_text()


def test_the_header_is_not_green_above_a_refusal_or_without_a_status(site, visit):
    problem = {"title": "Unavailable", "code": "unavailable", "detail": "The store is away."}
    refusal = {"status": 503, "content_type": "application/problem+json", "json": problem}
    tab = visit(site, clock=True)
    tab.tolerate("503")
    expect(tab.health).to_have_text("Healthy")
    tab.page.route("**/v1/targets", lambda route: route.fulfill(**refusal))
    tab.go("new")
    expect(tab.page.locator(".problem")).to_be_visible()
    assert "Degraded: The store is away" in tab.header.inner_text()

    tab.page.unroute("**/v1/targets")
    let_pass(tab, 8)
    expect(tab.health).to_have_text("Healthy")
    expect(tab.page.locator(".problem")).to_be_hidden()
    tab.page.route("**/v1/status", lambda route: None)
    let_pass(tab, 14)
    expect(tab.header).to_contain_text("The status cannot be read.")
    expect(tab.health).to_have_text("Unknown")


def test_a_lost_worker_is_shown_until_it_is_gone_and_takes_no_focus_away(site, visit):
    work = [{"build": "abc", "name": "<b>big.mlir", "stage": "convert", "started_at": 0}]
    row = "'doomed', ?, 1, 'ready', '1', '[]', NULL, ?"
    with closing(sqlite3.connect(site.api.data / "jobs.sqlite", isolation_level=None)) as database:
        database.execute(f"INSERT INTO nodes VALUES ({row})", [time.time() - 125, json.dumps(work)])
        try:
            tab = visit(site, clock=True)
            told = re.compile("doomedLostLast heard 2 min .* ago. It was building:<b>big.mlir")
            expect(tab.section("Workers")).to_contain_text(told)
            expect(tab.header).to_contain_text("The worker doomed has stopped answering")
            tab.section("Workers").get_by_role("link", name="big.mlir").focus()
        finally:
            database.execute("DELETE FROM nodes WHERE id = 'doomed'")
    let_pass(tab, 2)
    expect(tab.section("Workers")).not_to_contain_text("doomed")
    expect(tab.page.locator("main :focus")).to_have_count(1)
