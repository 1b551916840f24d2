"""Two replicas and two workers under load, with one of each killed and the broker restarted.

.ci/with-farm .venv/bin/python -m benchmarks.farm
"""

import argparse
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load import Load
from tests.service.harness import Deployment, new_farm, restart_broker, until


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--builds", type=int, default=200)
    count = parser.parse_args().builds

    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(Path(folder), replicas=2, nodes=2, workers=1, **new_farm()) as farm,
    ):
        load = Load([replica.url for replica in farm.replicas], count)

        def kill_a_busy_worker() -> None:
            until(farm.node.builders)
            farm.node.kill()

        def disturb(done: threading.Event) -> None:
            for share, what, fault in (
                (0.15, "kill -9 a busy worker", kill_a_busy_worker),
                (0.3, "kill -9 a replica, and start it again", farm.api.restart),
                (0.55, "restart the broker, empty", restart_broker),
                (0.7, "start the worker again", farm.node.restart),
            ):
                until(lambda at=share * count: done.is_set() or len(load.builds) >= at, 600)
                print(f"  after {len(load.builds)} builds: {what}")
                fault()

        print(f"{count} builds on 2 replicas and 2 workers")
        print(f"  took {load.run(disturb):.1f} s")
        sound = load.report()

        # Two independent tallies: the workers' own logs, and the table's count of endings.
        records = [record for node in farm.nodes for record in node.records()]
        finishes = Counter(r["build_id"] for r in records if r["message"] == "finished")
        twice = sum(times > 1 for times in finishes.values())
        families = text_string_to_metric_families(farm.http.get("/metrics").text)
        endings = sum(s.value for f in families if f.name == "hlo2trt_builds" for s in f.samples)
        print(f"  finished twice: {twice}, endings recorded: {endings:.0f}")
    return 0 if sound and not twice and endings == count else 1


if __name__ == "__main__":
    sys.exit(main())
