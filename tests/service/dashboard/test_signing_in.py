"""Signing in and out, beside other services and while this one is unwell."""

import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.dashboard.visitor import Visitor

pytestmark = pytest.mark.slow


def test_two_services_on_one_host_keep_their_own_sessions(strict, deploy, visit):
    first = visit(strict)
    other = deploy(api_keys=strict.settings["api_keys"])
    second = Visitor(first.page.context.new_page(), other.url)
    first.sign_in()
    second.go("")
    second.sign_in()
    first.page.reload()
    expect(first.health).to_have_text("Healthy")

    second.tolerate("401")
    second.button("Sign out").click()
    expect(second.field("API key")).to_be_focused()
    first.page.reload()
    expect(first.health).to_have_text("Healthy")


def test_a_failed_sign_out_is_told_and_a_copy_of_the_cookie_dies_with_the_next(strict, visit):
    tab = visit(strict, "builds")
    tab.tolerate("(net::ERR_|401)")
    tab.sign_in()
    copied = tab.page.context.cookies()
    tab.page.route("**/v1/**", lambda route: route.abort())
    tab.button("Sign out").press("Enter")
    expect(tab.header).to_contain_text("Signing out failed, so you are still signed in.")
    expect(tab.button("Sign out")).to_be_focused()

    tab.page.unroute("**/v1/**")
    tab.page.keyboard.press("Enter")
    expect(tab.field("API key")).to_be_focused()
    expect(tab.header).not_to_contain_text("Signing out failed")
    tab.page.context.add_cookies(copied)
    assert tab.page.request.get(f"{strict.url}/v1/builds").status == 401


def test_an_ended_session_returns_to_its_address_with_no_reload(strict, visit):
    tab = visit(strict, "builds?search=kept")
    tab.tolerate("401")
    tab.sign_in()
    tab.page.evaluate("window.unsaved = true")
    tab.page.context.clear_cookies()
    expect(tab.page.get_by_text("Your session has ended.")).to_be_visible()
    expect(tab.health).to_be_hidden()
    tab.sign_in()
    expect(tab.field("Search")).to_have_value("kept")
    expect(tab.page.get_by_role("main")).to_be_focused()
    assert tab.page.evaluate("window.unsaved")

    # The form goes on with the upload, and then the preview, that the end interrupted.
    def end_session(route):
        tab.page.context.clear_cookies()
        route.fulfill(response=tab.page.request.post(route.request.url))

    tab.go("new")
    for path in ("blobs", "plans"):
        tab.page.route(f"**/v1/{path}", end_session, times=1)
    tab.upload("model.mlir", modules.tiny())
    tab.sign_in()
    expect(tab.section("Shapes")).to_contain_text("in0")
    tab.button("Preview the plan").click()
    tab.sign_in()
    expect(tab.segments).to_have_count(1)
