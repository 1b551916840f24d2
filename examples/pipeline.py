"""A CI step: builds and checks every module in a folder at once, and fails if any of them does.

    python pipeline.py MODULES ENGINES

NAME.mlir takes its options from NAME.json, if there is one. The service and its key are named by
HLO2TRT_SERVER and HLO2TRT_API_KEY. A module that has not changed is neither sent nor built again.
"""

import json
import os
import sys
from pathlib import Path

import hlo2trt


def submit(client: hlo2trt.Client, module: Path) -> hlo2trt.Build:
    beside = module.with_suffix(".json")
    options = json.loads(beside.read_bytes()) if beside.exists() else {}
    labels = {"commit": os.environ.get("COMMIT", "unknown")}
    return client.submit(module, options | {"check": True}, labels=labels, single_engine=True)


def collect(client: hlo2trt.Client, build: hlo2trt.Build, engines: Path) -> bool:
    build = client.wait(build, timeout=3600)
    if build.status != "succeeded":
        print(f"{build.name}: {build.error.detail if build.error else build.status}")
        return False
    client.download_engine(build, engines / Path(build.name).with_suffix(".engine"))
    print(f"{build.name}: {'cached' if build.cached else 'built'}")
    return True


def main(modules: Path, engines: Path) -> None:
    if not (paths := sorted(modules.glob("*.mlir"))):
        sys.exit(f"{modules} holds no .mlir file.")
    engines.mkdir(parents=True, exist_ok=True)
    with hlo2trt.Client(retry_seconds=300) as client:
        builds = [submit(client, path) for path in paths]
        if failed := [build.name for build in builds if not collect(client, build, engines)]:
            sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
