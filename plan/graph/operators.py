"""Python's operators on values. Each adds an elementwise op to the graph being built.

`==` stays identity, so that values can be keys.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, cast

emitter: ContextVar[Callable[..., Any]] = ContextVar("emitter")


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # so that `numpy_number * value` comes here

    def _emit(self, name: str, *operands: Any, **attrs: Any) -> Self:
        return cast(Self, emitter.get()(f"stablehlo.{name}", *operands, **attrs))

    def _compare(self, direction: str, other: Any) -> Self:
        return self._emit("compare", self, other, direction=direction, total_order=False)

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
        return self._emit("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return self._emit("subtract", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._emit("subtract", other, self)

    def __mul__(self, other: Any) -> Self:
        return self._emit("multiply", self, other)

    def __truediv__(self, other: Any) -> Self:
        return self._emit("divide", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._emit("divide", other, self)

    def __and__(self, other: Any) -> Self:
        return self._emit("and", self, other)

    def __or__(self, other: Any) -> Self:
        return self._emit("or", self, other)

    def __xor__(self, other: Any) -> Self:
        return self._emit("xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return self._emit("shift_left", self, other)

    def __rshift__(self, other: Any) -> Self:
        return self._emit("shift_right_logical", self, other)

    def __invert__(self) -> Self:
        return self._emit("not", self)

    def __neg__(self) -> Self:
        return self._emit("negate", self)

    def __abs__(self) -> Self:
        return self._emit("abs", self)

    __radd__, __rmul__ = __add__, __mul__
