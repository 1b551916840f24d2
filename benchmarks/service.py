"""The service on loopback: durability, cache, overhead, responsiveness and listing.

.venv/bin/python -m benchmarks.service --model resnet50.mlirbc [PART...]
"""

import argparse
import contextlib
import hashlib
import itertools
import multiprocessing
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
import sqlalchemy as sql

import hlo2trt
from benchmarks.load import CLIENTS, Load
from hlo2trt_service.database import Database, tables
from tests.service import modules
from tests.service.harness import Deployment, until

MiB = 2**20


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def durability(folder: Path, arguments: argparse.Namespace) -> bool:
    """Mixed builds while builders, the warm parent and the service get `kill -9` in turn."""
    with Deployment(folder) as service:
        load, kills = Load([service.url], arguments.builds), []

        def kill_builder() -> None:
            for child in service.node.builders()[:1]:
                with contextlib.suppress(psutil.NoSuchProcess):  # It may have just ended.
                    child.kill()
                    kills.append("builder")

        def kill_parent() -> None:
            service.node.warm_parent.kill()
            kills.append("warm parent")

        def kill_service() -> None:
            service.api.restart()
            kills.append("service")

        def disturb(done: threading.Event) -> None:
            for fault in itertools.cycle([kill_builder, kill_service, kill_builder, kill_parent]):
                due = len(load.builds) + 20
                until(lambda at=due: done.is_set() or len(load.builds) >= at, 600)
                if done.wait(random.random() / 10):
                    return
                fault()

        print(f"  {load.count} builds from {CLIENTS} clients took {load.run(disturb):.1f} s")
        print(f"  kills: { {kind: kills.count(kind) for kind in sorted(set(kills))} }")
        return load.report()


def cache(folder: Path, arguments: argparse.Namespace) -> bool:
    """A large model built cold, then asked for again by its digest."""
    model = arguments.model.read_bytes()
    by_digest = {"module": hashlib.sha256(model).hexdigest()}
    with Deployment(folder) as service:
        service.build(modules.tiny())

        def ask(**body: object) -> dict:
            build = service.http.post("/v1/builds?wait=100", **body).json()
            assert build["status"] == "succeeded", build
            return build

        # httpx is slow to send one large bytes object, which would flatter the cache.
        chunks = [model[at : at + MiB] for at in range(0, len(model), MiB)]
        colds = []
        for _ in range(3):
            for build in service.http.get("/v1/builds").json()["builds"]:
                service.http.delete(f"/v1/builds/{build['id']}")
            colds.append(milliseconds(lambda: ask(content=iter(chunks))))
        (build,) = service.http.get("/v1/builds").json()["builds"]
        cold = median(colds)
        hit = median(milliseconds(lambda: ask(json=by_digest)) for _ in range(20))
        assert ask(json=by_digest)["cached"] and not build["cached"]
        download = milliseconds(lambda: service.fetch(build, "engine").raise_for_status())
    stages = ", ".join(f"{stage['name']} {stage['seconds']:.2f} s" for stage in build["stages"])
    print(f"  cold: {cold:.0f} ms ({stages}), peak {build['peak_memory_bytes'] / MiB:.0f} MiB")
    print(f"  hit by digest: {hit:.1f} ms, {hit / cold:.2%} of cold (target: under 2%)")
    print(f"  the engine's download, in either case: {download:.0f} ms")
    return hit / cold < 0.02


