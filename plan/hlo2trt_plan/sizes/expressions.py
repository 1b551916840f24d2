"""Sizes as canonical polynomials, so that equal sizes are usually spelled alike.

A `Dim` is a plain int or an `Expr`. Every variable carries its interval, so an expression knows
its own bounds, and whatever those decide is folded as it is built.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal, TypeAlias

from hlo2trt_plan.sizes.intervals import BOOLEAN, Interval

Function = Literal["//", "min", "max", ">=", "=="]
_MOST_CASES = 3  # each min or max doubles the work of bounding a sum


@dataclass(frozen=True)
class Symbol:
    text: str
    bounds: Interval

    def __hash__(self) -> int:
        return hash(self.text)


@dataclass(frozen=True, eq=False)
class Call:
    """What a polynomial cannot say. Comparisons are with zero and give 0 or 1."""

    function: Function
    left: Dim
    right: Dim = 0

    @cached_property
    def text(self) -> str:
        if self.function in ("min", "max"):
            return f"{self.function}({self.left}, {self.right})"
        if self.function == "//":
            return f"({_grouped(self.left)} // {_grouped(self.right)})"
        return f"({self.left} {self.function} 0)"

    @cached_property
    def bounds(self) -> Interval:
        left, right = bounds(self.left), bounds(self.right)
        if self.function == "//":
            return left.divided(right, int.__floordiv__)
        if self.function in ("min", "max"):
            return left.corners(right, min if self.function == "min" else max)
        return BOOLEAN

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A sum of products of atoms. Its text is its identity and a valid manifest formula."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        spelled = sorted(
            (not atoms, factor < 0, "*".join(atom.text for atom in atoms), abs(factor))
            for atoms, factor in terms.items()
        )
        text = "".join(
            (" - " if negative else " + ")
            + (str(factor) if constant else product if factor == 1 else f"{factor}*{product}")
            for constant, negative, product, factor in spelled
        )
        self.text = text[3:] if text[1] == "+" else "-" + text[3:]

    @cached_property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset[Symbol]().union(
            *({a} if isinstance(a, Symbol) else symbols((a.left, a.right)) for a in self.atoms)
        )

    @cached_property
    def bounds(self) -> Interval:
        found = _term_by_term(self.terms)
        if len(self.terms) - (() in self.terms) > 1:
            found &= self._without_rounding() or found
            found &= self._case_by_case() or found
        return found

    def lone_calls(self, *functions: Function) -> list[tuple[Call, int]]:
        return [
            (atoms[0], factor)
            for atoms, factor in self.terms.items()
            if len(atoms) == 1 and isinstance(atoms[0], Call) and atoms[0].function in functions
        ]

    def _without_rounding(self) -> Interval | None:
        """Writes e // c as (e - r) / c with 0 <= r < c, which bounds `n - 4*(n // 4)` tightly."""
        quotients = [
            (call, Fraction(factor, call.right), call.right)
            for call, factor in self.lone_calls("//")
            if isinstance(call.right, int)
        ]
        if not quotients:
            return None
        scale = math.lcm(*(share.denominator for _, share, _ in quotients))
        scaled, slack = self * scale, Interval(0, 0)
        for call, share, divisor in quotients:
            weight = int(share * scale)
            scaled += weight * (call.left - divisor * of_atom(call))
            slack -= Interval(weight, weight) * Interval(0, divisor - 1)
        found = _term_by_term(terms_of(scaled)) + slack
        return Interval(-(-found.lo // scale), found.hi // scale)

    def _case_by_case(self) -> Interval | None:
        """Moves a min or max outward: max(a, b) - a is max(0, b - a)."""
        extremes = self.lone_calls("min", "max")
        if not extremes or self.text.count("min(") + self.text.count("max(") > _MOST_CASES:
            return None
        call, factor = extremes[0]
        rest = self - factor * of_atom(call)
        first, second = (bounds(rest + factor * side) for side in (call.left, call.right))
        return first.corners(second, max if (call.function == "max") == (factor > 0) else min)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else summed((self, other))

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        total: Terms = {}
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                atoms = tuple(sorted(left + right, key=lambda atom: atom.text))
                total[atoms] = total.get(atoms, 0) + a * b
        return of_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if self == other else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def of_terms(terms: Terms) -> Dim:
    if 0 in terms.values():
        terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Expr(terms) if any(terms) else terms.get((), 0)


def of_atom(atom: Atom) -> Dim:
    return atom.bounds.lo if atom.bounds.is_single else Expr({(atom,): 1})


def as_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, if it is nothing more."""
    (atoms, factor), *others = terms_of(dim).items()
    return atoms[0] if not others and factor == 1 and len(atoms) == 1 else None


def variable(name: str, lo: int, hi: int) -> Dim:
    return of_atom(Symbol(name, Interval(lo, hi)))


def bounds(dim: Dim) -> Interval:
    return dim.bounds if isinstance(dim, Expr) else Interval(dim, dim)


def symbols(dims: Iterable[Dim]) -> frozenset[Symbol]:
    return frozenset[Symbol]().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def names_in(dim: Dim) -> set[str]:
    return {symbol.text for symbol in symbols([dim])}


def summed(dims: Iterable[Dim]) -> Dim:
    """Python's `sum` would spell out every partial sum."""
    first, *others = [terms_of(dim) for dim in dims if dim != 0] or [{}]
    total = dict(first)
    for terms in others:
        for atoms, factor in terms.items():
            total[atoms] = total.get(atoms, 0) + factor
    return of_terms(total)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total *= dim
    return total


def static(dims: Iterable[Dim]) -> tuple[int, ...] | None:
    """The same sizes if all are numbers."""
    given = tuple(dims)
    numbers = tuple(dim for dim in given if isinstance(dim, int))
    return numbers if len(numbers) == len(given) else None


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Expr):
        return _divide_by_expression(dividend, divisor)
    if isinstance(dividend, int):
        return dividend // divisor
    if divisor < 0:
        return floor_divide(-dividend, -divisor)
    whole = of_terms(
        {a: f // divisor for a, f in dividend.terms.items() if not a or f % divisor == 0}
    )
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    if all(factor < 0 for atoms, factor in rest.terms.items() if atoms):
        return whole - ceil_divide(-rest, divisor)
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms.items() if atoms))
    if common > 1:
        reduced = of_terms({atoms: factor // common for atoms, factor in rest.terms.items()})
        return whole + reduced // (divisor // common)
    offset = rest.terms.get((), 0)
    inner = as_atom(rest - offset)
    if isinstance(inner, Call) and inner.function == "//" and isinstance(inner.right, int):
        return whole + (inner.left + offset * inner.right) // (inner.right * divisor)
    return whole + of_atom(Call("//", rest, divisor))


def _divide_by_expression(dividend: Dim, divisor: Expr) -> Dim:
    """Long division where it leaves no remainder."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms_of(dim).items(), key=lambda t: (len(t[0]), [a.text for a in t[0]]))

    divisor_atoms, divisor_factor = leading(divisor)
    quotient: Dim = 0
    rest = dividend
    for _ in range(len(terms_of(dividend)) + 1):
        if rest == 0:
            return quotient
        atoms, factor = leading(rest)
        left = without(atoms, divisor_atoms)
        if left is None or factor % divisor_factor:
            break
        step = of_terms({left: factor // divisor_factor})
        quotient, rest = quotient + step, rest - step * divisor
    return of_atom(Call("//", dividend, divisor))


def without(atoms: Monomial, removed: Monomial) -> Monomial | None:
    """One product divided by another, if it holds all of its factors."""
    left = list(atoms)
    for atom in removed:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def ceil_divide(dividend: Dim, divisor: Dim) -> Dim:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


def maximum(a: Dim, b: Dim) -> Dim:
    gap = bounds(a - b)
    return a if gap.lo >= 0 else b if gap.hi <= 0 else _extreme("max", a, b)


def minimum(a: Dim, b: Dim) -> Dim:
    gap = bounds(a - b)
    return b if gap.lo >= 0 else a if gap.hi <= 0 else _extreme("min", a, b)


def _extreme(function: Function, a: Dim, b: Dim) -> Dim:
    for outer, other in ((a, b), (b, a)):
        call = as_atom(outer)
        if isinstance(call, Call) and call.function == function and other in _sides(call):
            return outer
    return of_atom(Call(function, *sorted((a, b), key=str)))


def _sides(call: Call) -> list[Dim]:
    """The operands of a nest of min, or of max."""
    found = []
    for side in (call.left, call.right):
        inner = as_atom(side)
        found.append(side)
        if isinstance(inner, Call) and inner.function == call.function:
            found += _sides(inner)
    return found


def at_least(a: Dim, b: Dim = 0) -> Dim:
    """1 where a >= b, else 0."""
    gap = bounds(a - b)
    return 1 if gap.lo >= 0 else 0 if gap.hi < 0 else of_atom(Call(">=", a - b))


def equal(a: Dim, b: Dim = 0) -> Dim:
    """1 where a == b, else 0."""
    gap = a - b
    if isinstance(gap, int) or 0 not in gap.bounds:
        return int(gap == 0)
    rest = gap if gap.bounds.lo >= 0 else -gap
    for call, _ in gap.lone_calls("//"):  # a test for divisibility is a rounding in disguise
        if isinstance(call.right, int) and bounds(rest).within(Interval(0, call.right - 1)):
            return 1 - ceil_divide(rest, call.right)
    if bounds(rest).within(BOOLEAN):
        return 1 - rest
    return of_atom(Call("==", -gap if gap.text[0] == "-" else gap))


def choose(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    test, gap = as_atom(condition), if_true - if_false
    if isinstance(test, Call) and test.function == ">=":
        if gap - test.left in (0, 1):
            return maximum(if_true, if_false)
        if gap + test.left in (0, -1):
            return minimum(if_true, if_false)
    return if_false + condition * gap


_APPLY: dict[Function, Callable[[Dim, Dim], Dim]] = {
    "//": lambda a, b: 0 if b == 0 else floor_divide(a, b),
    "min": minimum,
    "max": maximum,
    ">=": at_least,
    "==": equal,
}


def substitute(dim: Dim, replacements: Mapping[str, Dim]) -> Dim:
    """`dim` with the named variables replaced, and simplified again."""
    if isinstance(dim, int) or not any(symbol.text in replacements for symbol in dim.symbols):
        return dim
    new: dict[Atom, Dim] = {}
    for atom in dim.atoms:
        if isinstance(atom, Symbol):
            new[atom] = replacements.get(atom.text, of_atom(atom))
        else:
            sides = (substitute(side, replacements) for side in (atom.left, atom.right))
            new[atom] = _APPLY[atom.function](*sides)
    return summed(factor * product(new[a] for a in atoms) for atoms, factor in dim.terms.items())


def _term_by_term(terms: Terms) -> Interval:
    total = Interval(0, 0)
    for atoms, factor in terms.items():
        term = Interval(factor, factor)
        for atom in atoms:
            term *= atom.bounds
        total += term
    return total


def _grouped(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or as_atom(dim) else f"({dim})"
