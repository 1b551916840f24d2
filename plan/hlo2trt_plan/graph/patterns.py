"""The shape of a rewrite, written as the expression that it matches.

    x = value("x")
    x * made(o.Logistic, x)

A name binds what it matches, and must match the same wherever it recurs. A Python number matches a
constant of one element. Commutative ops match in either order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, cast

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.bodies import plain_reduction
from hlo2trt_plan.graph.operators import Operators
from hlo2trt_plan.graph.ssa import Value

Bindings = dict[str, Any]
Matcher = Callable[[Value, Bindings], Iterable[Bindings]]
"""Gives each way in which the value matches: the bindings so far, and its own."""


class Pattern(Operators):
    def __init__(self, matches: Matcher, roots: Sequence[type[o.Kind]] = (o.Kind,)) -> None:
        """`roots` are the ops that a match can end in."""
        self.matches, self.roots = matches, roots

    def _emit(self, kind: o.Elementwise, *operands: Any) -> Self:
        return cast(Self, made(kind, *operands))

    def named(self, name: str) -> Pattern:
        def matches(x: Value, bound: Bindings) -> Iterable[Bindings]:
            if name in bound:
                return [bound] if bound[name] is x else ()
            return (found | {name: x} for found in self.matches(x, bound))

        return Pattern(matches, self.roots)


def binding(bound: Bindings, name: str | None, item: Any) -> Sequence[Bindings]:
    """The bindings with one more, or none if the name stands for something else."""
    if name is None:
        return [bound]
    if name in bound:
        return [bound] if bound[name] == item else ()
    return [bound | {name: item}]


def value(name: str) -> Pattern:
    return Pattern(lambda x, bound: binding(bound, name, x))


def constant(name: str) -> Pattern:
    return Pattern(lambda x, bound: () if x.array is None else binding(bound, name, x))


def number(name: str) -> Pattern:
    """A constant of one element. The name binds its Python number."""
    return Pattern(lambda x, bound: () if x.scalar is None else binding(bound, name, x.scalar))


def either(*patterns: Pattern) -> Pattern:
    def matches(x: Value, bound: Bindings) -> Iterator[Bindings]:
        for pattern in patterns:
            yield from pattern.matches(x, bound)

    return Pattern(matches, [root for pattern in patterns for root in pattern.roots])


def made(
    kind: o.Kind | type[o.Kind], *operands: Pattern | float, named: str | None = None
) -> Pattern:
    """An op of a class, or one with those very attributes. With no operands given, any will do.

    `named` binds its kind, and so its attributes.
    """
    root, wanted = (kind, None) if isinstance(kind, type) else (type(kind), kind)
    patterns = [each if isinstance(each, Pattern) else _exactly(each) for each in operands]
    orders = (1, -1) if patterns and issubclass(root, o.Commutative) else (1,)

    def matches(x: Value, bound: Bindings) -> Iterable[Bindings]:
        if not (op := x.op) or not isinstance(op.kind, root) or (wanted and op.kind != wanted):
            return ()
        return (
            found
            for start in binding(bound, named, op.kind)
            for order in orders
            for found in _all(patterns, op.operands[::order], start)
        )

    return Pattern(matches, [root])


def reduction(
    combiner: o.Combiner, operand: Pattern, named: str, kind: type[o.Kind] = o.Reduce
) -> Pattern:
    """One that starts from the combiner's identity. `named` binds its kind."""

    def matches(x: Value, bound: Bindings) -> Iterator[Bindings]:
        if (op := x.made_by(kind)) and (source := plain_reduction(op, combiner)):
            for start in binding(bound, named, op.kind):
                yield from operand.matches(source, start)

    return Pattern(matches, [kind])


def through(view: Callable[[Value], Value | None], pattern: Pattern) -> Pattern:
    """Matches what `view` makes of the value: a normal form, or a part of it."""
    return Pattern(lambda x, bound: pattern.matches(seen, bound) if (seen := view(x)) else ())


def _exactly(wanted: float) -> Pattern:
    return Pattern(lambda x, bound: [bound] if x.scalar == wanted else ())


def _all(patterns: Sequence[Pattern], xs: Sequence[Value], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for found in patterns[0].matches(xs[0], bound):
        yield from _all(patterns[1:], xs[1:], found)
