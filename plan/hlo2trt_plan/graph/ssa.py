"""Values, ops and regions. They are never changed once built: a pass makes a new graph."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

from typing_extensions import TypeVar

from hlo2trt_plan.graph.operators import Operators
from hlo2trt_plan.graph.ops import Constant, Kind
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.types import Array, DType, TensorType
from hlo2trt_plan.sizes.expressions import Dim, Expr, Shape, Symbol, symbols

_K = TypeVar("_K", bound=Kind)
_Kind_co = TypeVar("_Kind_co", bound=Kind, covariant=True, default=Kind)
_serial = itertools.count()


@dataclass(frozen=True)
class Verbatim:
    """An attribute kept in MLIR's own spelling."""

    text: str

    @property
    def keyword(self) -> str:
        """The case of an enumeration: `LT` of `#stablehlo<comparison_direction LT>`."""
        return self.text.rstrip(">").replace("<", " ").split()[-1]

    def numbers(self, field: str) -> tuple[int, ...]:
        """A field of a structure: `(1, 2)` of `<offset_dims = [1, 2]>`. Empty if it is left out."""
        match = re.search(rf"\b{field} = (\[.*?\]|\d+)", self.text)
        return tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()


class Value(Operators):
    __slots__ = ("array", "dtype", "op", "serial", "shape", "type")

    def __init__(self, type: TensorType, op: Op | None = None) -> None:
        self.type, self.op = type, op
        self.shape: Shape = type.shape
        self.dtype: DType = type.dtype
        self.array: Array | None = op.kind.array if op and isinstance(op.kind, Constant) else None
        """Its contents, if it is a constant."""
        self.serial = next(_serial)
        """Larger than that of any value it is computed from."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def made_by(self, *kinds: type[_K]) -> Op[_K] | None:
        op: Op[Any] | None = self.op
        return op if op and isinstance(op.kind, kinds) else None

    @property
    def weight(self) -> str | None:
        """Its name, if it is a constant that has one."""
        return op.kind.weight if (op := self.made_by(Constant)) else None

    @property
    def scalar(self) -> Any:
        """Its one Python number, if it is a constant of one element; else None."""
        array = self.array
        return array.item() if array is not None and array.size == 1 else None


class Op(Generic[_Kind_co]):
    def __init__(
        self,
        kind: _Kind_co,
        operands: Sequence[Value],
        regions: Sequence[Region] = (),
        origin: Origin = Origin(),
    ) -> None:
        self.kind, self.origin = kind, origin
        self.operands, self.regions = tuple(operands), tuple(regions)
        self.results = tuple([Value(type, self) for type in kind.result_types(operands, regions)])

    @property
    def name(self) -> str:
        return self.kind.name

    def is_a(self, *kinds: type[Kind]) -> bool:
        return isinstance(self.kind, kinds)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """Its operands, and the outer values that its regions read."""
        if not self.regions:
            return self.operands
        return self.operands + tuple(value for r in self.regions for value in r.captures)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """Every variable that its types, attributes and regions mention."""
        dims: list[Dim] = [dim for value in self.operands + self.results for dim in value.shape]
        dims += _expressions(vars(self.kind).values())
        return symbols(dims).union(*(op.symbols for r in self.regions for op in r.ops))

    def walk(self) -> Iterator[Op]:
        """This op and every op inside it."""
        yield self
        for region in self.regions:
            yield from region.walk()


def _expressions(attributes: Iterable[Any]) -> Iterator[Expr]:
    for attribute in attributes:
        if isinstance(attribute, Expr):
            yield attribute
        elif isinstance(attribute, tuple):
            yield from _expressions(attribute)


@dataclass(eq=False)
class Region:
    arguments: Sequence[Value]
    ops: Sequence[Op]
    results: Sequence[Value]

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        own = {*self.arguments, *(result for op in self.ops for result in op.results)}
        read = [*(value for op in self.ops for value in op.inputs), *self.results]
        return tuple(value for value in dict.fromkeys(read) if value not in own)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield from op.walk()
