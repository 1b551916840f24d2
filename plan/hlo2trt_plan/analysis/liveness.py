"""Which ops matter, and how often each value is read."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.sizes.expressions import Symbol


def without_dead_code(graph: Graph) -> Graph:
    live: set[Value] = set()
    body = _sweep(graph.body, live, graph.measured)
    used = {symbol.text for op in body.ops for symbol in op.symbols} if graph.measured else set()
    return Graph(
        body,
        graph.facts,
        {name: source for name, source in graph.measured.items() if name in used},
        {earlier: value for earlier, value in graph.watched.items() if value in live},
        graph.departures,
        graph.notes,
    )


def prune(region: Region, measured: Mapping[str, tuple[Value, int]] = {}) -> Region:
    """The region without the ops that its results do not need."""
    return _sweep(region, set(), measured)


def _sweep(region: Region, live: set[Value], measured: Mapping[str, tuple[Value, int]]) -> Region:
    def keep(values: Sequence[Value], symbols: Iterable[Symbol] = ()) -> None:
        live.update(values)
        if measured:  # a tensor of sizes stands outside the region that computes them
            listed = (s for x in values if x.op and x.op.is_a(o.Sizes) for s in x.op.symbols)
            live.update(measured[s.text][0] for s in (*symbols, *listed) if s.text in measured)

    keep(region.results)
    kept: list[Op] = []
    for op in reversed(region.ops):
        if not live.isdisjoint(op.results):
            kept.append(op)
            keep(op.inputs, op.symbols if measured else ())
    return Region(region.arguments, kept[::-1], region.results)


def use_counts(region: Region) -> Counter[Value]:
    counts = Counter(region.results)
    for op in region.walk():
        counts.update(op.operands)
        for inner in op.regions:
            counts.update(inner.results)
    return counts
