"""The nearest sizes that a module takes, and in plain words why the given ones will not do."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hlo2trt.options import Range
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.sizes.expressions import names_in
from hlo2trt_plan.sizes.extremes import evaluate
from hlo2trt_plan.sizes.intervals import Interval

_MOST_TRIED, _NEARBY = 2**21, 2**12
_MOST_LISTED = 6


@dataclass(frozen=True)
class Misfit:
    """One variable at one point of a profile."""

    point: str
    size: int
    needed: str
    """As `at most 32`."""
    beside: Mapping[str, int]
    """The other variables that this holds for."""
    requirement: Requirement


class Repair:
    def __init__(
        self, profile: Mapping[str, Range], reach: Mapping[str, Interval], guessed: Container[str]
    ) -> None:
        """`reach` is where requirements hold good. `guessed` variables are changed first."""
        self._reach, self._guessed = reach, guessed
        self._sizes = {
            point: {name: getattr(span, point) for name, span in profile.items()}
            for point in ("opt", "min", "max")
        }
        self.misfits: dict[str, Misfit] = {}
        """The first of each variable that was changed."""

    def span(self, name: str) -> Range:
        return Range(**{point: sizes[name] for point, sizes in self._sizes.items()})

    def meet(self, requirements: Mapping[str, Sequence[Requirement]]) -> Requirement | None:
        """They are given by point. Gives the one that no sizes were found for, if there is one."""
        for point, sizes in self._sizes.items():
            usual, nearer = self._sizes["opt"], min if point == "min" else max
            sizes |= {name: nearer(size, usual[name]) for name, size in sizes.items()}
            if broken := self._meet_at(point, requirements[point]):
                return broken
        return None

    def _meet_at(self, point: str, requirements: Sequence[Requirement]) -> Requirement | None:
        sizes = self._sizes[point]
        for _ in range(2 * len(sizes) + 2):
            broken = next((x for x in requirements if not evaluate(x.test, sizes)), None)
            if not broken or not (
                self._change_one(point, broken, requirements)
                or self._change_one(point, broken, [broken])
                or self._take_usual(point, broken)
            ):
                break
        return broken

    def _change_one(self, point: str, broken: Requirement, kept: Sequence[Requirement]) -> bool:
        sizes, usual = self._sizes[point], self._sizes["opt"]
        names, choices = [name for name in sizes if name in names_in(broken.test)], []
        for name in reversed(names):
            tried = self._tried(name, sizes[name])
            holds = np.ones(len(tried), bool)
            for each in (x for x in kept if name in names_in(x.test)):
                holds &= evaluate(each.test, {**sizes, name: tried}) != 0
            in_order = {"min": tried <= usual[name], "max": tried >= usual[name]}.get(point, True)
            if len(allowed := tried[holds & in_order]):
                allowed = allowed if point == "max" else allowed[::-1]  # a tie goes inward
                nearest = int(allowed[np.abs(allowed - sizes[name]).argmin()])
                choices.append((name, nearest, _in_words(tried[holds], tried)))
        if not choices:
            return False
        name, nearest, needed = min(choices, key=lambda choice: choice[0] not in self._guessed)
        beside = {other: sizes[other] for other in names if other != name}
        self.misfits.setdefault(name, Misfit(point, sizes[name], needed, beside, broken))
        sizes[name] = nearest
        return True

    def _take_usual(self, point: str, broken: Requirement) -> bool:
        """For sizes that can only change together."""
        sizes, usual = self._sizes[point], self._sizes["opt"]
        names = [name for name in sizes if name in names_in(broken.test)]
        changed = [name for name in names if sizes[name] != usual[name]]
        for name in changed:
            beside = {other: usual[other] for other in names if other != name}
            misfit = Misfit(point, sizes[name], str(usual[name]), beside, broken)
            self.misfits.setdefault(name, misfit)
            sizes[name] = usual[name]
        return bool(changed)

    def _tried(self, name: str, size: int) -> Array:
        reach = self._reach[name]
        centre = min(max(size, reach.lo), reach.hi)
        spans = (
            Interval(at - by, at + by) & reach for at, by in ((0, _MOST_TRIED), (centre, _NEARBY))
        )
        return np.union1d(*(np.arange(span.lo, span.hi + 1) for span in spans))


def _in_words(allowed: Array, tried: Array) -> str:
    """Both are in order."""
    first, last = int(allowed[0]), int(allowed[-1])
    steps = np.diff(allowed[np.abs(allowed) <= _MOST_TRIED])
    step = int(steps[0]) if len(steps) else 0
    if len(allowed) < 3 or (steps != step).any():
        *some, final = map(str, allowed[:_MOST_LISTED])
        listed = f"{', '.join(some)} or {final}" if some else final
        return listed if len(allowed) <= _MOST_LISTED else f"one such as {listed}"
    has_start, has_end = first - step >= int(tried[0]), last + step <= int(tried[-1])
    if has_start and has_end:
        limits = f"from {first} to {last}"
    else:
        limits = f"at least {first}" if has_start else f"at most {last}" if has_end else ""
    if step == 1:
        return limits
    if first % step:
        return f"one of {first}, {first + step}, {first + 2 * step} and so on" + (
            f" up to {last}" * has_end
        )
    return f"a multiple of {step}" + f", {limits}" * bool(limits)
