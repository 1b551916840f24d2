"""Closes clusters into segments: explicit inputs and outputs, and nothing else shared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hlo2trt.manifest import Size
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F64, I32, I64, LARGEST_RANK, TensorType
from hlo2trt_plan.program import Program
from hlo2trt_plan.segmentation.clusters import Cluster, clusters, free_ops
from hlo2trt_plan.sizes.expressions import Dim, Symbol, as_atom


class Source(NamedTuple):
    """Where a segment reads a size: an axis of an input, or else an element of one."""

    value: Value
    axis: int | None = None
    element: int = 0


@dataclass
class Segment:
    in_fallback: bool
    ops: list[Op]
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    sizes: Mapping[str, Size]
    host: dict[str, Symbol | None] = field(default_factory=dict)
    """The inputs whose values decide shapes; for one that only carries a size, its variable."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The program's outputs that may overwrite an input."""
    computed: Mapping[str, Source] = field(default_factory=dict)
    """The sizes that it computes itself, and cuts its outputs to."""

    def source(self, size: Dim) -> Source | None:
        """Where to read the size. For a lone variable there is always a place, made if need be."""
        for value in self.inputs.values():
            if size in value.shape:
                return Source(value, value.shape.index(size))
        if not isinstance(symbol := as_atom(size), Symbol):
            return None
        if symbol.text in self.computed:
            return self.computed[symbol.text]
        place = self.sizes[symbol.text]
        value_there = self.inputs.get(place.tensor)
        if value_there and place.axis is not None:
            return Source(value_there, place.axis)
        if value_there and not value_there.op and value_there.dtype in (I32, I64):
            self.host[place.tensor] = None
            return Source(value_there, None, place.element or 0)
        name = f"size:{symbol.text}"
        self.host[name] = symbol
        return Source(self.inputs.setdefault(name, Value(TensorType((1,), I64))))


def with_copies(program: Program) -> Program:
    """Copies each result or measured value that no segment would otherwise produce."""
    graph = program.graph
    ops, free, copies = list(graph.body.ops), free_ops(graph, ()), dict[Value, Value]()
    measured = [value for value, _ in graph.measured.values() if value.op]
    for value in (*measured, *graph.body.results):
        if (not value.op or value.op in free) and value not in copies:
            copy = Op(o.Copy(), [value], origin=value.op.origin if value.op else Origin())
            ops.insert(
                ops.index(value.op) + 1 if value.op and value in measured else len(ops), copy
            )
            copies[value] = copy.result
    body = Region(graph.body.arguments, ops, [copies.get(x, x) for x in graph.body.results])
    sources = {k: (copies.get(x, x) if x.op else x, at) for k, (x, at) in graph.measured.items()}
    return replace(program, graph=replace(graph, body=body, measured=sources))


def engine_can_take(value: Value) -> bool:
    return value.rank <= LARGEST_RANK and value.dtype != F64 and value.dtype.kind != "c"


def _names_and_sizes(program: Program) -> tuple[dict[Value, str], dict[str, Size]]:
    graph = program.graph
    names = dict(zip(graph.body.results, program.output_names))
    names |= zip(graph.body.arguments, program.argument_names)
    return names, program.bounds.sizes | {
        name: Size(name=name, tensor=names.setdefault(value, f"tmp:{len(names)}"), element=element)
        for name, (value, element) in graph.measured.items()
    }


def whole(program: Program) -> Segment:
    """Every op in one segment."""
    body = program.graph.body
    inputs, outputs = (
        zip(program.argument_names, body.arguments),
        zip(program.output_names, body.results),
    )
    sizes, measured = _names_and_sizes(program)[1], program.graph.measured
    cut = _sizes_of_cuts(program)
    computed = {name: Source(measured[name][0], None, measured[name][1]) for name in cut}
    return Segment(
        False, [*body.ops], dict(inputs), dict(outputs), sizes | cut, {}, program.aliases, computed
    )


def _sizes_of_cuts(program: Program) -> dict[str, Size]:
    """Each computed size as an axis of an output, if they serve only to cut the outputs."""
    graph = program.graph
    names = {name for name, (value, _) in graph.measured.items() if value.op}
    users = (op for op in graph.body.ops if names and any(x.text in names for x in op.symbols))
    if not all(op.is_a(o.Cut) for op in users):
        return {}
    found = {
        str(size): Size(name=str(size), tensor=name, axis=axis)
        for name, x in zip(program.output_names, graph.body.results)
        for axis, size in enumerate(x.shape)
        if str(size) in names
    }
    return found if found.keys() == names else {}


def segment(program: Program, refused: dict[Op, str]) -> list[Segment]:
    """The program must have its copies."""
    graph = program.graph
    free = free_ops(graph, refused)
    found = clusters(graph, refused, free)
    names, sizes = _names_and_sizes(program)
    order = {op: index for index, op in enumerate(graph.body.ops)}
    closed = [sorted(_with_free_ops(cluster, free), key=order.__getitem__) for cluster in found]
    needs = [Region([], ops, []).captures for ops in closed]
    measured = [value for value, _ in graph.measured.values()]
    crossing = dict.fromkeys([*measured, *(value for need in needs for value in need)])
    for value in crossing:
        names.setdefault(value, f"tmp:{len(names)}")

    segments = []
    for cluster, ops, need in zip(found, closed, needs):
        own = {result for op in cluster.ops for result in op.results}
        outputs = {name: x for name, x in zip(program.output_names, graph.body.results) if x in own}
        outputs |= {names[value]: value for value in crossing if value in own}
        alone = len(found) == 1 and all(engine_can_take(x) for x in graph.body.arguments)
        read: Sequence[Value] = graph.body.arguments if alone else need
        inputs = {names[value]: value for value in sorted(read, key=lambda value: value.serial)}
        segments.append(
            Segment(cluster.in_fallback, ops, inputs, outputs, sizes, {}, program.aliases)
        )
    return segments


def _with_free_ops(cluster: Cluster, free: set[Op]) -> set[Op]:
    ops, pending = set(cluster.ops), list(cluster.ops)
    while pending:
        for value in pending.pop().inputs:
            if value.op and value.op in free and value.op not in ops:
                ops.add(value.op)
                pending.append(value.op)
    return ops
