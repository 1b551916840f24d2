"""The pass that replaces each complex64 value with its two parts."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.bodies import replaces
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import C64, F32, TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.lowering.pairs import fourier, functions
from hlo2trt_plan.lowering.pairs.pair import Pair
from hlo2trt_plan.lowering.solvers.definitions import KINDS, SOLVERS, obstacle
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.expansion import expand

_COPIES = o.Move, o.Cut, o.Pad, o.Concatenate, o.Gather, o.CumulativeSum
_COMBINING = o.Reduce, o.ReduceWindow, o.Scatter
_PAIRED = (
    *(*functions.FUNCTIONS, *_COPIES, *_COMBINING, o.Constant, o.Convert, o.Compare, o.Fft),
    *(o.MatMul, o.Convolution, o.Sort, o.While, o.Case),
)
USE_PAIRS = (
    "The signature's complex numbers, and all that are computed with them, run in XLA. "
    "With complex_as_pairs they stay in the engine."
)


def paired(graph: Graph, kept: Container[str], limits: Limits, *, signature: bool) -> Graph:
    """With `signature`, its complex64 becomes f32 with a last axis of 2. `kept` ops stay."""
    ops = [op for op in graph.body.walk() if any(complex_values(op))]
    ends = [x for x in (*graph.body.arguments, *graph.body.results) if x.dtype == C64]
    if not ops and not (signature and ends):
        return graph
    left = {op for op in ops if op.name in kept or not _can_pair(op)}
    roots = [x for op in left for x in complex_values(op)]
    if ends and not signature:
        graph = replace(graph, notes=graph.notes | {(Origin(), USE_PAIRS): None})
        roots += ends
    return _Pairing(graph.facts, left, _tied_to(roots, ops), signature).graph(graph, BASIC, limits)


def complex_values(op: Op) -> Iterator[Value]:
    inner = (x for region in op.regions for x in (*region.arguments, *region.results))
    return (x for x in (*op.operands, *op.results, *inner) if x.dtype.kind == "c")


def _can_pair(op: Op) -> bool:
    is_known = not obstacle(op) if op.is_a(*KINDS) else op.is_a(*_PAIRED)
    return is_known and all(x.dtype == C64 for x in complex_values(op))


def _tied_to(roots: Iterable[Value], ops: Sequence[Op]) -> set[Value]:
    """What must pass through XLA anyway stays there, where its own complex ops are the faster."""
    users = defaultdict[Value, list[Op]](list)
    for op in ops:
        for x in complex_values(op):
            users[x].append(op)
    tied, pending = set[Value](), [*roots]
    while pending:
        if (x := pending.pop()) not in tied:
            tied.add(x)
            if not _is_constant(x):
                pending += (y for op in users[x] for y in complex_values(op))
    return tied


def _is_constant(x: Value) -> bool:
    """Unrelated ops share a constant, which each can take in its own form."""
    return (spread.operands[0] if (spread := x.made_by(o.Broadcast)) else x).array is not None


class _Pairing(Rebuild):
    """A paired value is rebuilt as a token that no op makes, whose parts are in `_pairs`."""

    def __init__(
        self, facts: Facts, left: Container[Op], tied: Container[Value], signature: bool
    ) -> None:
        super().__init__()
        self._facts, self._left, self._tied, self._signature = facts, left, tied, signature
        self._pairs: dict[Value, Pair] = {}

    def argument(self, old: Value) -> Value:
        is_pairs = self._signature and old.dtype == C64
        return Value(TensorType((*old.shape, 2), F32)) if is_pairs else super().argument(old)

    def body(self, body: Region, arguments: list[Value]) -> list[Value]:
        def taken(old: Value, new: Value) -> Value:
            if old.dtype == new.dtype:
                return new
            pair = Pair.unstacked(new)
            return emit.op(o.Complex(), *pair) if old in self._tied else self._token(old, pair)

        self.inline(body, [*map(taken, body.arguments, arguments)])
        return [
            self._pair(x).stacked() if self._signature and x.dtype == C64 else self.read(x)
            for x in body.results
        ]

    def op(self, op: Op) -> Sequence[Value]:
        values = [*complex_values(op)]
        is_tied = op in self._left or any(x in self._tied for x in values if not _is_constant(x))
        if not values or is_tied or _is_constant(op.result):
            return super().op(op)
        active.get().origin = op.origin
        if solver := expand(op, SOLVERS, self._facts):
            active.get().departures.update(((op.origin, x), None) for x in solver.departures)
            return self.inline(solver.region, [*map(self.read, solver.operands)])
        if all(0 in x.shape for x in op.results):
            parts = [emit.full(x.shape, 0, x.dtype) for x in _types(op.results)]
        else:
            parts = [*self._parts_of_results(op)]
        return self._joined(op.results, parts)

    def _parts_of_results(self, op: Op) -> Iterable[Value]:
        kind = op.kind
        if op.is_a(*_COPIES) or _acts_on_each_part(op):
            return map(partial(self._one_part, op), (0, 1))
        if op.regions:
            return self._with_regions(op)
        operands = [self._pair(x) if x.dtype == C64 else self.read(x) for x in op.operands]
        pairs = [x for x in operands if isinstance(x, Pair)]
        found: Pair | Value
        if isinstance(kind, o.Fft):
            found = fourier.transform(kind, self._pair(op.operands[0]))
        elif isinstance(kind, o.Convert):
            found = self._pair(op.operands[0])
            found = found if kind.dtype == C64 else emit.convert(found.real, kind.dtype)
        elif isinstance(kind, o.Compare):
            found = functions.compare(kind.direction, *pairs)
        elif op.is_a(o.Product):
            found = pairs[0].product(pairs[1], partial(emit.op, kind))
        else:
            found = functions.FUNCTIONS[type(kind)](*operands)
        return found if isinstance(found, Pair) else [found]

    def _one_part(self, op: Op, index: int) -> Value:
        operands = [
            [*self._pair(x)][index] if x.dtype == C64 else self.read(x) for x in op.operands
        ]
        bodies = [self._of_reals(region) for region in op.regions]
        return emit.with_regions(op.kind, operands, *bodies)[0]

    def _of_reals(self, region: Region) -> Region:
        if replaces(region):
            return emit.combining([F32], lambda _, new: [new])
        return emit.applying(o.Add, F32)

    def _with_regions(self, op: Op) -> Sequence[Value]:
        """Each complex operand, argument and result becomes two."""
        order: Callable[[Sequence[Value]], Sequence[Value]] = list
        if op.is_a(o.Sort):  # its arguments alternate between the two sides
            order = partial(_by_operand, [x.dtype == C64 for x in op.operands])
        bodies = [self._region_of_parts(region, order) for region in op.regions]
        active.get().origin = op.origin
        return emit.with_regions(op.kind, self._parts(op.operands), *bodies)

    def _region_of_parts(
        self, region: Region, order: Callable[[Sequence[Value]], Sequence[Value]] = list
    ) -> Region:
        def body(*parts: Value) -> list[Value]:
            self.inline(region, self._joined(region.arguments, order(parts)))
            return self._parts(region.results)

        return active.get().region(_types(region.arguments), body)

    def _pair(self, old: Value) -> Pair:
        new = self.read(old)
        if new in self._pairs:
            return self._pairs[new]
        if old.dtype != C64:
            return Pair.of_real(emit.convert(new, F32))
        source = spread.operands[0] if (spread := new.made_by(o.Broadcast)) else new
        if source.array is not None:
            return Pair.constant(source.array, source.weight).map(emit.broadcast, new.shape)
        return Pair(emit.op(o.Real(), new), emit.op(o.Imag(), new))

    def _parts(self, olds: Sequence[Value]) -> list[Value]:
        return [y for x in olds for y in (self._pair(x) if x.dtype == C64 else [self.read(x)])]

    def _joined(self, olds: Sequence[Value], parts: Iterable[Value]) -> list[Value]:
        left = iter(parts)
        return [
            self._token(x, Pair(next(left), next(left)))
            if x.dtype == C64
            else emit.broadcast(next(left), x.shape)
            for x in olds
        ]

    def _token(self, old: Value, pair: Pair) -> Value:
        self._pairs[token := Value(old.type)] = pair.map(emit.broadcast, old.shape)
        return token


def _acts_on_each_part(op: Op) -> bool:
    if not op.is_a(*_COMBINING) or len(op.results) > 1:
        return False
    return combiner(op.regions[-1]) is o.Add or replaces(op.regions[-1])


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [
        each
        for x in values
        for each in ([TensorType(x.shape, F32)] * 2 if x.dtype == C64 else [x.type])
    ]


def _by_operand(are_complex: Sequence[bool], parts: Sequence[Value]) -> list[Value]:
    """From real left, real right, imaginary left, imaginary right to left, then right."""
    ordered: list[Value] = []
    for is_complex in are_complex:
        ordered += [parts[len(ordered) + at] for at in ([0, 2, 1, 3] if is_complex else [0, 1])]
    return ordered
