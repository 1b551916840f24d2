"""What every op's definition says. Each subclass is a frozen dataclass of its attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from hlo2trt_plan.graph.ops.spelling import Printed, Writer
from hlo2trt_plan.graph.types import Array, TensorType, is_whole
from hlo2trt_plan.sizes.intervals import Interval

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Region, Value

KINDS: dict[str, type[Kind]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Kind:
    """An op apart from its operands. A method that takes `*operands` is given one for each."""

    name: ClassVar[str]
    has_formula: ClassVar[bool]

    def __init_subclass__(cls, name: str | None = None) -> None:
        """A class with no name is a family of ops."""
        dataclass(frozen=True)(cls)
        cls.has_formula = cls.formula is not Kind.formula
        if name:
            cls.name, KINDS[name] = name, cls

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return (self.result_type(*operands),)

    def result_type(self, *operands: Any, **_: Any) -> TensorType:
        first: Value = operands[0]
        return first.type

    def evaluate(self, op: Op, *operands: Any, **_: Any) -> Array | None:
        """Its result for constant arrays, or None to leave that to the engine."""
        return None

    def formula(self, op: Op, *operands: Any, **_: Any) -> Any:
        """Its exact result for operands that are sizes, or None.

        An elementwise op is given one element of each operand; any other, arrays of them.
        """
        return None

    def ranges(self, op: Op, of: Callable[[Value], Interval]) -> Sequence[Interval | None]:
        """An interval for each result that is whole, from those of the values that it reads."""
        if len(op.results) == 1 and all(is_whole(x.dtype) for x in op.operands):
            return (self.range(op, *map(of, op.operands)),)
        return ()

    def range(self, op: Op, *operands: Any, **_: Any) -> Interval | None:
        """The mathematical range. One that leaves the type means that the op may wrap around."""
        return None

    def spell(self, out: Writer, op: Op, *operands: Any, **_: Any) -> Printed | Sequence[Printed]:
        """Writes it as StableHLO."""
        return out.as_is(op, operands)


class Raised(Kind):
    """A pattern that was recognised. `raising.definitions` gives it in simpler ops."""
