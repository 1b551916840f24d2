"""The curl and Python lines: they name the user's files, and a failure keeps the old result."""

import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.harness import HLO2TRT, environment

pytestmark = pytest.mark.slow

SHELLS = [shell for shell in ("sh", "bash", "zsh") if shutil.which(shell)]
OLD = b"last week's result"


def lines(tab, language):
    tab.button(language).click()
    return tab.field("Command").text_content()


def run(folder, *command):
    return subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)


@contextmanager
def impostor(reply):
    """A server that answers every request with these bytes. With none, it is away."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(reply)

    with HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.server_bind()
        if reply:
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            if reply:
                server.shutdown()


MISHAPS = {
    "onnect": None,
    "remaining": b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf an engine",
    "redirects": b"HTTP/1.1 302 Found\r\nLocation: /sign-in\r\nContent-Length: 2\r\n\r\nhi",
    "Bad gateway": b"HTTP/1.1 502 No\r\nContent-Length: 11\r\n\r\nBad gateway",
}


@pytest.mark.parametrize("output", ["my model.engine", "my model.zip"])
def test_a_failure_keeps_the_old_output_and_says_why(site, visit, tmp_path, output):
    module, name = modules.tiny(), "my model.mlir"
    options = {"tf32": True}
    build = site.build(module, name=name, options=options, single_engine="engine" in output)
    tab = visit(site, f"builds/{build['id']}")
    curl, python = lines(tab, "curl"), lines(tab, "Python")
    (result := tmp_path / output).write_bytes(OLD)
    (source := tmp_path / name).write_text("nonsense")

    def assert_fails(said, *command):
        ended = run(tmp_path, *command)
        assert (ended.returncode != 0, said in ended.stderr) == (True, True), ended.stderr
        assert (result.read_bytes(), {*tmp_path.iterdir()}) == (OLD, {result, source})

    assert_fails("InvalidModuleError", sys.executable, "-c", python)
    assert_fails("nonsense", *HLO2TRT, "build", name, "-o", output, "--server", site.url)
    for shell in SHELLS:
        assert_fails('"invalid_module"', shell, "-c", curl)
        assert_fails("tf99: unknown name", shell, "-c", curl.replace("tf32", "tf99"))
        for said, reply in MISHAPS.items():
            with impostor(reply) as url:
                assert_fails(said, shell, "-c", curl.replace(site.url, url))

    source.write_text(module)
    expected = site.fetch(build, "engine" if "engine" in output else "bundle").content
    for shell in SHELLS:
        result.write_bytes(OLD)
        assert run(tmp_path, shell, "-c", curl).returncode == 0
        assert (result.read_bytes(), {*tmp_path.iterdir()}) == (expected, {result, source})


def test_the_lines_and_the_cards_have_the_real_names(site, visit, tmp_path):
    row = np.ones((1, 4), "f4")
    files = [
        ("module", "step one.mlir", modules.remembering(1).encode()),
        ("weights", "-w; 'é'.npz", modules.npz(w=np.random.default_rng().random((4, 4), "f4"))),
        ("weights", 'b,"$x".npz', modules.npz(b=row)),
        ("samples", "io.npz", modules.npz(x=row, total=row)),
        ("samples", "io.npz", modules.npz(x=row * 2, total=row)),
        ("samples", None, modules.npz(x=row * 3, total=row)),
    ]
    form = [(field, (name, content)) for field, name, content in files]
    first = site.http.post("/v1/builds?wait=100&names=module", files=form).json()
    assert first["status"] == "succeeded", first["error"]
    tab = visit(site, f"builds/{first['id']}")
    shown = [*(name for _, name, _ in files[1:5]), "a file with no name"]
    expect(tab.section("Details").get_by_role("listitem")).to_have_text(shown)
    expect(tab.section("Downloads")).to_contain_text("io.npz, as it was sent")
    expect(tab.section("Repeat this build")).to_contain_text("in place of io-2.npz, sample-2.npz:")

    names = [*(name for _, name, _ in files[:4]), "io-2.npz", "sample-2.npz"]
    for name, (*_, content) in zip(names, files):
        (tmp_path / name).write_bytes(content)
    for language, interpreter in [*(("curl", x) for x in SHELLS), ("Python", sys.executable)]:
        ended = run(tmp_path, interpreter, "-c", lines(tab, language))
        assert ended.returncode == 0, ended.stderr
        (again,) = site.http.get("/v1/builds?limit=1").json()["builds"]
        assert (again["attempts"], [*again["file_names"].values()]) == (0, names[1:])


def test_a_cache_hit_shows_the_lines_of_its_own_module(site, visit):
    module = modules.attention("one.py")
    site.build(module, name="one.mlir")
    hit = site.build(module.replace('"one.py":4', '"two.py":7'), name="two.mlir")
    tab = visit(site, f"builds/{hit['id']}")
    expect(tab.section("Stages")).to_contain_text("came from the cache")
    expect(tab.section("Plan")).to_contain_text("line 70")
    expect(tab.section("Kernels")).to_contain_text("two.py:70")
    expect(tab.page.get_by_role("main")).not_to_contain_text(re.compile("one.py|line 40"))
