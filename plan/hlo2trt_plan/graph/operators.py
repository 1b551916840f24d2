"""Python's operators on values. Each adds an elementwise op to the graph being built.

`==` stays identity, so that values can be keys.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, cast

from hlo2trt_plan.graph import ops as o

emitter: ContextVar[Callable[..., Any]] = ContextVar("emitter")


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # so that `numpy_number * value` comes here

    def _emit(self, kind: o.Elementwise, *operands: Any) -> Self:
        return cast(Self, emitter.get()(kind, *operands))

    def _compare(self, direction: str, other: Any) -> Self:
        return self._emit(o.Compare(direction), self, other)

    def equals(self, other: Any) -> Self:
        return self._compare("EQ", other)

    def __lt__(self, other: Any) -> Self:
        return self._compare("LT", other)

    def __le__(self, other: Any) -> Self:
        return self._compare("LE", other)

    def __gt__(self, other: Any) -> Self:
        return self._compare("GT", other)

    def __ge__(self, other: Any) -> Self:
        return self._compare("GE", other)

    def __add__(self, other: Any) -> Self:
        return self._emit(o.Add(), self, other)

    def __sub__(self, other: Any) -> Self:
        return self._emit(o.Subtract(), self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._emit(o.Subtract(), other, self)

    def __mul__(self, other: Any) -> Self:
        return self._emit(o.Multiply(), self, other)

    def __truediv__(self, other: Any) -> Self:
        return self._emit(o.Divide(), self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._emit(o.Divide(), other, self)

    def __and__(self, other: Any) -> Self:
        return self._emit(o.And(), self, other)

    def __or__(self, other: Any) -> Self:
        return self._emit(o.Or(), self, other)

    def __xor__(self, other: Any) -> Self:
        return self._emit(o.Xor(), self, other)

    def __lshift__(self, other: Any) -> Self:
        return self._emit(o.ShiftLeft(), self, other)

    def __rshift__(self, other: Any) -> Self:
        return self._emit(o.ShiftRight(), self, other)

    def __invert__(self) -> Self:
        return self._emit(o.Not(), self)

    def __neg__(self) -> Self:
        return self._emit(o.Negate(), self)

    def __abs__(self) -> Self:
        return self._emit(o.Abs(), self)

    __radd__, __rmul__ = __add__, __mul__
