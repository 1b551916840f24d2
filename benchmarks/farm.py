"""Two replicas and two workers under load, while each part is in turn stopped or frozen.

.ci/with-farm .venv/bin/python -m benchmarks.farm
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import hlo2trt
from benchmarks.load import Load
from benchmarks.measuring import print_table
from tests.service import modules
from tests.service.harness import Daemon, Deployment, engine_of, new_farm, until
from tests.service.servers import Servers, frozen

FAULT_SECONDS = 20
"""Longer than a lease."""
NAMING_SECONDS = 15


@dataclass
class Fault:
    name: str
    during: Callable[[], AbstractContextManager[object]]
    named_as: str
    """Words of its reason in the status; none for a fault that is not the status's to see."""
    seconds: float = FAULT_SECONDS


@contextmanager
def killed(daemon: Daemon) -> Iterator[None]:
    daemon.kill()
    yield
    daemon.restart()


@contextmanager
def builder_killed(node: Daemon) -> Iterator[None]:
    node.warm_parent.kill()
    yield


@contextmanager
def damaged(farm: Deployment, victims: dict[str, dict], folder: Path) -> Iterator[None]:
    """Zeros in each victim's engine, and one wrong byte in its module. Both must heal."""
    for build in victims.values():
        farm.damage(engine_of(build))
        farm.damage(build["module"], lambda old: old[:-1] + b"?")
        assert farm.fetch(build, "engine").status_code == 410
    yield
    with hlo2trt.Client(farm.url) as client:
        for module in victims:
            client.build(module, folder / "healed.zip")
            hlo2trt.Bundle(folder / "healed.zip").verify()


def faults(servers: Servers, farm: Deployment, folder: Path) -> list[Fault]:
    first, second = farm.nodes
    texts = [make() for make in (modules.tiny, modules.heavy) * 3]
    victims = {text: farm.build(text) for text in texts}
    return [
        *(
            Fault(f"{part} {how}", getattr(getattr(servers, part), how), f"The {part}")
            for part in ("store", "database", "broker")
            for how in ("stopped", "frozen")
        ),
        Fault("worker killed", partial(killed, first), "stopped answering"),
        Fault("worker frozen", partial(frozen, second.process), "stopped answering"),
        Fault("builder killed", partial(builder_killed, first), "The builder", 0),
        Fault("builder frozen", lambda: frozen(second.warm_parent), "The builder"),
        Fault("replica killed", partial(killed, farm.replicas[1]), "", 0),
        Fault("12 files damaged", partial(damaged, farm, victims, folder), "damaged", 0),
    ]


def suffer(fault: Fault, farm: Deployment, load: Load, builds: int) -> tuple[int, float]:
    """Gives the builds that it met, and the seconds until the status named it."""

    def unfinished() -> int:
        status = farm.http.get("/v1/status").json()
        return status["running"] and status["running"] + status["queued"]

    until(lambda: not farm.reasons())
    load.turns.release(builds)
    met, began = until(unfinished), time.monotonic()
    with fault.during():
        while fault.named_as not in farm.reasons() and time.monotonic() < began + 60:
            time.sleep(0.2)
        named_after = time.monotonic() - began
        time.sleep(max(fault.seconds - named_after, 0))
    return met, named_after


def audit(farm: Deployment, client: hlo2trt.Client) -> bool:
    """By the table, the metrics and the processes' own logs."""
    ends = Counter(build.status for build in client.builds())
    records = [record for daemon in farm.daemons for record in daemon.records()]
    finishes = Counter(r["build_id"] for r in records if r["message"] == "finished")
    twice = sum(times > 1 for times in finishes.values())
    replies = Counter(r["status"] for r in records if r["message"] == "request")
    families = text_string_to_metric_families(farm.http.get("/metrics").text)
    endings = sum(s.value for f in families if f.name == "hlo2trt_builds" for s in f.samples)
    print(f"  all builds: {dict(ends)}, finished twice: {twice}, endings counted: {endings:.0f}")
    print(f"  replies: {dict(sorted(replies.items()))}")
    return ends == {"succeeded": endings} and not twice and not replies[500]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--builds", type=int, default=300)
    count, rows = parser.parse_args().builds, []

    with Servers() as servers, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(servers.variables)
        with (
            Deployment(folder := Path(scratch), replicas=2, nodes=2, **new_farm()) as farm,
            hlo2trt.Client(farm.url) as client,
        ):
            urls, every = [replica.url for replica in farm.replicas], faults(servers, farm, folder)
            load = Load(urls, count, invalid_percent=0, turns=threading.Semaphore(0))

            def disturb(_: threading.Event) -> None:
                try:
                    for number, fault in enumerate(every):
                        print(fault.name, file=sys.stderr)
                        rows.append(
                            (fault, *suffer(fault, farm, load, share := count // len(every)))
                        )
                        until(lambda due=share * (number + 1): len(load.builds) >= due, 300)
                finally:
                    load.turns.release(count)

            print(f"{count} builds on 2 replicas and 2 workers took {load.run(disturb):.0f} s")
            sound = [load.report(), audit(farm, client)]
    print_table(
        ["Fault", "Builds queued or running", "Named after, s"],
        ((x.name, str(met), f"{seconds:.1f}" if x.named_as else "") for x, met, seconds in rows),
    )
    in_time = all(seconds <= NAMING_SECONDS for _, _, seconds in rows)
    return 0 if all(sound) and in_time else 1


if __name__ == "__main__":
    sys.exit(main())
