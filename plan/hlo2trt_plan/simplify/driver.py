"""The one driver: a pass rebuilds the graph in order, under a set of rules."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.analysis.liveness import use_counts, without_dead_code
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.operators import emitter
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import Array, DType, TensorType, is_whole
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.simplify import arithmetic, emit, folding, layout
from hlo2trt_plan.simplify.builder import Builder, active
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.intervals import Interval

BASIC = Rules(layout.rules, arithmetic.rules)
"""Always on. What they leave is the canonical form."""
_TYPED = o.Convert, o.Sizes, o.Fft, o.Dequantize, o.RandomBits
"""The ops that name the type of their last result, which may be a float."""


@contextmanager
def building(
    rules: Rules = BASIC, limits: Limits = Limits(), facts: Facts | None = None
) -> Iterator[Builder]:
    builder = Builder(partial(_simplified, rules), limits, facts)
    tokens = active.set(builder), emitter.set(emit.elementwise)
    try:
        yield builder
    finally:
        active.reset(tokens[0])
        emitter.reset(tokens[1])


def _simplified(rules: Rules, op: Op) -> Sequence[Value] | None:
    if op.is_a(o.Constant, o.Sizes):
        return None
    found = _decided(op) or rules.apply(op, op.operands)
    if found is None:
        return None
    assert [x.dtype for x in found] == [x.dtype for x in op.results], op.name
    return [emit.broadcast(new, old.shape) for new, old in zip(found, op.results)]


def _decided(op: Op) -> Sequence[Value] | None:
    """Results that shapes, constants or the analyses give without running the op."""
    if op.is_a(o.Broadcast):
        return None
    if all(0 in result.shape for result in op.results):
        return [emit.full(result.shape, 0, result.dtype) for result in op.results]
    if folded := folding.fold(op):
        return [folded]
    if len(op.results) == 1 and is_whole(op.result.dtype):
        facts, result = active.get().facts, op.result
        if (items := facts.elements(result)) is not None:
            return [emit.sizes(items.ravel().tolist(), result.dtype, result.shape)]
        if facts.ranges[result].is_single:
            return [emit.full(result.shape, facts.ranges[result].lo, result.dtype)]
    return None


class Rebuild:
    """One pass. `retype` changes the type of every value."""

    def __init__(self, retype: Callable[[TensorType], TensorType] = lambda type: type) -> None:
        self.values: dict[Value, Value] = {}
        self._retype = retype
        self._readers: Counter[Value] = Counter()

    def graph(self, graph: Graph, rules: Rules, limits: Limits = Limits()) -> Graph:
        self._readers = use_counts(graph.body)
        with building(rules, limits) as builder:
            arguments = [*map(self.argument, graph.body.arguments)]
            for old, new in zip(graph.body.arguments, arguments):
                if is_whole(old.dtype):
                    builder.facts.ranges[new] = graph.facts.ranges[old]
            results = self.body(graph.body, arguments)
        return without_dead_code(
            Graph(
                Region(arguments, builder.ops, results),
                builder.facts,
                {name: (self.values[x], at) for name, (x, at) in graph.measured.items()},
                {earlier: self.values[x] for earlier, x in graph.watched.items()},
                graph.departures | builder.departures,
                graph.notes | builder.notes,
            )
        )

    def argument(self, old: Value) -> Value:
        return Value(self._retype(old.type))

    def body(self, body: Region, arguments: list[Value]) -> list[Value]:
        """The graph's own region. A pass may add to its arguments."""
        return self.inline(body, arguments)

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        self._bind(region.arguments, arguments)
        for op in region.ops:
            self._bind(op.results, self.op(op))
        return [*map(self.read, region.results)]

    def read(self, old: Value) -> Value:
        return self.values[old]

    def op(self, op: Op) -> Sequence[Value]:
        builder = active.get()
        kind = op.kind
        if isinstance(kind, o.Constant):
            builder.origin = op.origin
            array = _saturated(kind.array, self._retype(op.result.type).dtype)
            return [emit.constant(array, kind.weight)]
        ranges: Sequence[Sequence[Interval | None]] = [()] * len(op.regions)
        if op.is_a(o.While):
            ranges = builder.facts.ranges.of_loop(op, self.values.__getitem__)
        regions = [self._region(*pair) for pair in zip(op.regions, ranges)]
        builder.origin = op.origin
        operands = [*map(self.read, op.operands)]
        if isinstance(kind, _TYPED):
            kind = replace(kind, dtype=self._retype(op.results[-1].type).dtype)
        if isinstance(kind, o.CustomCall) and (types := (*map(self._retype, kind.types),)):
            kind = kind if types == kind.types else replace(kind, types=types, is_narrowed=True)
        results = builder.emit(kind, operands, regions)
        if op.is_a(o.While):
            for result, interval in zip(results, ranges[0]):
                if interval:
                    builder.facts.ranges[result] = interval
        return results

    def _region(self, region: Region, ranges: Sequence[Interval | None]) -> Region:
        types = [self._retype(argument.type) for argument in region.arguments]
        return active.get().region(types, lambda *given: self.inline(region, given), ranges)

    def _bind(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        readers = active.get().readers
        for old, new in zip(olds, news):
            self.values[old] = new
            readers[new] += self._readers[old] - (new in readers)


def _saturated(array: Array, dtype: DType) -> Array:
    """In a narrower type. Finite numbers stay finite, as masks rely on."""
    if array.dtype == dtype or dtype.kind == "c":
        return array.astype(dtype, copy=False)
    most = np.finfo(dtype).max
    return np.where(np.isfinite(array), np.clip(array, -most, most), array).astype(dtype)
