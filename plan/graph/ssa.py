"""Values, ops and regions. They are never changed once built: a pass makes a new graph."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from hlo2trt.errors import Cause
from plan.analysis.expressions import Dim, Expr, Shape, Symbol, symbols
from plan.graph.operators import Operators
from plan.graph.types import Array, DType, TensorType

CONSTANT = "stablehlo.constant"
_serial = itertools.count()


class Origin(NamedTuple):
    """The op of the user's module that something came from."""

    op: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None

    def cause(self, message: str) -> Cause:
        return Cause(
            message=message, op=self.op, file=self.file, line=self.line, column=self.column
        )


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
    __slots__ = ("dtype", "op", "serial", "shape", "type")

    def __init__(self, type: TensorType, op: Op | None = None) -> None:
        self.type, self.op = type, op
        self.shape: Shape = type.shape
        self.dtype: DType = type.dtype
        self.serial = next(_serial)
        """Larger than that of any value it is computed from."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def made_by(self, *names: str) -> Op | None:
        return self.op if self.op and self.op.name in names else None

    @property
    def array(self) -> Array | None:
        """Its contents, if it is a constant."""
        return self.op.attrs["value"] if self.op and self.op.name == CONSTANT else None

    @property
    def scalar(self) -> Any:
        """Its one Python number, if it is a constant of one element; else None."""
        array = self.array
        return array.item() if array is not None and array.size == 1 else None


class Op:
    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        regions: Sequence[Region],
        origin: Origin,
    ) -> None:
        self.name, self.attrs, self.origin = name, attrs, origin
        self.operands, self.regions = tuple(operands), tuple(regions)
        self.results = tuple(Value(type, self) for type in types)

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
        for attr in self.attrs.values():
            if isinstance(attr, tuple):
                dims += [item for item in attr if isinstance(item, Expr)]
        return symbols(dims).union(*(op.symbols for r in self.regions for op in r.ops))

    def walk(self) -> Iterator[Op]:
        """This op and every op inside it."""
        yield self
        for region in self.regions:
            yield from region.walk()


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
