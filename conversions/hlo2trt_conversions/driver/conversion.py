"""Converts a segment to a network, one op at a time.

An op is first offered to its emulations, which rewrite it into simpler ops; then to its converter,
which adds layers; and if that refuses, a raised op is replaced by its definition.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from hlo2trt.errors import UnsupportedError
from hlo2trt.manifest import is_stored
from hlo2trt_conversions.driver.reasons import Refused, follows_from_others
from hlo2trt_conversions.emulations import (
    EMULATIONS,
    branches,
    linear_algebra,
    random,
    ranks,
    small_floats,
)
from hlo2trt_conversions.network.backends import Backend
from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import TRT_NAMES, Refusal, Tensor, carrier
from hlo2trt_conversions.ops import CONVERTERS
from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F32, LARGEST_RANK, MLIR_NAME, TensorType, is_small_float
from hlo2trt_plan.lowering.solvers.definitions import SOLVERS, obstacle
from hlo2trt_plan.raising.definitions import DEFINITIONS
from hlo2trt_plan.segmentation.boundaries import engine_dtype
from hlo2trt_plan.segmentation.segments import Segment, engine_can_take
from hlo2trt_plan.simplify.expansion import Expansion, expand
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, bounds

_MOST_LAYERS_FOR_ONE_OP = 20_000
_MOST_SCRATCH_BYTES, _MOST_GROWTH = 2**32, 64
_WHEN_REFUSED = Rules(DEFINITIONS, branches.rules)
_OF_SMALL_FLOATS = Rules(small_floats.rules, EMULATIONS)
_OF_MANY_AXES = Rules(ranks.rules, SOLVERS, linear_algebra.rules, random.rules)
_OF_ANY_RANK = o.Constant, o.Weight, o.Sizes, o.Reshape, o.While
"""They add no layer, or none of that rank."""


@dataclass
class Cost:
    layers: int = 0
    emulated: bool = False
    scratch_bytes: int = 0
    has_control_flow: bool = False


class Conversion:
    def __init__(
        self,
        backend: Backend,
        segment: Segment,
        facts: Facts,
        by_definition: Container[Op] = (),
        *,
        refittable: bool = False,
        copies_loop_starts: bool = False,
    ) -> None:
        """`by_definition` are ops whose own layers the builder is known to reject."""
        self.segment, self.facts, self.by_definition = segment, facts, by_definition
        self.net = Network(backend, self._read_size)
        self.net.pads_weights = not refittable
        self.net.copies_loop_starts = copies_loop_starts
        products = (x for op in segment.ops for x in op.walk() if x.is_a(o.MatMul))
        arrays = (x.array for op in products for x in op.operands)
        self.net.matrices = {array.ctypes.data for array in arrays if array is not None}
        self._aliased = {name: x for name, x in segment.outputs.items() if name in segment.aliases}
        self.net.in_place = {*self._aliased.values()}
        self.aliases: dict[str, str] = {}
        """The outputs that the network does write over an input."""
        self.tensors: dict[Value, Tensor] = {}
        self.costs: dict[Op, Cost] = {}
        self.owners: dict[int, Op] = {}
        """For each layer's index, the innermost op that it was added for."""
        self.departures: dict[tuple[Origin, str], None] = {}
        self.is_whole = False
        self._cost = Cost()
        self._entered: list[Op] = []
        """The ops being converted, outermost first. A refusal leaves them here."""
        backend.take_errors()

    @property
    def has_control_flow(self) -> bool:
        return any(cost.has_control_flow for cost in self.costs.values())

    def run(self) -> dict[Op, Refused]:
        """Gives the ops that were refused, and why."""
        for name, value in self.segment.inputs.items():
            self._add_input(name, value)
        refused, tied = {}, _tied_to_outputs(self.segment)
        for op in self.segment.ops:
            self._cost = self.costs[op] = Cost()
            before = self.net.definition.num_layers
            self.net.label = self._label(op)
            try:
                if op in tied:
                    raise Refusal(f"an engine's outputs have ranks up to {LARGEST_RANK}")
                self._convert(op)
            except (Refusal, UnsupportedError) as refusal:
                refused[op] = self._blamed(op, str(refusal).rstrip(". "))
                self._entered.clear()
                self.net.backend.take_errors()
                self.net.running = None
                for result in op.results:  # stand-ins, so that later ops can still be tried
                    self._add_input(f"refused:{result.serial}", result)
            self._cost.layers = self.net.definition.num_layers - before
        self.is_whole = not refused and all(map(engine_can_take, self.segment.inputs.values()))
        if self.is_whole:
            self._mark_outputs()
        return refused

    def region(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
        self.tensors.update(zip(region.arguments, arguments))
        for op in region.ops:
            self._convert(op)
        return [self.tensors[result] for result in region.results]

    def _label(self, op: Op) -> str:
        """Only classic TensorRT, which lists no kernels, needs a line to lead back to the source.

        Without one, an engine is true of every module that differs only in its locations.
        """
        line = self.net.backend.name == "tensorrt" and op.origin.line
        return f"{op.name} {line}" if line else op.name

    def _add_input(self, name: str, value: Value) -> None:
        dtype = engine_dtype(value.dtype)
        if engine_can_take(value):
            dims = [size if isinstance(size, int) else -1 for size in value.shape]
            made = self.net.definition.add_input(name, self.net.type(dtype), dims)
            for axis, size in enumerate(value.shape):
                if not isinstance(size, int):
                    made.set_dimension_name(axis, str(size))
            self.tensors[value] = Tensor(
                value.shape, value.dtype, made, name=name if is_stored(name) else None
            )

    def _read_size(self, size: Dim) -> tuple[Tensor, int | None, int] | None:
        known = len(self.segment.inputs)
        if not (source := self.segment.source(size)):
            return None
        if len(self.segment.inputs) > known:
            self._add_input(next(reversed(self.segment.inputs)), source.value)
        if source.value not in self.tensors:  # TensorRT lacks its type, so the segment will split
            self._add_input(
                f"stand-in:{source.value.serial}",
                stand_in := Value(TensorType(source.value.shape, F32)),
            )
            self.tensors[source.value] = self.tensors[stand_in]
        x = self.tensors[source.value]
        return (
            self.net.as_size(x) if str(size) in self.segment.computed else x,
            source.axis,
            source.element,
        )

    def _mark_outputs(self) -> None:
        net = self.net
        net.label = "output"
        for name, value in (self._aliased | self.segment.outputs).items():
            x, dtype = self.tensors[value], engine_dtype(value.dtype)
            before = net.definition.num_layers
            made = (
                net.stored(x)
                if dtype != carrier(dtype) and x.array is None
                else net.cast(net.get(x), dtype)
            )
            if made.is_network_input or made.is_network_output:
                made = net.add("identity", made)
            if name in self._aliased and value in net.overwriting:
                self.aliases[name] = self.segment.aliases[name]
            made.name = name
            net.definition.mark_output(made)
            if value.op:
                self._claim(value.op, before)

    def _claim(self, op: Op, first: int) -> None:
        for index in range(first, self.net.definition.num_layers):
            self.owners.setdefault(index, op)

    def _convert(self, op: Op) -> None:
        depth = len(self._entered)
        self._entered.append(op)
        if lack := _lacked_type(op) or self._unreadable(op.inputs):
            raise Refusal(lack)
        if found := expand(op, _emulations(op), self.facts):
            self._cost.emulated = True
            results = self._expanded(op, found)
        else:
            try:
                results = self._native(op)
            except Refusal:
                if not (found := expand(op, _WHEN_REFUSED, self.facts)):
                    raise
                del self._entered[depth + 1 :]
                results = self._expanded(op, found)
        self.tensors.update(zip(op.results, results))
        self._entered.pop()

    def _unreadable(self, values: Iterable[Value]) -> str | None:
        if not (missing := next((x for x in values if x not in self.tensors), None)):
            return None
        giver = f"{missing.op.origin.title} in XLA" if missing.op else "the inputs"
        return f"it reads a {missing.type} from {giver}, which no engine can take in"

    def _blamed(self, op: Op, why: str) -> Refused:
        """Of a loop or a branch, finds the op inside that is at fault."""
        last = self._entered[-1] if self._entered else op
        if last.is_a(o.While, o.Case):  # it is refused for a value before its ops are tried
            outer = {*last.inputs}
            lacks = {
                x: lack
                for x in last.walk()
                if not x.is_a(o.While, o.Case)
                if (lack := _lacked_type(x) or self._unreadable(y for y in x.inputs if y in outer))
            }
            last = min(lacks, key=follows_from_others, default=last)
            why = lacks.get(last, why)
        return Refused(why, last.origin if op.regions and last.origin != op.origin else None)

    def _native(self, op: Op) -> Sequence[Tensor]:
        if type(op.kind) not in CONVERTERS or op in self.by_definition:
            raise Refusal("TensorRT has no layer for it")
        if _rank(op) > LARGEST_RANK and not op.is_a(*_OF_ANY_RANK):
            raise Refusal(f"TensorRT takes ranks up to {LARGEST_RANK}, not {_rank(op)}")
        net, operands = self.net, [self.tensors[operand] for operand in op.operands]
        before = net.definition.num_layers
        found = CONVERTERS[type(op.kind)](self if op.is_a(o.While, o.Case) else net, op, *operands)
        self._claim(op, before)
        if errors := net.backend.take_errors():
            raise UnsupportedError(f"TensorRT reports: {errors}")
        self._cost.has_control_flow |= op.is_a(o.While, o.Case)
        return [
            made if isinstance(made, Tensor) else net.tensor(made, result.shape, result.dtype)
            for made, result in zip(found if isinstance(found, list) else [found], op.results)
        ]

    def _expanded(self, op: Op, expansion: Expansion) -> Sequence[Tensor]:
        scratch = max(
            (_bytes(x) for inner in expansion.region.walk() for x in inner.results), default=0
        )
        self._cost.scratch_bytes = max(self._cost.scratch_bytes, scratch)
        if scratch > max(
            _MOST_SCRATCH_BYTES, _MOST_GROWTH * max(map(_bytes, op.operands + op.results))
        ):
            raise Refusal(f"emulating it would take a tensor of {scratch / 2**30:.0f} GiB")
        self.departures.update(((op.origin, note), None) for note in expansion.departures)
        before = self.net.definition.num_layers
        results = self.region(expansion.region, [self.tensors[x] for x in expansion.operands])
        if self.net.definition.num_layers - before > _MOST_LAYERS_FOR_ONE_OP:
            raise Refusal(f"emulating it would take over {_MOST_LAYERS_FOR_ONE_OP} layers")
        return results


def has_definition(op: Op) -> bool:
    return bool(_WHEN_REFUSED.of(op))


def _lacked_type(op: Op) -> str | None:
    lacked = (x.dtype for x in op.operands + op.results if carrier(x.dtype) not in TRT_NAMES)
    if (dtype := next(lacked, None)) is None:
        return None
    deeper = op.is_a(o.CustomCall) and obstacle(op)  # which is why its type was left as it is
    return deeper or f"{MLIR_NAME[dtype]} has no TensorRT type"


def _emulations(op: Op) -> Rules:
    if _rank(op) > LARGEST_RANK:
        return _OF_MANY_AXES
    return (
        _OF_SMALL_FLOATS
        if any(is_small_float(x.dtype) for x in op.operands + op.results)
        else EMULATIONS
    )


def _rank(op: Op) -> int:
    return max(len(x.shape) for x in op.operands + op.results)


def _tied_to_outputs(segment: Segment) -> set[Op]:
    """The ops on too many axes that lead to an output with too many. XLA has to give that."""
    values, tied = {x for x in segment.outputs.values() if x.rank > LARGEST_RANK}, set[Op]()
    for op in reversed(segment.ops) if values else ():
        if not values.isdisjoint(op.results):
            tied.add(op)
            values.update(x for x in op.inputs if x.rank > LARGEST_RANK and x.array is None)
    return tied


def _bytes(value: Value) -> int:
    return bounds(value.type.size).hi * carrier(value.dtype).itemsize
