"""A normal form for functions of one value, so that the order of their arithmetic does not matter.

It is a polynomial in `x` and in one curve, such as `tanh` of another polynomial in `x`. Arithmetic
that could round, overflow or cancel in a way that the form hides has no form: like terms are never
added, and every coefficient on the way stays near 1.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import ml_dtypes
import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import Bindings, Pattern
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, HALVES, DType

Powers = tuple[int, int]
"""Of `x` and of the curve."""
_ARITHMETIC = o.Add, o.Subtract, o.Multiply, o.Divide, o.Negate, o.Convert
_CURVES = o.Erf, o.Erfc, o.Tanh, o.Logistic, o.Exp
_MOST_OPS = 12
_SMALLEST, _LARGEST = 2.0**-6, 4.0
_ROUNDINGS = 3
"""That an irrational coefficient may have been through."""


class NoFormError(Exception):
    pass


@dataclass(frozen=True)
class Form:
    terms: Mapping[Powers, float]
    curve: tuple[type[o.Kind], Form] | None = None

    def __add__(self, other: Form | float) -> Form:
        other = _form(other)
        return self._with(other, [*self.terms.items(), *other.terms.items()])

    def __mul__(self, other: Form | float) -> Form:
        other = _form(other)
        terms = [
            ((i + k, j + m), a * b)
            for (i, j), a in self.terms.items()
            for (k, m), b in other.terms.items()
        ]
        return self._with(other, terms)

    __radd__, __rmul__ = __add__, __mul__

    def reciprocal(self) -> Form:
        """Of a number, or of `1 + exp(u)`, which is `logistic(-u)`."""
        if self.terms.keys() == {(0, 0)} and self.terms[0, 0]:
            return _form(1 / self.terms[0, 0])
        if self.curve and self.curve[0] is o.Exp and self.terms == {(0, 0): 1, (0, 1): 1}:
            return curve(o.Logistic, self.curve[1] * -1)
        raise NoFormError

    def is_rounding_of(self, exact: Form, dtype: DType) -> bool:
        """A coefficient such as 1 or 0.5 must be exact."""
        if self.terms.keys() != exact.terms.keys():
            return False
        if exact.curve:
            assert self.curve
            (kind, argument), (wanted, exact_argument) = self.curve, exact.curve
            if kind is not wanted or not argument.is_rounding_of(exact_argument, dtype):
                return False
        allowed = _ROUNDINGS * float(ml_dtypes.finfo(dtype).eps) / 2
        return all(
            math.isclose(self.terms[at], c, rel_tol=0 if float(np.float16(c)) == c else allowed)
            for at, c in exact.terms.items()
        )

    def _with(self, other: Form, terms: Sequence[tuple[Powers, float]]) -> Form:
        if len(dict(terms)) < len(terms) or (self.curve and other.curve):
            raise NoFormError
        if not all(_SMALLEST <= abs(coefficient) <= _LARGEST for _, coefficient in terms):
            raise NoFormError
        return Form(dict(terms), self.curve or other.curve)


X = Form({(1, 0): 1})


def curve(kind: type[o.Kind], argument: Form) -> Form:
    return Form({(0, 1): 1}, (kind, argument))


def any_spelling_of(*formulas: Form) -> Pattern:
    """A product or quotient whose normal form is one of these. It binds `x`."""

    def matches(root: Value, bound: Bindings) -> Iterable[Bindings]:
        return [
            bound | {"x": x}
            for x, form in _forms(root)
            if any(form.is_rounding_of(formula, x.dtype) for formula in formulas)
        ]

    return Pattern(matches, [o.Multiply, o.Divide])


def _form(item: Form | float) -> Form:
    return item if isinstance(item, Form) else Form({(0, 0): item})


@lru_cache(maxsize=1)  # several patterns ask about each value in turn
def _forms(root: Value) -> list[tuple[Value, Form]]:
    found = []
    for x, ops in _cones(root) if root.dtype in (F32, *HALVES) else ():
        forms = {x: X}
        try:
            for op in ops:
                operands = (forms.get(y) or _form(y.scalar) for y in op.operands)
                forms[op.result] = _applied(op.kind, *operands)
        except NoFormError:
            continue
        found.append((x, forms[root]))
    return found


def _applied(kind: o.Kind, a: Form, b: Form = X) -> Form:
    match kind:
        case o.Add():
            return a + b
        case o.Subtract():
            return a + b * -1
        case o.Multiply():
            return a * b
        case o.Divide():
            return a * b.reciprocal()
        case o.Negate():
            return a * -1
        case o.Convert():
            return a
    return curve(type(kind), a)


def _cones(root: Value) -> Iterator[tuple[Value, list[Op]]]:
    """Each value that the root is a function of alone, by way of one curve, and the ops between.

    No value on the way is narrower than the root.
    """
    ops, frontier, waiting = list[Op](), [(-root.serial, root)], set[Value]()
    curves = 0
    while frontier and len(ops) <= _MOST_OPS and curves <= 1:
        _, latest = heapq.heappop(frontier)
        if curves and not frontier and latest.type == root.type:
            yield latest, ops[::-1]
        op = latest.made_by(*_ARITHMETIC, *_CURVES)
        if not op or latest.dtype not in (root.dtype, F32):
            return
        ops.append(op)
        curves += op.is_a(*_CURVES)
        for operand in op.operands:
            if operand.scalar is None and operand not in waiting:
                waiting.add(operand)
                heapq.heappush(frontier, (-operand.serial, operand))
