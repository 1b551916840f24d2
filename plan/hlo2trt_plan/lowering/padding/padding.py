"""The pass that pads. Only the results are cut to their true sizes, as the last step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from hlo2trt.errors import UnsupportedError
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.lowering.padding.extents import Extents, resized
from hlo2trt_plan.lowering.padding.ops import on_padded
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.sizes.expressions import Dim, Symbol, as_atom, bounds, symbols, variable
from hlo2trt_plan.sizes.intervals import Interval

_MOST_ELEMENTS = 2**31 - 1
NOT_PADDED = "So the size is computed in one segment and used in the next."


def padded(
    graph: Graph,
    requirements: Iterable[Requirement],
    limits: Limits,
    remedy: Callable[[], str] = str,
) -> Graph:
    """If an op cannot be padded, the graph stays as it is with a note, unless it has to be."""
    given = {k: source for k, source in graph.measured.items() if source[0] in graph.body.arguments}
    computed = {k: source for k, source in graph.measured.items() if k not in given}
    if not computed:
        return graph
    padding = _Padding(computed, given)
    try:
        found = padding.graph(replace(graph, measured=given), BASIC, limits)
    except UnsupportedError as error:
        op = padding.current.origin
        fault = f"{op.title} has a size that depends on data, and {error}"
        if has_inner_sizes(graph):
            advice = "Inside a loop or branch, such a size cannot start another segment."
            raise UnsupportedError.because(op.own.cause(f"{fault}."), advice=advice) from None
        return replace(graph, notes=graph.notes | {(op, f"{fault}. {remedy()}{NOT_PADDED}"): None})
    unchecked = {
        (each.origin, f"Nothing checks what a size from data must meet: {each.message}."): None
        for each in requirements
        if any(x.text in computed.keys() - found.measured for x in symbols([each.test]))
    }
    return replace(found, departures=found.departures | unchecked)


def has_inner_sizes(graph: Graph) -> bool:
    """Whether a loop or branch computes one."""
    outermost = {*graph.body.arguments, *(x for op in graph.body.ops for x in op.results)}
    return any(value not in outermost for value, _ in graph.measured.values())


class _Padding(Rebuild):
    def __init__(
        self, computed: dict[str, tuple[Value, int]], measured: dict[str, tuple[Value, int]]
    ) -> None:
        """`measured` is the new graph's, and gains the results' sizes."""
        super().__init__(lambda type: TensorType(self._at.padded(type.shape), type.dtype))
        self._computed, self._measured = computed, measured
        self._at = Extents(computed, self._variable)
        self.current: Op

    def body(self, body: Region, arguments: list[Value]) -> list[Value]:
        results = self.inline(body, arguments)
        sizes = dict.fromkeys(size for x in body.results for size in x.shape if self._at.vary(size))
        named = {size: self._named(size) for size in sizes}

        def cut(old: Value, new: Value) -> Value:
            active.get().origin = old.op.origin if old.op else active.get().origin
            shape = tuple(named.get(size, size) for size in old.shape)
            return new if shape == new.shape else emit.op(o.Cut(shape), new)

        return [*map(cut, body.results, results)]

    def _named(self, size: Dim) -> Dim:
        """One variable, so that a runner can read it from the result's own shape."""
        atom, span = as_atom(size), bounds(size)
        name = atom.text if isinstance(atom, Symbol) else f"_length{len(self._measured)}"
        value = emit.reshape(emit.clamped(self._at.value(size), span.hi), [1])
        self.values[value], self._measured[name] = value, (value, 0)
        return size if isinstance(atom, Symbol) else variable(name, max(span.lo, 0), span.hi)

    def _variable(self, name: str) -> Value:
        source, element = self._computed[name]
        if source not in self.values:
            raise UnsupportedError("it is computed in a loop or branch that has ended")
        line = emit.reshape(self.read(source), [source.type.size])
        return emit.reshape(emit.narrow(line, 0, element, 1), ())

    def read(self, old: Value) -> Value:
        """Sizes stand outside all regions, so they are worked out where they are read."""
        listed = old.made_by(o.Sizes)
        if not listed or not self._at.vary(*listed.kind.values):
            return super().read(old)
        items = [emit.reshape(self._at.value(size), [1]) for size in listed.kind.values]
        return emit.reshape(emit.convert(emit.concatenate(items, 0), old.dtype), old.shape)

    def op(self, op: Op) -> Sequence[Value]:
        self.current = op
        if op.is_a(o.While, o.Case) or not any(x.text in self._computed for x in op.symbols):
            return super().op(op)
        if op.is_a(o.Sizes):
            return [Value(op.result.type)]
        shapes = [self._at.padded(x.shape) for x in op.results]
        if bounds(TensorType(shapes[0], op.result.dtype).size).hi > _MOST_ELEMENTS:
            raise UnsupportedError(f"its bound is {list(shapes[0])}, too large to pad to")
        bodies = [self._region(region, ()) for region in op.regions]
        self.current, active.get().origin = op, op.origin
        found = on_padded(op, self._at, [*map(self.read, op.operands)], bodies)
        return [*map(resized, found, shapes)]

    def _region(self, region: Region, ranges: Sequence[Interval | None]) -> Region:
        rebuilt = super()._region(region, ranges)
        for value in (*region.arguments, *(x for op in region.ops for x in op.results)):
            del self.values[value]
        return rebuilt