def overhead(folder: Path, arguments: argparse.Namespace) -> bool:
    """A tiny module through `/v1/engines`, against the same network given straight to TensorRT."""
    import tensorrt_rtx as trt

    logger = trt.Logger()

    def bare() -> None:
        builder = trt.Builder(logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        x = network.add_input("in0", trt.float32, (4,))
        weights = np.array([modules.fresh()], np.float32)
        bias = network.add_constant((1,), weights).get_output(0)
        total = network.add_elementwise(x, bias, trt.ElementWiseOperation.SUM).get_output(0)
        network.mark_output(network.add_activation(total, trt.ActivationType.TANH).get_output(0))
        assert builder.build_serialized_network(network, builder.create_builder_config())

    with Deployment(folder) as service:

        def served() -> None:
            service.http.post("/v1/engines", content=modules.tiny()).raise_for_status()

        pairs = []
        for _ in range(45):
            time.sleep(0.05)
            pairs.append((milliseconds(bare), milliseconds(served)))
    alone, whole = (median(times) for times in zip(*pairs[5:]))
    print(f"  bare builder: {alone:.0f} ms, round trip: {whole:.0f} ms")
    print(f"  overhead: {whole - alone:.0f} ms (target: under 100)")
    return whole - alone < 100


def _upload(url: str, mebibytes: int) -> None:
    def form():
        yield b'--boundary\r\nContent-Disposition: form-data; name="module"\r\n\r\n'
        yield from itertools.repeat(random.randbytes(MiB), mebibytes)
        yield b"\r\n--boundary--\r\n"

    headers = {"Content-Type": "multipart/form-data; boundary=boundary"}
    reply = httpx.post(
        f"{url}/v1/builds", content=form(), headers=headers, timeout=600, trust_env=False
    )
    reply.raise_for_status()


def responsiveness(folder: Path, arguments: argparse.Namespace) -> bool:
    """`/healthz` while every worker builds and a large file is uploaded."""
    with Deployment(folder) as service:
        busy = [service.submit(modules.endless()) for _ in range(2)]
        until(lambda: len(service.node.builders()) == 2)
        spawn = multiprocessing.get_context("spawn")
        uploader = spawn.Process(target=_upload, args=(service.url, arguments.upload_mib))
        uploader.start()
        until(lambda: any(service.api.data.glob("scratch/*/module-0")))
        began, times, memory = time.perf_counter(), [], 0
        while uploader.is_alive():
            times.append(milliseconds(lambda: service.http.get("/healthz").raise_for_status()))
            memory = max(memory, service.api.process.memory_info().rss)
            time.sleep(0.005)
        seconds = time.perf_counter() - began
        assert uploader.exitcode == 0
        assert all(service.get(build)["status"] == "running" for build in busy)
    p99 = np.percentile(times, 99)
    print(f"  {arguments.upload_mib} MiB in {seconds:.1f} s; API process: {memory / MiB:.0f} MiB")
    print(f"  {len(times)} probes: median {median(times):.1f} ms, p99 {p99:.1f} ms (target: 50)")
    return bool(p99 < 50)


def listing(folder: Path, arguments: argparse.Namespace) -> bool:
    """Lists, with 100,000 copies of a real build's rows stored."""
    count = 100_000
    with Deployment(folder) as service:
        service.build(modules.tiny())
        _multiply(service.api.data / "jobs.sqlite", count)
        slowest = 0.0
        for url in (
            "/v1/builds",
            "/v1/builds?cursor=1000",
            "/v1/builds?status=failed",
            "/v1/builds?status=queued&status=running",
            "/v1/builds?status=succeeded&status=failed",
            "/v1/builds?label=team=7",
            "/v1/builds?label=run=77",
            "/v1/builds?label=run=77&label=team=7",
            "/v1/builds?search=nowhere",
            "/v1/builds?count=true",
            "/v1/builds?count=true&cursor=1000",
            "/v1/builds?count=true&status=succeeded&status=failed",
            "/v1/builds?count=true&status=succeeded&cursor=1000",
            "/v1/builds?count=true&label=team=7&cursor=1000",
            "/v1/builds?count=true&label=team=7&status=succeeded",
            "/v1/builds?count=true&search=model&cursor=1000",
            "/v1/builds?count=true&search=nowhere",
            "/v1/builds?count=true&evicted=true",
            "/v1/status",
            "/metrics",
        ):
            took = median(
                milliseconds(lambda url=url: service.http.get(url).raise_for_status())
                for _ in range(7)
            )
            slowest = max(slowest, took)
            print(f"  {url:55} {took:6.1f} ms")
    return slowest < 250


def _multiply(file: Path, count: int) -> None:
    with contextlib.closing(Database(f"sqlite:///{file}")) as database, database.write() as write:
        model = write.execute(sql.select(tables.builds)).one()._asdict()
        outputs = [row._asdict() for row in write.execute(sql.select(tables.files))]
        builds, labels, files = [], [], []
        for number in range(2, count + 1):
            name, pairs = f"{number:020x}", {"team": str(number % 10), "run": str(number)}
            builds.append(
                model
                | {"number": number, "id": name, "search": f"{name}\nmodel.mlir\n{pairs}"}
                | {"status": "succeeded" if number % 100 else "failed", "request_key": name}
                | {key: model[key] - (count - number) * 10 for key in ("started_at", "finished_at")}
            )
            labels += [{"number": number, "key": k, "value": v} for k, v in pairs.items()]
            files += [output | {"build_id": name} for output in outputs]
        for table, rows in (
            (tables.builds, builds),
            (tables.labels, labels),
            (tables.files, files),
        ):
            write.execute(table.insert(), rows)


PARTS = {part.__name__: part for part in (durability, cache, overhead, responsiveness, listing)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--model", type=Path, help="a large module, for the cache part")
    parser.add_argument("--builds", type=int, default=500)
    parser.add_argument("--upload-mib", type=int, default=1024)
    arguments = parser.parse_args()
    chosen = arguments.parts or list(PARTS)
    if unknown := set(chosen) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    if "cache" in chosen and not arguments.model:
        parser.error("the cache part needs --model")

    print(f"hlo2trt {hlo2trt.__version__}, {multiprocessing.cpu_count()} cores")
    missed = []
    for name in chosen:
        print(f"{name}: {PARTS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            missed += [] if PARTS[name](Path(folder), arguments) else [name]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target was met.")
    return len(missed)


if __name__ == "__main__":
    sys.exit(main())
