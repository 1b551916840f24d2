"""Says which bound a module does not take, and what to change it to.

Lowering folds whatever the bounds decide, so its own errors have lost the axis that was at fault.
The module is therefore lowered again with far wider bounds, for all that it requires of its sizes.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice

from hlo2trt.errors import Cause, Error, InvalidBoundsError, InvalidModuleError
from hlo2trt.options import Options, Range
from hlo2trt_plan.analysis.bounds import LARGEST_SIZE, POINTS, InputBounds, at_point, spelled
from hlo2trt_plan.analysis.equalities import Requirement, UnmetError
from hlo2trt_plan.analysis.repair import Misfit, Repair
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.types import full_range
from hlo2trt_plan.sizes.expressions import Dim, Symbol, as_atom, equal, names_in
from hlo2trt_plan.sizes.extremes import evaluate
from hlo2trt_plan.sizes.intervals import Interval

_EXAMPLE = Range(min=1, opt=8, max=32)
_REACHES = 2**13, 2**8, 0
"""Tried in turn, since a product of wide sizes may not fit the module's own integers."""
_MOST_BESIDE = 4
_ADJECTIVES = {"min": "smallest", "opt": "usual", "max": "largest"}


@contextmanager
def explaining(
    given: InputBounds, options: Options, lower: Callable[[InputBounds], object]
) -> Iterator[None]:
    """Around the lowering with `given`. An error that is not the bounds' fault stays as it is."""
    try:
        yield
    except (InvalidBoundsError, InvalidModuleError) as error:
        if not given.sizes:
            raise
        for reach in _REACHES:
            probe = _Probe(given, options, reach)
            with suppress(Error):
                lower(probe)
                break
        if isinstance(error, UnmetError):
            probe.check(error.requirement)
        kind = InvalidModuleError if isinstance(error, InvalidModuleError) else InvalidBoundsError
        raise probe.explanation(kind) or error from None


