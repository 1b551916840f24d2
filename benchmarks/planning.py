"""How planning time grows with the number of ops: reading and a dry run, by stage.

.venv/bin/python -m benchmarks.planning [GRAPH...]
"""

import argparse
import itertools
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks import graphs
from benchmarks.measuring import in_child, print_machine, print_table, verdict
from hlo2trt.options import Options
from hlo2trt_conversions.driver import compiler, planning, reporting
from hlo2trt_conversions.network import backends
from hlo2trt_plan.pipeline import optimise
from hlo2trt_plan.segmentation.segments import with_copies
from hlo2trt_service.builder.child import STACK_BYTES

GRAPHS = {
    each.__name__: each
    for each in (graphs.transformer, graphs.chain, graphs.concatenations, graphs.fallbacks)
}
STAGES = ("Read", "Plan", "Convert", "Report")
MOST_GROWTH = 1.5
"""Of the time for each op, from the smallest size to the largest. Quadratic would give 10."""


@dataclass
class Timing:
    ops: int
    segments: int
    stages: list[float]
    """CPU seconds."""
    seconds: float

    @property
    def microseconds_per_op(self) -> float:
        return sum(self.stages) / self.ops * 1e6


def dry_run(module: Path, ops: int) -> Timing:
    """The steps of `compiler.read` and `compiler.dry_run`, with the clock read between them."""
    options = Options(force_fallback=["fft"])
    began, marks = time.perf_counter(), [time.process_time()]
    backend = backends.backend(options.backend)
    source = compiler.read(module, options, scratch=module.parent)
    marks.append(time.process_time())
    program = with_copies(optimise(source.module, options, source.limits))
    marks.append(time.process_time())
    planned = planning.plan(program, backend, options)
    marks.append(time.process_time())
    reporting.report(source, planned, reporting.manifest(source, planned, backend.target(options)))
    marks.append(time.process_time())
    stages = [end - start for start, end in itertools.pairwise(marks)]
    return Timing(ops, len(planned.segments), stages, time.perf_counter() - began)


def as_a_worker(module: Path, ops: int) -> Timing:
    """With a worker's native stack, and Python's own recursion limit."""
    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(dry_run, module, ops).result()


def measure(graph: str, ops: int) -> Timing:
    print(graph, ops, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        (module := Path(folder, "module.mlir")).write_text(text := GRAPHS[graph](ops))
        return in_child(as_a_worker, module, text.count(" = stablehlo."))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=f"of {', '.join(GRAPHS)}")
    parser.add_argument("--ops", nargs="+", type=int, default=[5_000, 15_000, 50_000])
    arguments = parser.parse_args()
    if unknown := set(arguments.graphs) - GRAPHS.keys():
        parser.error(f"there is no graph {unknown.pop()}")

    compiler.warm_up()
    rows, growths = [], {}
    for graph in arguments.graphs or GRAPHS:
        timings = [measure(graph, ops) for ops in sorted(arguments.ops)]
        growths[graph] = timings[-1].microseconds_per_op / timings[0].microseconds_per_op
        for t in timings:
            seconds = (f"{each:.2f}" for each in (*t.stages, sum(t.stages), t.seconds))
            counts = (f"{t.ops:,}", f"{t.segments:,}")
            rows.append([graph, *counts, *seconds, f"{t.microseconds_per_op:.0f}"])

    print_machine()
    print_table(["Graph", "Ops", "Segments", *STAGES, "Total", "Elapsed", "µs per op"], rows)
    print_table(
        ["Graph", "Time per op, largest / smallest", "Target, at most"],
        (
            (graph, f"{growth:.2f}x", f"{MOST_GROWTH:.2f}x, {verdict(growth <= MOST_GROWTH)}")
            for graph, growth in growths.items()
        ),
    )
    return 0 if max(growths.values()) <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
