"""Sizes that are read from tensors: from inputs with value bounds, or from computed data."""

from collections.abc import Collection, Sequence

from hlo2trt.errors import InvalidBoundsError
from hlo2trt_plan.analysis import elements
from hlo2trt_plan.analysis.bounds import how_to_bound_values
from hlo2trt_plan.analysis.equalities import Requirement, UnmetError
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import BOOL, Array, full_range, is_integer, is_whole
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import (
    Dim,
    Shape,
    at_least,
    bounds,
    product,
    static,
    symbols,
    variable,
)
from hlo2trt_plan.sizes.intervals import Interval

_LARGEST_SIZE = 2**31 - 2


class Measurements:
    def __init__(self, input_names: dict[Value, str]) -> None:
        self.sources: dict[str, tuple[Value, int]] = {}
        """For each variable: its tensor, and which element."""
        self._input_names = input_names
        self._declared: dict[Value, Array] = {}
        self._found: dict[tuple[Value, bool], Array | None] = {}

    def declare(self, argument: Value, items: Shape, names: list[str]) -> None:
        self._declared[argument] = elements.as_elements(items, argument.shape)
        self.sources.update((name, (argument, index)) for index, name in enumerate(names))

    def sizes(self, value: Value) -> Shape:
        """A bounded expression for each element."""
        if value.shape == (0,):
            return ()
        if (found := self._elements(value, tentative=False)) is None:
            self._require_no_wrapping(value)
            raise self._unbounded(self.lacking([value]))
        return tuple(found.flat)

    def tentative(self, value: Value) -> Shape:
        """Expressions that hold modulo the type's size, and may name values with no bounds.

        They are of use when the unknowns cancel, as in `(start + size) - start`.
        """
        found = self._elements(value, tentative=True)
        return () if found is None else tuple(found.flat)

    def is_measured(self, sizes: Shape) -> bool:
        return any(symbol.text in self.sources for symbol in symbols(sizes))

    def is_computed(self, size: Dim) -> bool:
        """Whether it depends on data that is no input's own."""
        sources = (self.sources.get(symbol.text) for symbol in symbols([size]))
        return any(source and source[0] not in self._input_names for source in sources)

    def variable(self, scalar: Value, span: Interval) -> Dim:
        """A size whose bounds are known by construction."""
        name = f"_size{len(self.sources)}"
        self.sources[name] = scalar, 0
        return variable(name, span.lo, span.hi)

    def _elements(self, value: Value, tentative: bool) -> Array | None:
        known = active.get().facts.elements(value)
        if known is not None or not elements.is_small(value):
            return known
        if value in self._declared:
            return self._declared[value]
        if (value, tentative) not in self._found:
            found = self._computed(value, tentative)
            self._found[value, tentative] = self._leaf(value, tentative) if found is None else found
        return self._found[value, tentative]

    def _computed(self, value: Value, tentative: bool) -> Array | None:
        if not value.op or not elements.follows(value.op):
            return None
        if value.op.is_a(o.Reduce) and combiner(value.op.regions[0]) is o.Add:
            if active.get().facts.ranges[value].magnitude <= _LARGEST_SIZE:
                return None  # a count is one variable, not one for each thing counted
        operands = [self._elements(operand, tentative) for operand in value.op.operands]
        known = [operand for operand in operands if operand is not None]
        if len(known) < len(operands):
            return None
        return elements.evaluate(value.op, known, may_wrap=tentative)

    def _leaf(self, value: Value, tentative: bool) -> Array | None:
        if not is_whole(value.dtype):
            return None
        span, count = active.get().facts.ranges[value], product(value.shape)
        assert isinstance(count, int)
        if span.magnitude > _LARGEST_SIZE and not tentative:
            return None
        names = [f"_size{len(self.sources) + index}" for index in range(count)]
        self.declare(value, tuple(variable(name, span.lo, span.hi) for name in names), names)
        return self._declared.pop(value) if tentative else self._declared[value]

    def lacking(self, values: Collection[Value]) -> list[str]:
        """The inputs behind them that want `value_bounds`. What is only compared needs none."""
        pending = [*values]
        seen = {*pending}
        while pending:
            if (source := pending.pop()).op and source.dtype != BOOL:
                pending += [x for x in source.op.inputs if x not in seen]
                seen.update(source.op.inputs)
        ranges = active.get().facts.ranges
        return [
            name
            for x, name in self._input_names.items()
            if x in seen and is_integer(x.dtype) and static(x.shape) is not None
            if ranges[x] == full_range(x.dtype)
        ]

    def _require_no_wrapping(self, value: Value) -> None:
        """Bounds may be so wide that a product of sizes does not fit the module's integers."""
        most, origin = min(full_range(value.dtype).hi, _LARGEST_SIZE), active.get().origin.own
        for size in self.tentative(value) if is_integer(value.dtype) else ():
            if bounds(size).hi > most and not self.is_measured((size,)):
                fault = f"{origin.op} takes a size that may pass {most}"
                error = UnmetError(
                    str(cause := origin.cause(f"{fault}. Narrow the bounds.")), cause
                )
                error.requirement = Requirement(at_least(most, size), fault, origin)
                raise error

    @staticmethod
    def _unbounded(inputs: Sequence[str]) -> Exception:
        origin, names = active.get().origin.own, " and ".join(inputs)
        source = (
            f"the values of {names}, which have no bounds" if inputs else "data that nothing bounds"
        )
        advice = how_to_bound_values(inputs) if inputs else "Clamp it in the model."
        cause = origin.cause(f"{origin.op} takes a size from {source}.")
        return InvalidBoundsError.because(cause, advice=advice)
