"""Real `hlo2trt serve` and `hlo2trt worker` processes, for tests and benchmarks."""

import contextlib
import json
import os
import signal
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil

HLO2TRT = [sys.executable, "-m", "hlo2trt_service"]


def environment(**settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("HLO2TRT_")}
    chosen = {f"HLO2TRT_{name.upper()}": str(value) for name, value in settings.items()}
    return inherited | chosen | {"no_proxy": "127.0.0.1"}


def until(condition: Callable, seconds: float = 60):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def is_gone(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def new_farm() -> dict[str, str]:
    """The settings of an empty farm, on the servers that the environment names."""
    import psycopg

    name, server = f"farm_{uuid.uuid4().hex}", os.environ["FARM_DATABASE_URL"]
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        (number,) = connection.execute("SELECT txid_current()").fetchone()
    return {
        "database_url": f"{server.rpartition('/')[0]}/{name}",
        "broker_url": f"{os.environ['FARM_BROKER_URL']}/{number % 4096}",
        "storage_url": f"{os.environ['FARM_STORAGE_URL']}/{name}",
    }


class Daemon:
    """One process, which can be killed and started again on the same folder and port."""

    def __init__(self, command: str, folder: Path, **settings) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.data = folder / "data"
        self.log_file = folder / "log"
        self._command = command
        self._settings = {"port": 0, "data_dir": self.data} | settings
        self.launch()

    def launch(self) -> None:
        with self.log_file.open("ab") as log:
            self._log_start = log.tell()
            self.process = psutil.Popen(
                [*HLO2TRT, self._command], env=environment(**self._settings), stderr=log
            )

    def await_ready(self) -> "Daemon":
        def greeting():
            assert self.process.poll() is None, self.log_file.read_text()
            recent = self.records(self._log_start)
            return next((r for r in recent if r["message"] in ("listening", "working")), None)

        self.url = until(greeting, 120).get("url")
        if self.url:
            self._settings["port"] = httpx.URL(self.url).port
        return self

    def restart(self) -> None:
        self.kill()
        self.launch()
        self.await_ready()

    def kill(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()

    def records(self, start: int = 0) -> list[dict]:
        *lines, _ = self.log_file.read_bytes()[start:].split(b"\n")
        return [json.loads(line) for line in lines if line.startswith(b'{"time"')]

    @property
    def warm_parent(self) -> psutil.Process:
        return until(lambda: [child for child in self.process.children() if not is_gone(child)])[0]

    def builders(self) -> list[psutil.Process]:
        """The children that are building now."""
        return [child for child in self.warm_parent.children() if not is_gone(child)]


class Deployment:
    """One process; or, given a farm's settings, API replicas and workers that start together."""

    def __init__(self, folder: Path, *, replicas: int = 1, nodes: int = 1, **settings) -> None:
        self.settings = settings
        self.replicas = [Daemon("serve", folder / f"api-{k}", **settings) for k in range(replicas)]
        self.nodes = self.replicas
        if "broker_url" in settings:
            self.nodes = [Daemon("worker", folder / f"node-{k}", **settings) for k in range(nodes)]
        self.daemons = {*self.replicas, *self.nodes}
        try:
            for daemon in self.daemons:
                daemon.await_ready()
        except BaseException:
            self._kill()
            raise
        self.api, self.node = self.replicas[0], next(iter(self.nodes), None)
        self.url = self.api.url
        key = settings.get("api_keys", "").partition(",")[0]
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def __enter__(self) -> "Deployment":
        return self

    def __exit__(self, *_) -> None:
        self.http.close()
        self._kill()

    def _kill(self) -> None:
        for daemon in self.daemons:
            daemon.kill()

    def post(self, module, *, options=None, samples=(), name="model.mlir", headers=None, **query):
        files = [("module", (name, module)), *(("samples", ("s.npz", each)) for each in samples)]
        data = {"options": json.dumps(options or {})}
        return self.http.post("/v1/builds", params=query, files=files, data=data, headers=headers)

    def submit(self, module, **arguments) -> dict:
        reply = self.post(module, **arguments)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def build(self, module, **arguments) -> dict:
        return self.submit(module, wait=100, **arguments)

    def get(self, build: dict, wait: float = 0) -> dict:
        return self.fetch(build, "", params={"wait": wait}).raise_for_status().json()

    def finish(self, build: dict) -> dict:
        return self.get(build, wait=100)

    def fetch(self, build: dict, what: str, **arguments) -> httpx.Response:
        return self.http.get(f"/v1/builds/{build['id']}/{what}".rstrip("/"), **arguments)

    def reasons(self) -> str:
        return "\n".join(self.http.get("/v1/status").raise_for_status().json()["reasons"])

    def pause_next_builder(self, start: Callable):
        """Calls `start`, and freezes the child that follows. Returns its value and the child."""
        before = {child for node in self.nodes for child in node.builders()}
        started = start()
        (child,) = until(lambda: {c for node in self.nodes for c in node.builders()} - before)
        # Frozen before it starts its task, it would not yet have tied its life to its parent's.
        until(lambda: child.num_threads() > 1)
        child.send_signal(signal.SIGSTOP)
        return started, child

    @contextlib.contextmanager
    def held(self, module, **arguments):
        """A build that stays `running` until its child is resumed or the block ends."""
        build, child = self.pause_next_builder(lambda: self.submit(module, **arguments))
        try:
            yield build, child
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.resume()

    def damage(self, sha256: str, how: Callable[[bytes], bytes] = lambda old: bytes(len(old))):
        """Rewrites a stored file behind the service's back; by default with zeros."""
        if url := self.settings.get("storage_url"):
            import obstore.store

            bucket = obstore.store.from_url(url, client_options={"allow_http": True})
            bucket.put(sha256, how(bytes(bucket.get(sha256).bytes())), use_multipart=False)
        else:
            path = self.api.data / "blobs" / sha256[:2] / sha256
            path.write_bytes(how(path.read_bytes()))


def engine_of(build: dict) -> str:
    """Its digest."""
    return next(file["sha256"] for file in build["files"] if file["name"].endswith(".engine"))
