"""A throwaway PostgreSQL, Redis and S3 server on loopback, which can be stopped and frozen.

`python -m tests.service.servers COMMAND...` runs a command beside them; see `.ci/with-farm`.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import psycopg
import redis

from tests.service.harness import until


class Server:
    """It keeps its port and its folder from one start to the next."""

    stop_signal = signal.SIGTERM
    user = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        # Bound throughout, so that no other program takes the port while the server is stopped.
        self._claim = socket.socket()
        self._claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._claim.bind(("127.0.0.1", 0))
        self.port = self._claim.getsockname()[1]

    def launch(self) -> None:
        with (self.folder.parent / "log").open("ab") as log:
            self.process = psutil.Popen(
                [*map(str, self.command())], cwd=self.folder, user=self.user, stdout=log, stderr=log
            )

    def await_ready(self) -> None:
        def answers():
            assert self.process.poll() is None, (self.folder.parent / "log").read_text()
            with contextlib.suppress(psycopg.Error, redis.RedisError, httpx.TransportError):
                self.ping()
                return True

        until(answers)

    def stop(self) -> None:
        if self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def close(self) -> None:
        self.stop()
        self._claim.close()

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.launch()
            self.await_ready()

    def frozen(self):
        return frozen(self.process, with_children=True)


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # It ends every session, and recovers as from a crash.
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.url = f"postgresql://hlo2trt@127.0.0.1:{self.port}/postgres"
        self._bin = max(Path("/usr/lib/postgresql").glob("*/bin"))
        if self.user:
            shutil.chown(folder, self.user)
        arguments = "-D . -U hlo2trt -A trust -E UTF8 --no-locale --no-sync"
        initdb = [self._bin / "initdb", *arguments.split()]
        subprocess.run(initdb, cwd=folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def command(self):
        return self._bin / "postgres", "-D", ".", "-h", "127.0.0.1", "-p", self.port, "-k", ""

    def ping(self):
        psycopg.connect(self.url).close()


class Redis(Server):
    """It keeps nothing."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def command(self):
        place = "--bind", "127.0.0.1", "--port", self.port
        return "redis-server", *place, "--save", "", "--databases", 4096

    def ping(self):
        with redis.from_url(self.url, retry=None) as client:
            client.ping()


class S3(Server):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def command(self):
        return sys.executable, "-P", Path(__file__).with_name("s3_server.py"), self.port

    def ping(self):
        httpx.head(f"{self.url}/hlo2trt", trust_env=False).raise_for_status()


class Servers:
    def __enter__(self) -> "Servers":
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder.chmod(0o711)
            made = [kind(folder / kind.__name__) for kind in (S3, Redis, Postgres)]
            for server in made:
                server.launch()
                stack.callback(server.close)
            for server in made:
                server.await_ready()
            self.store, self.broker, self.database = made
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_) -> None:
        self._stack.close()

    @property
    def variables(self) -> dict[str, str]:
        """For whatever is to use the store."""
        return {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.store.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "FARM_DATABASE_URL": self.database.url,
            "FARM_BROKER_URL": self.broker.url,
            "FARM_STORAGE_URL": "s3://hlo2trt",
        }


@contextlib.contextmanager
def frozen(process: psutil.Process, *, with_children: bool = False):
    process.suspend()
    children = process.children(recursive=True) if with_children else []
    try:
        _signal_all(children, signal.SIGSTOP)
        yield
    finally:
        _signal_all([*children, process], signal.SIGCONT)


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with Servers() as servers:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
        sys.exit(subprocess.call(sys.argv[1:], env=inherited | servers.variables))
