"""Sign-in, and users' text staying text in pages and commands."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.harness import environment

pytestmark = pytest.mark.slow

KEY = "second-secret-key"
MARKUP = "<img src=x onerror=alert(1)><b>bold"
AWKWARD = """-it's "a" $(touch ran); `touch ran`,type=x #1 é🙂.mlir"""


def sign_in(tab, key=KEY):
    tab.field("API key").fill(key)
    tab.field("API key").press("Enter")


def test_sign_in_leads_to_the_page_that_was_asked_for(strict, visit):
    build = strict.build(modules.tiny(), name="secret.mlir")
    tab = visit(strict, f"builds/{build['id']}")
    expect(tab.field("API key")).to_be_focused()
    assert tab.errors == []

    tab.tolerate("401")
    sign_in(tab, "wrong ключ")
    expect(tab.page.get_by_text("not one of this service's API keys")).to_be_visible()
    sign_in(tab)
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("secret.mlir")
    assert tab.download("Download engine")[1] == strict.fetch(build, "engine").content
    kept = "JSON.stringify([localStorage, sessionStorage, document.cookie, location.href])"
    assert KEY not in tab.page.evaluate(kept) + tab.page.content()

    tab.button("Sign out").click()
    expect(tab.field("API key")).to_be_visible()
    assert tab.page.context.cookies() == []


def test_an_expired_cookie_asks_for_the_key_again(strict, visit):
    tab = visit(strict, "builds")
    tab.tolerate("401")
    sign_in(tab)
    expect(tab.section("Builds")).to_be_visible()
    tab.page.context.clear_cookies()
    expect(tab.field("API key")).to_be_visible()


def test_markup_in_names_labels_source_lines_and_logs_stays_text(site, visit):
    tab = visit(site, "new")
    injected = tab.page.locator("main img, main b:text('bold')")
    tab.upload(f"{MARKUP}.mlir", modules.FOURIER.replace("f32>>\n", f"f32>> // {MARKUP}\n"))
    tab.page.get_by_text("Labels and other options").click()
    tab.field("Labels").fill(f"note={MARKUP}")
    tab.button("Preview the plan").click()
    expect(tab.section("Why it runs in XLA").locator(".source").first).to_contain_text(MARKUP)
    expect(injected).to_have_count(0)

    tab.field("Fail unless it fits one engine").check()
    tab.button("Build").click()
    tab.expect_status("Failed")
    for shown in ("h1", ".byline .chip", ".problem .source", "[role=log]"):
        expect(tab.page.locator(shown).first).to_contain_text(MARKUP)
    expect(injected).to_have_count(0)
    for route in ("builds", ""):
        tab.go(route)
        expect(tab.rows.first).to_contain_text(f"{MARKUP}.mlirnote={MARKUP}")
        expect(injected).to_have_count(0)


def test_the_browser_refuses_to_make_markup_of_any_string(site, visit):
    assert "default-src 'none'" in site.http.get("/").headers["content-security-policy"]
    tab = visit(site, "no/such/page")
    expect(tab.page.get_by_text("There is no such page")).to_be_visible()
    bare = tab.page.context.new_page()
    bare.goto(site.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        bare.evaluate("document.body.innerHTML = '<b>bold</b>'")


@pytest.mark.parametrize(("single_engine", "result"), [(True, "engine"), (False, "bundle")])
def test_the_commands_repeat_the_build_whatever_its_name(
    strict, visit, tmp_path, single_engine, result
):
    module, sample = modules.tiny(), modules.npz(in0=modules.X)
    query = {"name": f"../{AWKWARD}", "label": [f"note={AWKWARD}\\", "constructor=x"]}
    options = {"tf32": True, "workspace_bytes": 2**62 + 1, "dim_names": {"in0": [None]}}
    first = strict.http.post(
        "/v1/builds",
        params=query | {"wait": 100, "single_engine": single_engine},
        files={"module": module.encode(), "samples": sample},
        data={"options": json.dumps(options)},
    ).json()
    tab = visit(strict, f"builds/{first['id']}")
    sign_in(tab)

    for language, interpreter in (("curl", "sh"), ("Python", sys.executable)):
        (folder := tmp_path / language).mkdir()
        (folder / AWKWARD).write_text(module)
        (folder / "sample-0.npz").write_bytes(sample)
        given = set(folder.iterdir())
        tab.button(language).click()
        command = tab.field("Command").text_content()
        subprocess.run(
            [interpreter, "-c", command], cwd=folder, env=environment(api_key=KEY), check=True
        )

        (again,) = strict.http.get("/v1/builds?limit=1").json()["builds"]
        assert again["id"] != first["id"]
        for field in ("module", "samples", "options", "labels", "single_engine"):
            assert again[field] == first[field]
        (written,) = set(folder.iterdir()) - given
        assert written.read_bytes() == strict.fetch(first, result).content
