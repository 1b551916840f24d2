"""Formulas as shape tensors. Each is computed once, from the shapes of the network's inputs."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from hlo2trt_conversions.network.tensors import ITensor, Tensor
from hlo2trt_plan.graph.types import I64, Array, DType
from hlo2trt_plan.sizes.expressions import (
    Atom,
    Call,
    Dim,
    Expr,
    Shape,
    bounds,
    of_atom,
    of_terms,
    static,
)

_MOST_SUMS_FOR_A_TERM = 16
_MOST_TERMS_IN_A_ROW = 32


class Layers(Protocol):
    """What sizes need of the network that holds them."""

    def add(self, kind: str, *arguments: Any, **settings: Any) -> ITensor: ...
    def binary(self, operation: str, a: Any, b: Any) -> ITensor: ...
    def cast(self, x: ITensor, dtype: DType) -> ITensor: ...
    def constant(self, array: Array) -> ITensor: ...
    def once(self, key: Hashable, make: Callable[[], ITensor]) -> ITensor: ...
    def slice(self, x: Any, starts: Shape, shape: Shape, strides: Shape) -> ITensor: ...


class Sizes:
    def __init__(
        self, net: Layers, source: Callable[[Dim], tuple[Tensor, int | None, int] | None]
    ) -> None:
        """`source` gives an input and either the axis or the element that holds a size."""
        self._net, self._source = net, source
        self._made: dict[Shape, ITensor] = {}
        self._sums: dict[Dim, int] = {}
        """How long a chain of additions TensorRT knows each concatenated size by."""

    def joined(self, x: ITensor, shape: Shape, axis: int, parts: Sequence[Dim]) -> ITensor:
        """A concatenation's result, which now and then is reshaped to the shape that it has.

        TensorRT keeps the size as a sum of every part so far, and walks that sum at each layer.
        """
        size, sums = shape[axis], 1 + max(self._sums.get(part, 0) for part in parts)
        if isinstance(size, int):
            return x
        self._sums[size] = sums
        if sums < _MOST_SUMS_FOR_A_TERM * len(size.terms):
            return x
        self._sums[size] = 0
        inputs = {1: self.vector(shape)}
        return self._net.add("shuffle", x, inputs=inputs, zero_is_placeholder=False)

    def vector(self, sizes: Shape) -> ITensor:
        """An int64 tensor of rank 1."""
        if sizes not in self._made:
            self._made[sizes] = self._vector(sizes)
        return self._made[sizes]

    def _vector(self, sizes: Shape) -> ITensor:
        net = self._net
        if (numbers := static(sizes)) is not None:
            return net.constant(np.array(numbers, I64))
        first = next(size for size in sizes if isinstance(size, Expr))
        if (source := self._source(first)) and source[0].shape == sizes and source[1] is not None:
            return self._shape_of(source[0])
        if len(sizes) == 1:
            return self._read(*source) if source else self._polynomial(first)
        parts: list[Shape] = []
        for is_number, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            items = tuple(run)
            parts += [items] if is_number else [(size,) for size in items]
        return net.add("concatenation", [*map(self.vector, parts)], axis=0)

    def _shape_of(self, x: Tensor) -> ITensor:
        return self._net.once((x, "shape"), lambda: self._net.add("shape", x.made))

    def _read(self, x: Tensor, axis: int | None, element: int) -> ITensor:
        net = self._net
        if axis is not None:
            return net.slice(self._shape_of(x), (axis,), (1,), (1,))
        line = x.made if x.rank == 1 else net.add("shuffle", x.made, reshape_dims=(-1,))
        return net.cast(line if x.shape == (1,) else net.slice(line, (element,), (1,), (1,)), I64)

    def _polynomial(self, size: Expr) -> ITensor:
        net, (*others, (atoms, factor)) = (
            self._net,
            sorted(size.terms.items(), key=lambda term: not term[0]),
        )
        if len(others) > _MOST_TERMS_IN_A_ROW:  # halves keep the recursion shallow
            half = of_terms(dict(others[: len(others) // 2]))
            return net.binary("SUM", self.vector((half,)), self.vector((size - half,)))
        if others:
            rest = self.vector((of_terms(dict(others)),))
            term = self.vector((of_terms({atoms: abs(factor)}),))
            return net.binary("SUM" if factor > 0 else "SUB", rest, term)
        if factor == 1 and len(atoms) == 1:
            return self._call(atoms[0])
        factors = [*map(of_atom, atoms), *[factor] * (factor != 1)]
        return reduce(lambda a, b: net.binary("PROD", a, b), (self.vector((x,)) for x in factors))

    def _call(self, call: Atom) -> ITensor:
        assert isinstance(call, Call)
        net, left = self._net, self.vector((call.left,))
        if call.function == "//":
            return self._quotient(call.left, call.right)
        if call.function in ("min", "max"):
            return net.binary(call.function.upper(), left, self.vector((call.right,)))
        # No select: the builder takes a size that comes from one to depend on data.
        zero, one = self.vector((0,)), self.vector((1,))
        if call.function == ">=":
            return self._clamped(net.binary("SUM", left, one), 0, 1)
        distance = net.binary("MAX", left, net.binary("SUB", zero, left))
        return net.binary("SUB", one, net.binary("MIN", distance, one))

    def _quotient(self, dividend: Dim, divisor: Dim) -> ITensor:
        """Rounds down, without FLOOR_DIV: that rounds large integers as f32 would."""
        net, a, b = self._net, self.vector((dividend,)), self.vector((divisor,))
        if bounds(divisor).lo < 0:
            sign = self._clamped(b, -1, 1)
            a, b = net.binary("PROD", a, sign), net.binary("PROD", b, sign)
        elif bounds(dividend).lo >= 0:
            return net.binary("DIV", a, b)
        correction = self._clamped(a, -1, 0)
        return net.binary("SUM", net.binary("DIV", net.binary("SUB", a, correction), b), correction)

    def _clamped(self, x: ITensor, low: int, high: int) -> ITensor:
        net = self._net
        return net.binary("MIN", net.binary("MAX", x, self.vector((low,))), self.vector((high,)))
