"""Cancel, Retry and Delete: once, on the build that was aimed at, however they are pressed."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.service import modules

pytestmark = pytest.mark.slow

MODULE = modules.tiny()


@pytest.fixture
def word():
    return uuid.uuid4().hex


@pytest.fixture
def busy(site):
    """The only worker is taken, so new modules stay queued. They are all deleted afterwards."""
    with site.held(modules.endless()):
        yield
        for build in listed(site, status=["queued", "running"]):
            site.http.delete(f"/v1/builds/{build['id']}").raise_for_status()


def listed(site, **query):
    return site.http.get("/v1/builds", params=query).json()["builds"]


def statuses(site, word):
    return [build["status"] for build in listed(site, search=word)]


def message(tab):
    return tab.page.locator(".toast").last


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def poll_now(tab):
    tab.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


@pytest.mark.usefixtures("busy")
def test_a_second_press_of_cancel_does_nothing(site, visit, word):
    builds = [site.submit(modules.tiny(), name=f"{word}-{k}") for k in range(4)]
    tab = visit(site, f"builds?status=queued&search={word}")
    spot = centre(tab.button(f"Cancel {word}-3"))
    tab.page.mouse.dblclick(*spot)
    expect(message(tab)).to_have_text(f"Cancelled {word}-3 ({builds[3]['id'][:8]}).")
    expect(tab.rows.locator(".state")).to_have_text(["Cancelled", *["Queued"] * 3])
    tab.page.mouse.click(*spot)

    tab.button(f"Cancel {word}-2").press("Enter")
    expect(tab.rows.nth(1)).to_contain_text("Cancelled")
    tab.page.keyboard.press("Enter")
    expect(tab.button(f"Cancel {word}-2")).to_be_focused()
    tab.button("The list has changed · Show").press("Enter")
    expect(tab.rows).to_have_count(2)
    expect(tab.section("Builds").locator(":focus")).to_have_count(1)

    tab.go(f"builds/{builds[1]['id']}")
    tab.expect_status("Queued")
    tab.page.mouse.dblclick(*(spot := centre(tab.button(f"Cancel {word}-1"))))
    tab.expect_status("Cancelled")
    tab.page.mouse.click(*spot)
    tab.page.keyboard.press("Enter")
    assert statuses(site, word) == [*["cancelled"] * 3, "queued"]


@pytest.mark.parametrize("by", ["pointer", "finger", "keyboard"])
def test_rows_stay_where_they_are_while_one_is_aimed_at(site, visit, word, by):
    aimed, above = (site.build(MODULE, name=f"{word}-{k}") for k in ("aimed", "above"))
    phone = {"has_touch": True, "is_mobile": True, "viewport": {"width": 375, "height": 740}}
    tab = visit(site, **phone if by == "finger" else {})
    tab.page.clock.install()
    tab.go(f"builds?search={word}")
    spot = centre(retry := tab.button(f"Retry {word}-aimed"))
    {"pointer": retry.hover, "finger": lambda: None, "keyboard": retry.focus}[by]()

    site.http.delete(f"/v1/builds/{above['id']}").raise_for_status()
    for _ in range(2):
        site.build(MODULE, name=f"{word}-new")
    poll_now(tab)
    expect(tab.button("2 newer builds wait · Show")).to_be_visible()
    expect(tab.rows.locator(".state")).to_have_text(["Deleted", "Succeeded"])
    assert centre(retry) == spot
    if by == "keyboard":
        tab.page.keyboard.press("Enter")
    else:
        (tab.page.touchscreen.tap if by == "finger" else tab.page.mouse.click)(*spot)
    expect(message(tab)).to_contain_text(f"Retried {word}-aimed ({aimed['id'][:8]}).")

    expect(waiting := tab.button("3 newer builds wait · Show")).to_be_visible()
    if by == "finger":
        waiting.tap()
    else:
        tab.page.get_by_role("heading", name="Builds").click()
        tab.page.clock.fast_forward(3000)
    expect(tab.rows).to_contain_text(["-aimed", "-new", "-new", "-aimed"])


def test_a_warning_that_comes_and_goes_above_the_list_moves_no_row(site, visit, word):
    site.build(MODULE, name=word)
    tab = visit(site, f"builds?search={word}")
    tab.tolerate("net::ERR_")
    tab.page.mouse.move(*(spot := centre(retry := tab.button(f"Retry {word}"))))
    for is_offline in True, False:
        tab.page.context.set_offline(is_offline)
        poll_now(tab)
        expect(tab.page.get_by_text("Not up to date.")).to_be_visible(visible=is_offline)
        expect(tab.page.locator("#connection p").first).to_be_visible(visible=is_offline)
        retry.evaluate("() => new Promise((go) => requestAnimationFrame(() => setTimeout(go)))")
        assert centre(retry) == pytest.approx(spot, abs=1)


def test_a_retry_links_to_its_build_and_is_repeated_only_on_purpose(site, visit, word):
    site.build("not a module", name=word)
    tab = visit(site)
    tab.page.clock.install()
    tab.go(f"builds?status=failed&search={word}")
    (retry := tab.button(f"Retry {word}").last).focus()
    for _ in range(3):  # The key is held.
        tab.page.keyboard.down("Enter")
        expect(message(tab)).to_contain_text(f"Retried {word}")
    tab.page.keyboard.up("Enter")
    tab.page.keyboard.press("Enter")
    expect(message(tab)).to_contain_text("was already retried")
    made, _ = listed(site, search=word)

    tab.page.clock.fast_forward("01:00")
    tab.page.keyboard.press("Tab")
    expect(link := tab.page.get_by_role("link", name="Open the new build")).to_be_focused()
    expect(link).to_have_attribute("href", f"#/builds/{made['id']}")
    tab.page.keyboard.press("Tab")
    tab.page.keyboard.press("Enter")
    expect(message(tab)).to_contain_text(f"Retried {word}")
    tab.page.keyboard.press("Escape")
    expect(retry).to_be_focused()
    assert len(listed(site, search=word)) == 3
    for build in listed(site, search=word):
        site.finish(build)


def test_a_retry_on_a_builds_page_is_not_repeated_on_the_next(site, visit, word):
    first = site.build(MODULE, name=word)
    tab = visit(site, f"builds/{first['id']}")
    expect(tab.button(f"Retry {word}")).to_be_visible()
    tab.page.clock.install(time=0)
    tab.page.clock.pause_at(1000)
    tab.button(f"Retry {word}").dblclick()
    expect(tab.page).not_to_have_url(re.compile(first["id"]))
    tab.button(f"Retry {word}").click()
    expect(message(tab)).to_contain_text("is the new build")
    assert len(listed(site, search=word)) == 2


def test_a_retry_whose_reply_is_slow_and_then_lost_starts_one_build(site, visit, word):
    site.build(MODULE, name=word)
    tab = visit(site, f"builds?search={word}")
    tab.tolerate("net::ERR_")
    held = []
    tab.page.route("**/retry", lambda route: held.append(route), times=1)
    for _ in range(2):
        tab.button(f"Retry {word}").click()
        expect(message(tab)).to_contain_text(f"Retrying {word}")
    assert held[0].fetch().status == 201
    held[0].abort()
    expect(message(tab)).to_contain_text("may not have been retried")
    tab.button("Try again").click()
    made, _ = listed(site, search=word)
    link = tab.page.get_by_role("link", name="Open the new build")
    expect(link).to_have_attribute("href", f"#/builds/{made['id']}")
    assert len(listed(site, search=word)) == 2


def test_delete_asks_about_one_build_and_leaves_the_focus_beside_it(site, visit, word):
    builds = [site.build(MODULE, name=f"{word}-{k}") for k in range(3)]
    tab = visit(site, f"builds?search={word}")
    (delete := tab.button(f"Delete {word}-2")).focus()
    for _ in range(3):  # The key is held, and the dialog's first button comes under it.
        tab.page.keyboard.down("Enter")
    tab.page.keyboard.up("Enter")
    expect(dialog := tab.page.get_by_role("dialog")).to_contain_text(builds[2]["id"][:8])
    tab.page.keyboard.press("Enter")
    expect(delete).to_be_focused()

    delete.press("Enter")
    tab.button("Delete").press("Enter")
    expect(message(tab)).to_contain_text(f"Deleted {word}-2")
    expect(tab.rows).to_have_count(2)
    expect(tab.page.get_by_role("link", name=f"{word}-1", exact=True)).to_be_focused()

    # The second click of the two falls on what lay under the dialog.
    tab.button(f"Delete {word}-1").dblclick()
    dialog.get_by_role("button", name="Delete").click()
    expect(dialog).to_be_hidden()
    tab.page.mouse.move(*centre(tab.page.get_by_role("link", name=f"{word}-0", exact=True)))
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)
    expect(message(tab)).to_contain_text(f"Deleted {word}-1")
    expect(tab.page).to_have_url(re.compile(f"search={word}"))
    assert [build["id"] for build in listed(site, search=word)] == [builds[0]["id"]]
