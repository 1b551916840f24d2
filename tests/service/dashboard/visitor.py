"""A browser tab on the dashboard, driven by the names that a person sees."""

import re
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from hlo2trt_service import dashboard

EXAMPLES = Path(dashboard.__file__).parent / "examples"


class Visitor:
    def __init__(self, page: Page, url: str) -> None:
        self.page, self.url = page, url
        self._complaints: list[str] = []
        self._expected: list[str] = []
        page.on("console", lambda said: said.type == "error" and self._complain(said.text))
        page.on("pageerror", lambda error: self._complain(f"Uncaught: {error.stack}"))
        page.on("request", lambda sent: sent.url.startswith(url) or self._complain(sent.url))

    def _complain(self, text: str) -> None:
        self._complaints.append(text)

    def tolerate(self, failure: str) -> None:
        """Chromium itself logs each request that fails, even where the page handles that."""
        self._expected.append(f"Failed to load resource: .*{failure}")

    @property
    def errors(self) -> list[str]:
        return [c for c in self._complaints if not any(re.match(e, c) for e in self._expected)]

    def go(self, route: str) -> None:
        self.page.goto(f"{self.url}/#/{route}")

    def section(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name: str) -> Locator:
        return self.page.get_by_label(name, exact=True)

    def upload(self, name: str, content: str | bytes, field: str = "Module file") -> None:
        data = content.encode() if isinstance(content, str) else content
        self.field(field).set_input_files({"name": name, "mimeType": "", "buffer": data})

    def download(self, link: str) -> tuple[str, bytes]:
        with self.page.expect_download() as started:
            self.page.get_by_role("link", name=link, exact=True).click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    def sign_in(self, key: str = "first-secret-key") -> None:
        self.field("API key").fill(key)
        self.field("API key").press("Enter")
        expect(self.button("Sign out")).to_be_visible()

    @property
    def header(self) -> Locator:
        return self.page.get_by_role("banner")

    @property
    def health(self) -> Locator:
        return self.header.locator(".badge")

    def expect_status(self, status: str) -> None:
        expect(self.page.locator(".byline .badge")).to_have_text(status)

    @property
    def build(self) -> dict:
        """The build whose page is open, as the harness names one."""
        self.page.wait_for_url(re.compile(r"#/builds/\w+"))
        return {"id": re.search(r"#/builds/(\w+)", self.page.url)[1]}

    @property
    def segments(self) -> Locator:
        return self.page.get_by_role("group", name="Segments in run order").get_by_role("button")

    @property
    def rows(self) -> Locator:
        return self.page.locator("table.builds tbody tr")
