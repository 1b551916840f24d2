"""What ops and assertions require of the inputs' sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hlo2trt.errors import Cause, InvalidBoundsError
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.sizes.expressions import (
    Call,
    Dim,
    Expr,
    as_atom,
    equal,
    of_atom,
    of_terms,
    substitute,
    without,
)
from hlo2trt_plan.sizes.extremes import extremes


@dataclass(frozen=True)
class Requirement:
    test: Dim
    """1 for the sizes that satisfy it."""
    message: str
    origin: Origin

    @property
    def subject(self) -> str:
        """Who makes it. An assertion's op would mean nothing to the module's author."""
        op = self.origin.op
        return op if op and "custom_call" not in op and "shape." not in op else "the module"

    def cause(self, message: str) -> Cause:
        return self.origin.cause(message) if self.origin.line else Cause(message=message)


class UnmetError(InvalidBoundsError):
    """A requirement that lowering cannot go on without. `explaining` puts it in words."""

    requirement: Requirement


class Equalities:
    """Solves equations for input sizes where it can, and keeps the rest as requirements."""

    def __init__(self, solvable: Sequence[str], solved: dict[str, Dim]) -> None:
        self._solvable = solvable
        self.solved = dict(solved)
        self.learnt = False
        """Whether a variable was solved for, which outdates the shapes built so far."""
        self.requirements: dict[Dim, Requirement] = {}

    def require(self, test: Dim, message: str, origin: Origin) -> None:
        call = as_atom(test)
        if isinstance(call, Call) and call.function == "==":
            self.require_equal(call.left, 0, message, origin)
        else:
            self._keep(test, message, origin)

    def require_equal(self, a: Dim, b: Dim, message: str, origin: Origin) -> None:
        gap = a - b
        if self.learnt:
            gap = substitute(gap, self.solved)
        if isinstance(gap, Expr):
            gap = _without_common_factors(gap)
        if not (isinstance(gap, Expr) and 0 in gap.bounds and self._solve(gap)):
            self._keep(equal(gap), message, origin)

    def _keep(self, test: Dim, message: str, origin: Origin) -> None:
        if test not in self.requirements and extremes(test).lo < 1:
            self.requirements[test] = Requirement(test, message, origin)

    def _solve(self, gap: Expr) -> bool:
        present = {symbol.text: symbol for symbol in gap.symbols}
        if not present.keys() <= set(self._solvable):
            return False
        for name in reversed(self._solvable):  # the earliest input keeps its name
            if name not in present or name in self.solved:
                continue
            symbol = of_atom(present[name])
            factor = gap.terms.get((present[name],), 0)
            rest = gap - factor * symbol
            if not factor or rest % factor != 0:
                continue
            solution = -rest // factor
            if isinstance(solution, Expr) and present[name] in solution.symbols:
                step = next(iter(solution.terms.values()))
                if step < 2 or solution != symbol // step * step:  # only "is a multiple of"
                    continue
            step_taken = {name: solution}
            self.solved = {
                k: substitute(v, step_taken) for k, v in self.solved.items()
            } | step_taken
            self.learnt = True
            return True
        return False


def _without_common_factors(gap: Expr) -> Dim:
    """An expression that is zero where `gap` is: 8*a*n - 8*b*n becomes a - b if n is never 0."""
    divisor = math.gcd(*gap.terms.values())
    terms = {atoms: factor // divisor for atoms, factor in gap.terms.items()}
    for atom in gap.atoms:
        if 0 not in atom.bounds and all(atom in atoms for atoms in terms):
            terms = {without(atoms, (atom,)) or (): factor for atoms, factor in terms.items()}
    return of_terms(terms)
