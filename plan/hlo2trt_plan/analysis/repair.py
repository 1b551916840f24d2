"""The nearest sizes that a module takes, and in plain words why the given ones will not do."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hlo2trt.options import Range
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.analysis.searching import holds, worth_trying
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.sizes.expressions import names_in
from hlo2trt_plan.sizes.intervals import Interval

_MOST_SUSPECTS, _MOST_LISTED = 8, 6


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
        sizes, about = self._sizes[point], defaultdict[str, dict[int, Requirement]](dict)
        for index, each in enumerate(requirements):
            for name in names_in(each.test):
                about[name][index] = each
        unchecked, changes_left = {*range(len(requirements))}, 2 * len(sizes) + 2
        while unchecked:
            unchecked.remove(index := min(unchecked))
            broken: Requirement = requirements[index]
            if holds(broken.test, sizes):
                continue
            names = [name for name in sizes if index in about[name]]
            changed = changes_left and (
                self._change_one(point, broken, names, about)
                or self._change_one(point, broken, names, {x: {index: broken} for x in names})
                or self._take_usual(point, broken, names)
            )
            if not changed:
                return broken
            unchecked.update(*(about[name] for name in changed))
            changes_left -= 1
        return None

    def _change_one(
        self,
        point: str,
        broken: Requirement,
        names: Sequence[str],
        kept: Mapping[str, Mapping[int, Requirement]],
    ) -> list[str]:
        """Gives the one that was changed, if any can be so that its `kept` requirements hold."""
        sizes, usual = self._sizes[point], self._sizes["opt"]
        for name in self._suspects(point, names):
            tests = [each.test for each in kept[name].values()]
            tried = worth_trying(name, self._reach[name], tests, sizes, usual[name])
            fits = np.all([holds(test, {**sizes, name: tried}) for test in tests], axis=0)
            in_order = {"min": tried <= usual[name], "max": tried >= usual[name]}.get(point, True)
            if len(allowed := tried[fits & in_order]):
                beside = {other: sizes[other] for other in names if other != name}
                misfit = Misfit(point, sizes[name], _in_words(tried[fits], tried), beside, broken)
                self.misfits.setdefault(name, misfit)
                allowed = allowed if point == "max" else allowed[::-1]  # a tie goes inward
                sizes[name] = int(allowed[np.abs(allowed - sizes[name]).argmin()])
                return [name]
        return []

    def _suspects(self, point: str, names: Sequence[str]) -> list[str]:
        """Guessed ones first, then the later. Of many, only those furthest from the usual."""
        sizes, usual, guessed = self._sizes[point], self._sizes["opt"], self._guessed
        ranked = sorted(names, key=lambda x: (x in guessed, abs(sizes[x] - usual[x]), sizes[x]))
        return sorted(ranked[-_MOST_SUSPECTS:], key=lambda x: (x in guessed, names.index(x)))[::-1]

    def _take_usual(self, point: str, broken: Requirement, names: Sequence[str]) -> list[str]:
        """For sizes that can only change together."""
        sizes, usual = self._sizes[point], self._sizes["opt"]
        changed = [name for name in names if sizes[name] != usual[name]]
        for name in changed:
            beside = {other: usual[other] for other in names if other != name}
            misfit = Misfit(point, sizes[name], str(usual[name]), beside, broken)
            self.misfits.setdefault(name, misfit)
            sizes[name] = usual[name]
        return changed


def _in_words(allowed: Array, tried: Array) -> str:
    """Both are in order."""
    first, last = int(allowed[0]), int(allowed[-1])
    step, between = int(np.gcd.reduce(allowed - first)), tried[(first <= tried) & (tried <= last)]
    if len(allowed) < 3 or ((between - first) % step == 0).sum() > len(allowed):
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
