"""Loops, branches, random numbers and calls of libraries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

from hlo2trt_plan.graph.ops.kind import Kind
from hlo2trt_plan.graph.ops.layout import Shaped
from hlo2trt_plan.graph.ops.spelling import (
    Printed,
    Writer,
    keyword,
)
from hlo2trt_plan.graph.types import (
    I32,
    DType,
    TensorType,
    is_whole,
)
from hlo2trt_plan.sizes.expressions import (
    Shape,
    static,
)
from hlo2trt_plan.sizes.intervals import Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Region, Value


class While(Kind, name="stablehlo.while"):
    """Its regions capture the values that no trip changes."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return [x.type for x in operands]


class Case(Kind, name="stablehlo.case"):
    """The index is in range, or a boolean."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return [x.type for x in regions[0].results]

    def ranges(self, op: Op, of: Callable[[Value], Interval]) -> Sequence[Interval | None]:
        choices = zip(*(branch.results for branch in op.regions))
        return [Interval.hull(map(of, xs)) if is_whole(xs[0].dtype) else None for xs in choices]

    def spell(self, out: Writer, op: Op, index: Printed) -> Sequence[Printed]:
        return out.as_is(op, [out.one("convert", [index], (), I32)])


class Rng(Shaped, name="stablehlo.rng"):
    """No two give the same."""

    distribution: str
    guarded: bool = False
    """Whether it is a standard f32 draw, whose ends are dealt with elsewhere."""

    def spell(self, out: Writer, op: Op, a: Printed, b: Printed) -> Sequence[Printed]:
        attrs = keyword("rng_distribution", "rng_distribution", self.distribution)
        return out.as_is(op, [a, b, out.sizes(self.shape)], attrs)


class RandomBits(Kind, name="stablehlo.rng_bit_generator"):
    algorithm: str
    shape: Shape = field(repr=False)
    dtype: DType = field(repr=False)

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return operands[0].type, TensorType(self.shape, self.dtype)

    def spell(self, out: Writer, op: Op, state: Printed) -> Sequence[Printed]:
        attrs = keyword("rng_algorithm", "rng_algorithm", self.algorithm)
        if static(self.shape) is not None:
            return out.as_is(op, [state], attrs)
        attrs += ', call_target_name = "stablehlo.dynamic_rng_bit_generator"'
        types = [result.type for result in op.results]
        return out.op("custom_call", [state, out.sizes(self.shape)], types, attrs)


class Routine(NamedTuple):
    """What a call of a solver computes, by LAPACK's name for it."""

    name: str
    lower: bool = False
    left: bool = False
    transpose: str = "NO_TRANSPOSE"
    unit: bool = False
    vectors: str = "none"
    """Those that a singular value decomposition gives, in order."""


class CustomCall(Kind, name="stablehlo.custom_call"):
    target: str
    types: tuple[TensorType, ...] = field(repr=False)
    printed: str = field(repr=False)
    """All its attributes, as the module has them."""
    routine: Routine | None = field(default=None, repr=False)
    is_narrowed: bool = field(default=False, repr=False)
    """Then its types are no longer those that its target takes."""

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return self.types

    def spell(self, out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
        return out.as_is(op, operands, self.printed)


class Plugin(Kind, name="hlo2trt.plugin"):
    plugin: str
    version: str
    namespace: str
    fields: tuple[tuple[str, Any], ...]
    types: tuple[TensorType, ...] = field(repr=False)

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return self.types
