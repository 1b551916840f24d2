"""Starts the service, builds a transformer block through HTTP with a check, and stops it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

import hlo2trt

ENGINE = Path("transformer.engine").resolve()
OPTIONS = {"dims": {"batch": "1:4:16", "sequence": "1:64:256"}, "check": True}


@contextmanager
def service() -> Iterator[str]:
    """Its address. It has default settings, a free port and a data folder that is thrown away."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HLO2TRT_")}
    command = [Path(sys.executable).with_name("hlo2trt"), "serve", "--port", "0", "--data-dir"]
    with (
        tempfile.TemporaryDirectory() as data,
        subprocess.Popen([*command, data], env=environment, stderr=subprocess.PIPE) as process,
    ):
        assert process.stderr
        try:
            for line in process.stderr:
                if not line.startswith(b"{"):
                    sys.stderr.buffer.write(line)
                elif (record := json.loads(line))["message"] == "listening":
                    yield record["url"]
                    return
            sys.exit("The service did not start.")
        finally:
            process.terminate()
            process.communicate()


def main() -> None:
    with service() as url, hlo2trt.Client(url) as client:
        print(f"The service is listening on {url}.", flush=True)
        module = httpx.get(f"{url}/examples/transformer.mlir").raise_for_status().content
        build = client.build(module, ENGINE, OPTIONS, name="transformer.mlir", progress=True)
    for check in build.checks:
        print(
            f"Sample {check.sample}: the {check.checked} {check.verdict} against XLA, "
            f"largest error {check.max_abs_error:.2g}."
        )
    print(f"The service has stopped. The engine is {ENGINE} ({ENGINE.stat().st_size:,} bytes).")


if __name__ == "__main__":
    os.environ["no_proxy"] = "127.0.0.1"
    main()
