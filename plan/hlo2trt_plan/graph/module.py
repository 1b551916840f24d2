"""A module as read: its functions in the ops and types that the user wrote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from hlo2trt.options import Bounds, Plugin
from hlo2trt_plan.graph.ops import Kind
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import UNKNOWN, Array, DType, TensorType


class _Declared(Kind):
    types: Sequence[TensorType]

    def result_types(
        self, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[TensorType]:
        return self.types


class Written(Op):
    """An op of any dialect, as the module has it. Lowering makes canonical ops of it."""

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        regions: Sequence[Region],
        origin: Origin,
    ) -> None:
        super().__init__(_Declared(types), operands, regions, origin)
        self._name, self.attrs = name, attrs

    @property
    def name(self) -> str:
        return self._name


def written(region: Region) -> Sequence[Written]:
    """The ops of a region of a module."""
    return cast(Sequence[Written], region.ops)


def written_as(value: Value, name: str) -> Written | None:
    return value.op if isinstance(value.op, Written) and value.op.name == name else None


@dataclass
class Annotations:
    """What the module says about one argument of its entry function."""

    name: str | None = None
    shape_bounds: Bounds | None = None
    value_bounds: Bounds | None = None
    dim_names: dict[int, str] = field(default_factory=dict)
    hints: dict[int, str] = field(default_factory=dict)
    """Names for axes that, unlike `dim_names`, claim no equality."""
    is_donated: bool = False
    aliases: int | None = None
    """The result that the exporter wants in its memory."""
    is_unused: bool = False
    """JAX dropped it, so only its place among the exported arguments is known."""
    of_global: "Global | None" = None


@dataclass
class Global:
    """An `ml_program.global`, which has become an argument, and a result if it is stored."""

    is_mutable: bool
    value: Array | None
    is_external: bool
    """The module gives it a value in a form that only the weights can stand for."""
    key: str | None = None
    """Of the weight that a mutable one starts as."""


@dataclass(frozen=True)
class Carried:
    """A state, with the indices of the input that reads it and the output that replaces it."""

    name: str
    input: int | None
    output: int | None


@dataclass
class Module:
    functions: dict[str, Region]
    entry: str
    annotations: list[Annotations]
    """One for each argument of the entry function."""
    devices: int = 1
    bound: dict[int, Array] = field(default_factory=dict)
    """Arguments that are constants instead of inputs, by position."""
    text: str | None = None
    result_names: list[str | None] = field(default_factory=list)
    stores: dict[str, int] = field(default_factory=dict)
    """The result that each stored global has become."""
    without_globals: bytes | None = None
    """Its bytecode once globals are arguments, if it had any."""
    keys: dict[int, str] = field(default_factory=dict)
    """Of the bound arguments that came from weight files."""
    opaque: set[int] = field(default_factory=set)
    """The bound arguments whose values no rewrite may rely on, as they can be swapped."""
    state: list[Carried] = field(default_factory=list)
    custom_calls: dict[str, tuple["Module | Plugin", Sequence[str]]] = field(default_factory=dict)
    """By target: the module whose entry computes it, or the plugin; and the attributes to pass."""

    @property
    def main(self) -> Region:
        return self.functions[self.entry]

    @property
    def inputs(self) -> list[int]:
        """The positions of the arguments that callers pass."""
        return [i for i in range(len(self.main.arguments)) if i not in self.bound]

    def argument_name(self, position: int) -> str:
        return self.annotations[position].name or f"arg{position}"

    def restore_unused_inputs(
        self, kept: Sequence[int], signature: Sequence[tuple[Sequence[Any], DType]]
    ) -> None:
        """Puts back the arguments that JAX dropped, so callers pass what the function took."""
        arguments, first = list(self.main.arguments), len(self.bound)
        for index, (shape, dtype) in enumerate(signature):
            if index not in kept:
                sizes = tuple(size if isinstance(size, int) else UNKNOWN for size in shape)
                arguments.insert(first + index, Value(TensorType(sizes, dtype)))
                self.annotations.insert(first + index, Annotations(is_unused=True))
        self.functions[self.entry] = Region(arguments, self.main.ops, self.main.results)
