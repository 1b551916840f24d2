"""Sorts ops into as few stages as data dependence allows, alternating between the backends."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value

_LEAVES = (o.Constant, o.Weight, o.Sizes, o.Iota)
_MOVES = o.Move, o.Copy, o.Convert
_LIGHT = *_MOVES, o.Elementwise, o.Concatenate, o.Pad
_LARGEST_ISLAND = 8
ISLAND = "it is too little work to be an engine of its own beside the fallback"


@dataclass
class Cluster:
    in_fallback: bool
    ops: list[Op]


def free_ops(graph: Graph, refused: Container[Op]) -> set[Op]:
    """Constants, shape arithmetic and the like: each segment that needs one computes its own."""
    free: set[Op] = set()
    for op in graph.body.ops:
        light = op.is_a(*_LIGHT) and not op.is_a(o.Copy) and op not in refused
        if op.is_a(*_LEAVES) or (light and all(x.op in free for x in op.operands)):
            free.add(op)
    return free


def clusters(graph: Graph, refused: dict[Op, str], free: set[Op]) -> list[Cluster]:
    """In run order. Adds to `refused` the islands that it hands to the fallback."""
    while True:
        found = min((_staged(graph, refused, free, first) for first in (False, True)), key=len)
        islands = [op for at in range(len(found)) if _is_island(found, at) for op in found[at].ops]
        if not islands:
            return found
        refused.update(dict.fromkeys(islands, ISLAND))


def _staged(graph: Graph, refused: Container[Op], free: set[Op], first: bool) -> list[Cluster]:
    """Each op goes to the earliest stage of its backend. `first`: whether stage 0 is XLA's."""
    ready: dict[Value, int] = {}
    stages: dict[int, list[Op]] = defaultdict(list)
    for op in graph.body.ops:
        stage = max((ready.get(x, 0) for x in op.inputs), default=0)
        for symbol in op.symbols if graph.measured else ():
            source = graph.measured.get(symbol.text)
            if source and source[0].op:  # a size must be known before its segment starts
                stage = max(stage, ready[source[0]] + 1)
        if op not in free:
            stage += (stage + first + (op in refused)) % 2
            stages[stage].append(op)
        ready.update(dict.fromkeys(op.results, stage))
    return [Cluster(bool((stage + first) % 2), stages[stage]) for stage in sorted(stages)]


def _is_island(found: list[Cluster], at: int) -> bool:
    neighbours = found[max(at - 1, 0) : at] + found[at + 1 : at + 2]
    ops = found[at].ops
    if found[at].in_fallback or not neighbours or not all(c.in_fallback for c in neighbours):
        return False
    if all(op.is_a(*_MOVES) for op in ops):
        return True
    return (
        len(neighbours) == 2 and len(ops) <= _LARGEST_ISLAND and all(op.is_a(*_LIGHT) for op in ops)
    )
