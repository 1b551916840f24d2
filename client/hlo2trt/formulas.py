"""The formulas of a manifest: integers, names, `+ - * //`, `min`, `max`, `>=` and `==`.

They read as in Python, except that a comparison gives 0 or 1 and that dividing by zero gives 0.
"""

import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from hlo2trt.errors import InvalidBundleError
from hlo2trt.manifest import Formula

__all__ = ["evaluate", "names"]


class _Operator(NamedTuple):
    precedence: int
    apply: Callable[[int, int], int]


_INFIX = {
    ">=": _Operator(1, lambda a, b: int(a >= b)),
    "==": _Operator(1, lambda a, b: int(a == b)),
    "+": _Operator(2, operator.add),
    "-": _Operator(2, operator.sub),
    "*": _Operator(3, operator.mul),
    "//": _Operator(3, lambda a, b: a // b if b else 0),
}
_NEGATE = _Operator(4, operator.sub)
_CALLS = {"min(": _Operator(0, min), "max(": _Operator(0, max)}
_OPERAND = re.compile(r"[0-9]{1,100}|[A-Za-z_][A-Za-z0-9_.]*")
_TOKEN = re.compile(rf"min\(|max\(|{_OPERAND.pattern}|//|>=|==|\S")


def evaluate(formula: Formula, sizes: Mapping[str, int]) -> int:
    stack: list[int] = []
    for step in _postfix(formula):
        if isinstance(step, _Operator):
            right = stack.pop()
            stack[-1] = step.apply(stack[-1], right)
        elif isinstance(step, int):
            stack.append(step)
        elif step in sizes:
            stack.append(int(sizes[step]))
        else:
            raise InvalidBundleError(f"The formula '{formula}' names the unknown size '{step}'.")
    return stack[0]


def names(formula: Formula) -> frozenset[str]:
    """The sizes that `evaluate` needs."""
    return frozenset(step for step in _postfix(formula) if isinstance(step, str))


@lru_cache(maxsize=4096)
def _postfix(formula: Formula) -> tuple[int | str | _Operator, ...]:
    """Dijkstra's shunting yard, which takes any depth of nesting without recursion."""
    steps: list[int | str | _Operator] = []
    waiting: list[list[_Operator]] = [[]]
    """The operators that lack their right operand, for each open bracket."""
    closers = [""]
    """The tokens that those brackets await; the empty one ends the formula."""
    wants_operand = True
    for token in [*_TOKEN.findall(str(formula)), ""]:
        if wants_operand and _OPERAND.fullmatch(token):
            steps.append(int(token) if token.isdigit() else token)
            wants_operand = False
        elif wants_operand and token == "-":
            steps.append(0)
            waiting[-1].append(_NEGATE)
        elif wants_operand and token == "(":
            waiting.append([])
            closers.append(")")
        elif wants_operand and token in _CALLS:
            waiting += [[_CALLS[token]], []]
            closers += [")", ","]
        elif not wants_operand and token in _INFIX:
            while waiting[-1] and waiting[-1][-1].precedence >= _INFIX[token].precedence:
                steps.append(waiting[-1].pop())
            waiting[-1].append(_INFIX[token])
            wants_operand = True
        elif not wants_operand and token == closers[-1]:
            steps += reversed(waiting.pop())
            wants_operand = closers.pop() == ","
        else:
            found = f"has an unexpected '{token}'" if token else "ends too soon"
            raise InvalidBundleError(f"The formula '{formula}' {found}.")
    return tuple(steps)