class _Probe(InputBounds):
    """Bounds that refuse nothing, and keep what they are told."""

    def __init__(self, failed: InputBounds, options: Options, reach: int) -> None:
        super().__init__(failed.inputs, options)
        self._missing, self._solved = failed.missing, dict[str, Dim]()
        self._requirements: list[Requirement] = []
        self._reach = {name: self._widened(name, reach) for name in self.sizes}

    def _widened(self, name: str, reach: int) -> Interval:
        """Sizes whose bounds differ still do, or they might be taken for one size."""
        spans = [profile.get(name, _EXAMPLE) for profile in self.profiles]
        low, high = min(x.min for x in spans), max(x.max for x in spans)
        end = reach + 2 * abs(high) + abs(low)
        if (size := self.sizes[name]).axis is not None:
            return Interval(min(low, 1), min(end, LARGEST_SIZE))
        dtype = next(each.type.dtype for each in self.inputs if each.name == size.tensor)
        return Interval(min(low, 0), end) & full_range(dtype)

    def interval(self, name: str) -> Interval:
        return self._reach[name]

    def absorb(self, solved: Mapping[str, Dim]) -> dict[str, Dim]:
        self._solved = {**solved}
        return self._solved

    def check_complete(self, solved: Mapping[str, Dim]) -> None:
        pass

    def check(self, requirement: Requirement) -> None:
        if names_in(requirement.test) <= self.sizes.keys():
            self._requirements.append(requirement)

    def explanation(self, kind: type[Error]) -> Error | None:
        """`kind` is that of the error which it replaces, since callers rely on its code."""
        causes: list[Cause] = []
        examples = []
        for title, profile in zip(self.titles, self.profiles):
            found, fitting = self._repaired(profile)
            causes += [x.model_copy(update={"message": title + x.message}) for x in found]
            examples.append(fitting)
        if self._missing:
            lacking = [Cause(message=self.lack(name)) for name in self._missing]
            return kind.because(*lacking, *causes, advice=self._paste(examples[0]))
        return kind.because(*causes) if causes else None

    def _repaired(self, profile: Mapping[str, Range]) -> tuple[list[Cause], dict[str, Range]]:
        """What is wrong with it, and bounds of every variable that will do."""
        derived = {name: x for name, x in self._solved.items() if name not in names_in(x)}
        free = {name: profile.get(name, _EXAMPLE) for name in self.sizes if name not in derived}
        repair = Repair(free, self._reach, free.keys() - profile.keys())
        if broken := repair.meet({x: self._demands(profile, derived, x) for x in POINTS}):
            is_given = names_in(broken.test) <= profile.keys()
            guesses = dict.fromkeys(self.sizes, _EXAMPLE) | {**profile}
            return [self.breach(broken, profile)] if is_given else [], guesses
        fitting = {name: repair.span(name) for name in free}
        causes = [
            self._cause(name, repair.misfits[name], profile[name], fitting[name])
            for name in free
            if name in profile and fitting[name] != profile[name]
        ]
        sizes = {point: at_point(fitting, point) for point in POINTS}
        for name, formula in derived.items():
            ends = {point: int(evaluate(formula, sizes[point])) for point in POINTS}
            low, high = min(ends.values()), max(ends.values())
            fitting[name] = new = Range(min=low, opt=ends["opt"], max=high)
            old, twin = profile.get(name, new), as_atom(formula)
            if isinstance(twin, Symbol) and old != new:
                fault = f"must equal {self.place(twin.text)}"
                causes.append(Cause(message=f"{self.subject(name)} {fault}. {_change(old, new)}"))
            elif old.opt != new.opt:
                beside = {x: size for x, size in sizes["opt"].items() if x in names_in(formula)}
                misfit = Misfit("opt", old.opt, str(new.opt), beside, _demand(0))
                causes.append(self._cause(name, misfit, old, new))
        return causes, fitting

    def _demands(
        self, profile: Mapping[str, Range], derived: Mapping[str, Dim], point: str
    ) -> list[Requirement]:
        """A size that follows from others makes a demand only of those that have no bounds."""
        multiples = [
            _demand(equal(self.variable(name), formula))
            for name, formula in self._solved.items()
            if name not in derived
        ]
        followers = [
            _demand(equal(formula, getattr(profile[name], point)))
            for name, formula in derived.items()
            if name in profile and names_in(formula) - profile.keys()
        ]
        return [x for x in (*multiples, *self._requirements, *followers) if names_in(x.test)]

    def _cause(self, name: str, misfit: Misfit, old: Range, new: Range) -> Cause:
        kind = "value" if self.sizes[name].axis is None else "size"
        given = kind if old.min == old.max else f"{_ADJECTIVES[misfit.point]} {kind}"
        told = [f"{self.place(x)} is {n}" for x, n in islice(misfit.beside.items(), _MOST_BESIDE)]
        others = " and ".join(told) + ", and so on" * (len(misfit.beside) > _MOST_BESIDE)
        needs = f"{misfit.requirement.subject} needs it to be {misfit.needed}"
        message = (
            f"{self.subject(name)} has the {given} {getattr(old, misfit.point)}, but {needs}"
            f"{' when ' * bool(others)}{others}. {_change(old, new)}"
        )
        return misfit.requirement.cause(message)

    def _paste(self, fitting: Mapping[str, Range]) -> str:
        example = {
            each.name: {
                point: [x if isinstance(x, int) else getattr(fitting[x], point) for x in axes]
                for point in POINTS
            }
            for each, axes in zip(self.inputs, self.axes)
            if any(isinstance(axis, str) for axis in axes)
        }
        flags = " ".join(f"--dim {name}={spelled(fitting[name])}" for name in self._missing)
        return (
            f'Add to the options, with your own sizes: "profiles": [{json.dumps(example)}]\n'
            f"On the command line: {flags}"
        )


def _change(old: Range, new: Range) -> str:
    return f"Change its bounds from {spelled(old)} to {spelled(new)}."


def _demand(test: Dim) -> Requirement:
    return Requirement(test, "", Origin())
