"""Builds a graph one op at a time. Each is shared, analysed and rewritten as it arrives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.analysis.liveness import prune
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import Array, TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.sizes.intervals import Interval

_LARGEST_COMPARED_BYTES = 2**15
_LARGEST_COMPARED_REGION = 64
active: ContextVar[Builder] = ContextVar("builder")


@dataclass
class _Scope:
    ops: list[Op] = field(default_factory=list)
    seen: dict[Hashable, Sequence[Value]] = field(default_factory=dict)


class Builder:
    def __init__(
        self,
        simplify: Callable[[Op], Sequence[Value] | None],
        limits: Limits = Limits(),
        facts: Facts | None = None,
    ) -> None:
        self.limits, self.facts = limits, facts or Facts()
        self.origin = Origin()
        self.readers: Counter[Value] = Counter()
        """How often each value will be read, as far as is known. Only ever a hint."""
        self.stand_ins: dict[Value, Value] = {}
        """For values of another graph that regions capture, the ones here."""
        self.measured: Mapping[str, tuple[Value, int]] = {}
        """The values that sizes are read from, which a region keeps if it uses the size."""
        self.departures: dict[tuple[Origin, str], None] = {}
        self.notes: dict[tuple[Origin, str], None] = {}
        self._simplify, self._scopes = simplify, [_Scope()]

    @property
    def ops(self) -> list[Op]:
        return self._scopes[0].ops

    @property
    def in_region(self) -> bool:
        return len(self._scopes) > 1

    def emit(
        self, kind: o.Kind, operands: Sequence[Value], regions: Sequence[Region] = ()
    ) -> Sequence[Value]:
        key = _key(kind, operands, regions)
        for scope in self._scopes:
            if known := scope.seen.get(key):
                return known
        op = Op(kind, operands, regions, self.origin)
        scope = self._scopes[0 if isinstance(kind, (o.Constant, o.Sizes)) else -1]
        self.facts.infer(op)
        results = self._simplify(op)
        if results is None:
            scope.ops.append(op)
            results = op.results
        scope.seen[key] = results
        return results

    def region(
        self,
        types: Sequence[TensorType],
        body: Callable[..., Sequence[Value]],
        ranges: Sequence[Interval | None] = (),
    ) -> Region:
        """The region that `body` emits when it is given arguments of `types`."""
        arguments = [Value(type) for type in types]
        for argument, interval in zip(arguments, ranges):
            if interval:
                self.facts.ranges[argument] = interval
        self._scopes.append(_Scope())
        try:
            results = body(*arguments)
        finally:
            ops = self._scopes.pop().ops
        return prune(Region(arguments, ops, results), self.measured)

    def depart(self, message: str) -> None:
        """Notes that the current op may not compute what the StableHLO spec says."""
        self.departures[self.origin, message] = None

    def note(self, message: str) -> None:
        """Says why the current op is left in a slower form."""
        self.notes[self.origin, message] = None


def _key(kind: o.Kind, operands: Sequence[Value], regions: Sequence[Region]) -> Hashable:
    if isinstance(kind, o.Constant):
        return _array_key(kind.array)
    if isinstance(kind, o.Rng):
        return object()
    if isinstance(kind, o.Commutative) and operands[0].serial > operands[1].serial:
        operands = operands[::-1]
    return (kind, *operands, *map(_region_key, regions))


def _array_key(array: Array) -> Hashable:
    if array.nbytes <= _LARGEST_COMPARED_BYTES:
        return (array.dtype, array.shape, array.tobytes())
    # The op that is made for this key keeps the array, and so its address, alive.
    return (array.dtype, array.shape, array.strides, np.asarray(array).ctypes.data)


def _region_key(region: Region) -> Hashable:
    if len(region.ops) > _LARGEST_COMPARED_REGION or any(op.regions for op in region.ops):
        return region
    own = [*region.arguments, *(result for op in region.ops for result in op.results)]
    place: dict[Value, Hashable] = {value: index for index, value in enumerate(own)}
    return (
        tuple(argument.type for argument in region.arguments),
        tuple(place.get(value, value) for value in region.results),
        *((op.kind, *(place.get(v, v) for v in op.operands)) for op in region.ops),
    )
