"""What an op needs to write itself as StableHLO."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from hlo2trt_plan.graph.types import Array, DType, TensorType
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.sizes.expressions import Dim, Shape

if TYPE_CHECKING:
    from hlo2trt_plan.graph.ssa import Op, Region


@dataclass(frozen=True)
class Printed:
    """A value that has been written."""

    name: str
    type: TensorType


class Writer(Protocol):
    def op(
        self,
        name: str,
        operands: Sequence[Printed],
        types: Sequence[TensorType],
        attrs: str = "",
        regions: Sequence[Region] = (),
    ) -> list[Printed]: ...

    def as_is(self, op: Op, operands: Sequence[Printed], attrs: str = "") -> list[Printed]: ...

    def one(
        self,
        name: str,
        operands: Sequence[Printed],
        shape: Shape,
        dtype: DType | None = None,
        attrs: str = "",
    ) -> Printed: ...

    def shaped(self, name: str, x: Printed, shape: Shape, attrs: str = "") -> Printed: ...

    def constant(self, array: Array) -> Printed: ...

    def sizes(self, sizes: Sequence[Dim]) -> Printed: ...

    def private_function(self, region: Region) -> str: ...


def arrays(**lists: Iterable[Dim]) -> str:
    """Attributes that are lists of numbers."""
    spelled = {name: ", ".join(map(str, items)) for name, items in lists.items()}
    return ", ".join(
        f"{name} = array<i64{items and ': '}{items}>" for name, items in spelled.items()
    )


def flags(**values: bool) -> str:
    return ", ".join(f"{name} = {value}".lower() for name, value in values.items())


def keyword(name: str, kind: str, case: str) -> str:
    return f"{name} = #stablehlo<{kind} {case}>"


def spread(out: Writer, x: Printed, shape: Shape) -> Printed:
    return out.shaped("broadcast_in_dim", x, shape, arrays(broadcast_dimensions=range(len(shape))))


def padding(window: Window) -> str:
    rows = [[low, high] for low, high in zip(window.low, window.high)]
    return f"padding = dense<{rows or ''}> : tensor<{len(rows)}x2xi64>"


def padding_operand(out: Writer, window: Window) -> Printed:
    amounts = out.sizes([amount for pair in zip(window.low, window.high) for amount in pair])
    return out.shaped("reshape", amounts, (len(window.low), 2))
