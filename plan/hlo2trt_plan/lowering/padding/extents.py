"""Padded tensors. Past its true size along an axis, such a tensor may hold anything."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import reduce
from typing import Any

from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I64
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import (
    Atom,
    Call,
    Dim,
    Shape,
    bounds,
    of_atom,
    symbols,
    terms_of,
)


class Extents:
    def __init__(self, names: Container[str], read: Callable[[str], Value]) -> None:
        """`names` are the variables that depend on data, and `read` gives one's value."""
        self._names, self._read = names, read

    def vary(self, *sizes: Dim) -> bool:
        return any(symbol.text in self._names for symbol in symbols(sizes))

    def most(self, size: Dim) -> Dim:
        return max(bounds(size).hi, 1) if self.vary(size) else size

    def padded(self, shape: Shape) -> Shape:
        return tuple(map(self.most, shape))

    def value(self, size: Dim) -> Value:
        """As an i64 scalar."""
        if not self.vary(size):
            return emit.full((), size, I64)
        terms = (
            reduce(Value.__mul__, map(self._of_atom, atoms), emit.full((), factor, I64))
            for atoms, factor in terms_of(size).items()
        )
        return emit.assume(reduce(Value.__add__, terms), bounds(size).lo, bounds(size).hi)

    def _of_atom(self, atom: Atom) -> Value:
        if not self.vary(of_atom(atom)):
            return self.value(of_atom(atom))
        if not isinstance(atom, Call):
            return emit.convert(self._read(atom.text), I64)
        a, b = self.value(atom.left), self.value(atom.right)
        if atom.function == "//":
            rest = a - a / b * b
            return a / b - emit.convert(~rest.equals(0) & ((rest < 0) ^ (b < 0)), I64)
        if atom.function in ("min", "max"):
            return emit.minimum(a, b) if atom.function == "min" else emit.maximum(a, b)
        return emit.convert(a >= 0 if atom.function == ">=" else a.equals(0), I64)

    def masked(self, x: Value, shape: Shape, axes: Iterable[int], filler: Any) -> Value:
        """With `filler` past the true `shape`, along those axes."""
        for axis in (axis for axis in axes if self.vary(shape[axis])):
            x = emit.select(places(x, axis) < self.value(shape[axis]), x, filler)
        return x

    def shifted(self, x: Value, old: Shape, filler: Any, low: Shape, new: Shape) -> Value:
        """A pad, from one true shape to another."""
        x = self.masked(
            x, old, (a for a in range(x.rank) if (low[a], new[a]) != (0, old[a])), filler
        )
        for axis, before in enumerate(low):
            length, count = x.shape[axis], self.most(new[axis])
            if not self.vary(before):
                x = emit.pad_axis(x, filler, axis, before, count - before - length)
                continue
            sources = emit.iota(count, I64) - self.value(before)
            inside = emit.reshape(
                (sources >= 0) & (sources < length), replaced((1,) * x.rank, axis, count)
            )
            x = emit.select(inside, taken(x, sources, axis), filler)
        return x


def places(x: Value, axis: int) -> Value:
    return emit.iota(x.shape[axis], I64, axis, x.rank)


def taken(x: Value, indices: Value, axis: int) -> Value:
    """The indices may be anything."""
    if bounds(x.shape[axis]).lo < 1:
        x = emit.pad_axis(x, 0, axis, 0, 1)
    return emit.take(x, emit.clamped(indices, x.shape[axis] - 1), axis)


def resized(x: Value, shape: Sequence[Dim]) -> Value:
    """Padded or cut at the end of each axis."""
    if x.shape == tuple(shape):
        return x
    return emit.pad(x, 0, (0,) * x.rank, [new - old for new, old in zip(shape, x.shape)])
