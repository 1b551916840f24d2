"""Sets of rewrites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, TypeVar

from hlo2trt_plan.graph.ops import Kind
from hlo2trt_plan.graph.patterns import Bindings, Pattern
from hlo2trt_plan.graph.ssa import Op, Value

Outcome = Value | Sequence[Value] | None
Rule = Callable[..., Outcome]
"""Called with an op and its operands. Gives what replaces the op's results, or None."""
_R = TypeVar("_R", bound=Rule)


class Rules:
    """Rewrites, indexed by the kind of op that they start from. Earlier ones are tried first."""

    def __init__(self, *others: Rules) -> None:
        self._all: list[tuple[tuple[type[Kind], ...], Rule]] = [
            entry for other in others for entry in other._all
        ]
        self._by_root: dict[type[Kind], list[Rule]] = {}

    def on(self, *roots: type[Kind]) -> Callable[[_R], _R]:
        def register(rule: _R) -> _R:
            self._all.append((roots, rule))
            self._by_root.clear()
            return rule

        return register

    def rewrites(
        self, shape: Pattern, *, when: Callable[..., bool] = lambda: True
    ) -> Callable[[_R], _R]:
        """The decorated function gives the replacement, for the first match that `when` allows.

        Both are passed those of the pattern's names that they take, and the root as `op`.
        """

        def register(replacement: _R) -> _R:
            holds, replaced = _by_name(when), _by_name(replacement)

            @self.on(*shape.roots)
            def rule(op: Op, *operands: Value) -> Any:
                for bound in shape.matches(op.result, {"op": op}):
                    if holds(bound):
                        return replaced(bound)
                return None

            return replacement

        return register

    def of(self, op: Op) -> list[Rule]:
        if (root := type(op.kind)) not in self._by_root:
            self._by_root[root] = [rule for roots, rule in self._all if issubclass(root, roots)]
        return self._by_root[root]

    def apply(self, op: Op, operands: Sequence[Value]) -> Sequence[Value] | None:
        """What the first rule that matches gives."""
        for rule in self.of(op):
            if (found := rule(op, *operands)) is not None:
                return (found,) if isinstance(found, Value) else found
        return None


def _by_name(function: Callable[..., Any]) -> Callable[[Bindings], Any]:
    names = [*signature(function).parameters]
    return lambda bound: function(**{name: bound[name] for name in names if name in bound})
