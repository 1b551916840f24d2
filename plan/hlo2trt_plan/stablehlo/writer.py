"""Writes a segment as clean StableHLO, which XLA can specialise to any sizes within its bounds."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2trt_plan.graph.ops.spelling import Printed
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import (
    BOOL,
    I32,
    I64,
    MLIR_NAME,
    Array,
    DType,
    TensorType,
    bit_width,
    is_whole,
)
from hlo2trt_plan.sizes.expressions import Atom, Call, Dim, Shape, bounds, of_atom, static

_MOST_REPEATED_ELEMENTS = 4096

Define = Callable[[Op], tuple[Region, Sequence[Value]] | None]
"""For an op that StableHLO lacks: a region that computes it, and the values to pass that."""


class Segment(Protocol):
    ops: list[Op]
    inputs: dict[str, Value]
    outputs: dict[str, Value]

    def source(self, size: Dim) -> tuple[Value, int | None, int] | None:
        """An input, and either the axis or the element that holds the size."""


def artifact(segment: Segment, define: Define, context: Any) -> bytes:
    """A portable artifact that jaxlibs of the last twelve weeks and all later ones can read."""
    module = ir.Module.parse(Writer(segment, define).function(), context)
    requirement = stablehlo.StablehloCompatibilityRequirement.WEEK_12
    version = stablehlo.get_version_from_compatibility_requirement(requirement)
    return bytes(stablehlo.serialize_portable_artifact(module, version))


class Writer:
    def __init__(self, segment: Segment, define: Define) -> None:
        self._segment, self._define = segment, define
        self._lines: list[str] = []
        self._known: ChainMap[Hashable, Printed] = ChainMap()
        self._functions: list[str] = []
        self._count = 0

    def function(self) -> str:
        outputs = list(self._segment.outputs.values())
        results = self._inline(Region([], self._segment.ops, outputs), [])
        arguments = [self._value(value) for value in self._segment.inputs.values()]
        head = f"func.func public @main({_declared(arguments)}) -> ({_types(results)}) {{"
        tail = f'"func.return"({_names(results)}) : ({_types(results)}) -> ()'
        return "\n".join([head, *self._lines, tail, "}", *self._functions])

    def private_function(self, region: Region) -> str:
        """The name of a new function with the region as its body."""
        name, types = f"@body{len(self._functions)}", (region.arguments, region.results)
        given, returned = (", ".join(type_text(x.type) for x in values) for values in types)
        attrs = f'sym_name = "{name[1:]}", sym_visibility = "private"'
        self._functions.append(
            f'"func.func"() ({self._region(region, "func.return")}) '
            f"{{{attrs}, function_type = ({given}) -> ({returned})}} : () -> ()"
        )
        return name

    def op(
        self,
        name: str,
        operands: Sequence[Printed],
        types: Sequence[TensorType],
        attrs: str = "",
        regions: Sequence[Region] = (),
    ) -> list[Printed]:
        bodies = f" ({', '.join(map(self._region, regions))})" if regions else ""
        results = [self._fresh(type) for type in types]
        self._lines.append(
            f'{_names(results)} = "stablehlo.{name.removeprefix("stablehlo.")}"({_names(operands)})'
            f"{bodies} {{{attrs}}} : ({_types(operands)}) -> ({_types(results)})"
        )
        return results

    def as_is(self, op: Op, operands: Sequence[Printed], attrs: str = "") -> list[Printed]:
        return self.op(op.name, operands, [x.type for x in op.results], attrs, op.regions)

    def one(
        self,
        name: str,
        operands: Sequence[Printed],
        shape: Shape,
        dtype: DType | None = None,
        attrs: str = "",
    ) -> Printed:
        return self.op(name, operands, [TensorType(shape, dtype or operands[0].type.dtype)], attrs)[
            0
        ]

    def shaped(self, name: str, x: Printed, shape: Shape, attrs: str = "") -> Printed:
        """An op that has a `dynamic_` twin, which takes the result's shape as an operand."""
        if x.type.shape == shape:
            return x
        if static(shape + x.type.shape) is not None:
            return self.one(name, [x], shape, attrs=attrs)
        return self.one(f"dynamic_{name}", [x, self.sizes(shape)], shape, attrs=attrs)

    def constant(self, array: Array) -> Printed:
        type = TensorType(array.shape, array.dtype)
        if is_whole(array.dtype) and (bit_width(array.dtype) < 8 or array.dtype == BOOL):
            data = str(array.tolist()).lower()
        else:
            data = f'"0x{array.tobytes().hex()}"'
        return self.op("constant", [], [type], f"value = dense<{data}> : {type_text(type)}")[0]

    def sizes(self, sizes: Sequence[Dim]) -> Printed:
        if (numbers := static(sizes)) is not None:
            return self.constant(np.array(numbers, I64))
        parts = [self._size(size) for size in sizes]
        return self.one("concatenate", parts, (len(parts),), attrs="dimension = 0 : i64")

    def _size(self, size: Dim) -> Printed:
        if size not in self._known:
            self._known[size] = self._computed(size)
        return self._known[size]

    def _computed(self, size: Dim) -> Printed:
        if isinstance(size, int):
            return self.constant(np.array([size], I64))
        if source := self._segment.source(size):
            value, axis, at = source
            x = self._value(value)
            if axis is not None:
                x = self.one("get_dimension_size", [x], (), I32, f"dimension = {axis} : i64")
            line = self.shaped("reshape", x, (x.type.size,))
            ends = (
                f"{name}_indices = array<i64: {i}>"
                for name, i in (("start", at), ("limit", at + 1))
            )
            item = self.one(
                "slice", [line], (1,), attrs=", ".join([*ends, "strides = array<i64: 1>"])
            )
            return self.one("convert", [item], (1,), I64)
        terms = (
            self._fold("multiply", [self._size(factor), *map(self._atom, atoms)])
            for atoms, factor in size.terms.items()
        )
        return self._fold("add", terms)

    def _fold(self, name: str, items: Iterable[Printed]) -> Printed:
        return reduce(lambda a, b: self.one(name, [a, b], (1,)), items)

    def _atom(self, atom: Atom) -> Printed:
        if not isinstance(atom, Call):
            return self._size(of_atom(atom))
        a, b = self._size(atom.left), self._size(atom.right)
        if atom.function in ("min", "max"):
            return self._fold(f"{atom.function}imum", [a, b])
        if atom.function == "//":
            if min(bounds(atom.left).lo, bounds(atom.right).lo) < 0:  # `divide` truncates
                rest = self._fold(
                    "remainder", [self._fold("add", [self._fold("remainder", [a, b]), b]), b]
                )
                a = self._fold("subtract", [a, rest])
            return self._fold("divide", [a, b])
        direction = "GE" if atom.function == ">=" else "EQ"
        attrs = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        test = self.one("compare", [a, b], (1,), BOOL, attrs)
        return self.one("select", [test, self._size(1), self._size(0)], (1,), I64)

    def _fresh(self, type: TensorType) -> Printed:
        self._count += 1
        return Printed(f"%v{self._count}", type)

    def _value(self, value: Value) -> Printed:
        """Small constants are written again in each region, as XLA's reducers capture nothing."""
        if (array := value.array) is not None and array.size <= _MOST_REPEATED_ELEMENTS:
            return self.constant(array)
        if value not in self._known:  # an input of the segment
            self._known.maps[-1][value] = self._fresh(value.type)
        return self._known[value]

    def _inline(self, region: Region, arguments: Sequence[Printed]) -> list[Printed]:
        self._known.update(zip(region.arguments, arguments))
        for op in region.ops:
            if op.result.array is None or op.result.array.size > _MOST_REPEATED_ELEMENTS:
                self._known.update(zip(op.results, self._written(op)))
        return [self._value(result) for result in region.results]

    def _written(self, op: Op) -> Sequence[Printed]:
        if found := self._define(op):
            region, operands = found
            return self._inline(region, [*map(self._value, operands)])
        written = op.kind.spell(self, op, *map(self._value, op.operands))
        return [written] if isinstance(written, Printed) else written

    def _region(self, region: Region, terminator: str = "stablehlo.return") -> str:
        outer, self._lines, self._known = self._lines, [], self._known.new_child()
        arguments = [self._fresh(argument.type) for argument in region.arguments]
        results = self._inline(region, arguments)
        tail = f'"{terminator}"({_names(results)}) : ({_types(results)}) -> ()'
        text = "\n".join([f"{{ ^bb0({_declared(arguments)}):", *self._lines, tail, "}"])
        self._lines, self._known = outer, self._known.parents
        return text


def type_text(type: TensorType) -> str:
    sizes = "".join(f"{size if isinstance(size, int) else '?'}x" for size in type.shape)
    return f"tensor<{sizes}{MLIR_NAME[type.dtype]}>"


def _names(values: Sequence[Printed]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Printed]) -> str:
    return ", ".join(type_text(value.type) for value in values)


def _declared(values: Sequence[Printed]) -> str:
    return ", ".join(f"{value.name}: {type_text(value.type)}" for value in values)
