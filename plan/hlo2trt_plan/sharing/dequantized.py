"""Finds the products that read a matrix of 8-bit codes, and those that share an operand."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hlo2trt_plan.analysis.liveness import use_counts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F8, I8, DType

_STEPS = o.Convert, o.Reshape, o.Transpose


class Dequantized(NamedTuple):
    codes: Value
    scale: Value
    """A constant: one number, or one for each output."""
    axis: int
    """Of the outputs in `codes`."""

    @property
    def outputs(self) -> int:
        size = self.codes.shape[self.axis]
        assert isinstance(size, int)
        return size


Siblings = dict[Op, Dequantized]


def sibling_products(body: Region, origin_of: Callable[[Value], object]) -> dict[Op, Siblings]:
    """Of the codes that are stored. `origin_of` is true of those, and alike if they can join."""
    found = dict[Op, Siblings]()
    for region in (body, *(inner for op in body.walk() for inner in op.regions)):
        groups = defaultdict[tuple[Value, object, int, DType, DType], Siblings](dict)
        for op in (op for op in region.ops if op.is_a(o.MatMul)):
            if (own := _dequantized(op.operands[1])) and (origin := origin_of(own.codes)):
                key = op.operands[0], origin, own.axis, own.codes.dtype, own.scale.dtype
                groups[key][op] = own
                found[op] = groups[key]
    return found


def bypassed(body: Region, products: Iterable[Op]) -> set[Op]:
    """The ops that do nothing but dequantize the matrices of those products."""
    readers, found = use_counts(body), set[Op]()
    for x in (op.operands[1] for op in products):
        readers[x] -= 1
        while not readers[x] and (op := x.made_by(*_STEPS, o.Dequantize)):
            found.add(op)
            if op.is_a(o.Dequantize):
                break
            x = op.operands[0]
            readers[x] -= 1
    return found


def _dequantized(matrix: Value) -> Dequantized | None:
    x, axis = matrix, 1
    while step := x.made_by(*_STEPS):
        before = step.operands[0]
        swaps = step.is_a(o.Transpose)
        if {*before.shape[:-2]} - {1} or before.shape[-2:] != x.shape[-2:][:: -1 if swaps else 1]:
            return None
        if step.is_a(o.Convert) and x.dtype != matrix.dtype:
            return None
        x, axis = before, axis ^ swaps
    if not (op := x.made_by(o.Dequantize)) or x.rank != 2 or {*matrix.shape[:-2]} - {1}:
        return None
    codes, scale = op.operands
    is_by_output = scale.shape[1 - axis] == 1 and scale.shape[axis] in (1, codes.shape[axis])
    if codes.dtype not in (I8, F8) or scale.array is None or not is_by_output:
        return None
    return Dequantized(codes, scale, axis)
