"""A complex tensor as its two parts, with the arithmetic that needs no care for range."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, Array
from hlo2trt_plan.simplify import emit


@dataclass(frozen=True)
class Pair:
    real: Value
    imag: Value

    @staticmethod
    def of_real(x: Value) -> Pair:
        return Pair(x, emit.full(x.shape, 0, x.dtype))

    @staticmethod
    def constant(array: Array, name: str | None = None) -> Pair:
        real, imag = (
            emit.constant(getattr(array, part).astype(F32, copy=False), name and f"{name}/{part}")
            for part in ("real", "imag")
        )
        return Pair(real, imag)

    @staticmethod
    def unstacked(x: Value) -> Pair:
        """From a last axis of size 2."""
        return Pair(
            *(emit.reshape(emit.narrow(x, x.rank - 1, at, 1), x.shape[:-1]) for at in (0, 1))
        )

    def stacked(self) -> Value:
        return emit.concatenate([emit.reshape(x, (*x.shape, 1)) for x in self], self.real.rank)

    def map(self, function: Callable[..., Value], *arguments: Any) -> Pair:
        return Pair(function(self.real, *arguments), function(self.imag, *arguments))

    def unless(self, test: Value, real: Any, imag: Any) -> Pair:
        """Those parts where `test` holds."""
        return Pair(emit.select(test, real, self.real), emit.select(test, imag, self.imag))

    @property
    def conjugate(self) -> Pair:
        return Pair(self.real, -self.imag)

    @property
    def times_i(self) -> Pair:
        return Pair(-self.imag, self.real)

    @property
    def over_i(self) -> Pair:
        return Pair(self.imag, -self.real)

    @property
    def is_zero(self) -> Value:
        return self.real.equals(0) & self.imag.equals(0)

    def __iter__(self) -> Iterator[Value]:
        return iter((self.real, self.imag))

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Pair) -> Pair:
        return self.product(other, Value.__mul__)

    def product(self, other: Pair, times: Callable[[Value, Value], Value]) -> Pair:
        """Of any kind that is linear in each operand."""
        (a, b), (c, d) = self, other
        return Pair(times(a, c) - times(b, d), times(a, d) + times(b, c))
