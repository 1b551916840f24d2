"""The variables that a module's inputs bring, and the range of each in every profile."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hlo2trt.errors import Cause, InvalidBoundsError
from hlo2trt.manifest import Size
from hlo2trt.options import Bounds, EntryOptions, Options, Range, disorder
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.graph.module import Annotations
from hlo2trt_plan.graph.types import UNKNOWN, TensorType, full_range, is_whole
from hlo2trt_plan.sizes.expressions import (
    Dim,
    Shape,
    Symbol,
    as_atom,
    names_in,
    substitute,
    variable,
)
from hlo2trt_plan.sizes.intervals import Interval

POINTS = ("min", "opt", "max")
LARGEST_SIZE = 2**31 - 1
_UNBOUNDED = Interval(1, 2**20)
"""Stands in until an equality supplies the bounds, or their lack is reported."""
_MOST_LISTED = 20
_RESERVED = {"min", "max"}


@dataclass(frozen=True)
class Input:
    name: str
    type: TensorType
    annotations: Annotations


def dim_names(inputs: Sequence[Input], options: Options) -> list[list[str | None]]:
    """The names of each input's dynamic axes. `batch` falls to leading axes if none has it."""
    names: list[list[str | None]] = []
    for each in inputs:
        given = options.dim_names.get(each.name, [None] * len(each.type.shape))
        if len(given) != len(each.type.shape):
            raise InvalidBoundsError(
                f"dim_names has {_counted(len(given), 'name')} for {each.name}, which is "
                f"{_described(each)}. Give one for each axis, or null to leave it as it is."
            )
        names.append([name or each.annotations.dim_names.get(a) for a, name in enumerate(given)])
    for each, row in zip(inputs, names):
        for axis, hint in each.annotations.hints.items():
            if not row[axis] and not any(hint in other for other in names):
                row[axis] = hint
    if "batch" in options.dims and not any("batch" in row for row in names):
        for each, row in zip(inputs, names):
            if (
                each.type.shape[:1] == (UNKNOWN,)
                and (row[0] or _variable_name(each.name, 0)) not in options.dims
            ):
                row[0] = "batch"
    return [
        [name if size == UNKNOWN else None for name, size in zip(row, each.type.shape)]
        for each, row in zip(inputs, names)
    ]


def axis_names(inputs: Sequence[Input], options: Options) -> set[str]:
    """All that `dims` may name."""
    return {
        _axis_name(each, axis, name)
        for each, names in zip(inputs, dim_names(inputs, options))
        for axis, name in enumerate(names)
        if each.type.shape[axis] == UNKNOWN
    }


class InputBounds:
    def __init__(self, inputs: Sequence[Input], options: Options) -> None:
        self.inputs = inputs
        self.sizes: dict[str, Size] = {}
        entries: Mapping[str, EntryOptions | Options] = options.entries or {"": options}
        variants = [(x.dims, given) for x in entries.values() for given in x.profiles or [{}]]
        self.profiles: list[dict[str, Range]] = [{} for _ in variants]
        self.titles = [
            f"Entry {name}: " * (len(entries) > 1) + f"Profile {index}: " * (len(each.profiles) > 1)
            for name, each in entries.items()
            for index in range(len(each.profiles) or 1)
        ]
        """What an error about each profile starts with."""
        self.value_names: dict[str, list[str]] = {}
        self.axes: list[list[str | int]] = []
        self.missing: list[str] = []
        """The variables that `check_complete` has found to lack bounds."""
        _check_names(
            inputs, [*(given for _, given in variants), options.dim_names, options.value_bounds]
        )
        for each, names in zip(inputs, dim_names(inputs, options)):
            self._add_axes(each, names)
        if unknown := sorted(options.dims.keys() - self.sizes.keys()):
            known = [f"{name} for {self._position(name)}" for name in self.sizes]
            advice = f"Use {_listed(known)}, or name the axes with `dim_names`"
            raise InvalidBoundsError(
                f"No dynamic axis is called {unknown[0]}. "
                f"{advice if known else 'Every shape is fixed, so leave its bounds out'}."
            )
        for index, (dims, given) in enumerate(variants):
            for name, span in dims.items():
                self._bound(index, name, span, self.place(name))
            for each, axes in zip(inputs, self.axes):
                named = all(axis in dims for axis in axes if isinstance(axis, str))
                own = None if named else each.annotations.shape_bounds
                if shapes := given.get(each.name) or own:
                    self._add_shapes(index, each, axes, shapes)
        for each in inputs:
            if values := options.value_bounds.get(each.name) or each.annotations.value_bounds:
                self._add_values(each, values)

    def _add_axes(self, each: Input, names: Sequence[str | None]) -> None:
        axes: list[str | int] = []
        for axis, (size, given) in enumerate(zip(each.type.shape, names)):
            if isinstance(size, int) and size != UNKNOWN:
                axes.append(size)
                continue
            name = _axis_name(each, axis, given)
            self.sizes.setdefault(name, Size(name=name, tensor=each.name, axis=axis))
            axes.append(name)
        self.axes.append(axes)

    def _add_shapes(
        self, index: int, each: Input, axes: Sequence[str | int], given: Bounds
    ) -> None:
        for axis, (size, span) in enumerate(zip(axes, _ranges(each, given, len(axes), "axis"))):
            if isinstance(size, str):
                self._bound(index, size, span, f"axis {axis} of {each.name}")
            elif (span.min, span.max) != (size, size):
                raise InvalidBoundsError(
                    f"{self.titles[index]}Axis {axis} of {each.name} is fixed at {size} in the "
                    f"module, but the profile gives it {spelled(span)}. Change that to {size}, "
                    "or export the model with that axis dynamic."
                )

    def _add_values(self, each: Input, given: Bounds) -> None:
        count = each.type.size
        if (
            UNKNOWN in each.type.shape
            or not is_whole(each.type.dtype)
            or not isinstance(count, int)
        ):
            raise InvalidBoundsError(
                f"Value bounds are for integer inputs of fixed shape, and {each.name} is "
                f"{_described(each)}. Take it out of `value_bounds`."
            )
        if len(given.min) == 1:
            given = Bounds(min=given.min * count, opt=given.opt * count, max=given.max * count)
        names = self.value_names[each.name] = [
            _variable_name(each.name, f"v{i}") for i in range(count)
        ]
        for element, (name, span) in enumerate(zip(names, _ranges(each, given, count, "element"))):
            self.sizes[name] = Size(name=name, tensor=each.name, element=element)
            _require_within(self.subject(name), "value", span, full_range(each.type.dtype))
            for profile in self.profiles:
                profile[name] = span

    def _bound(self, index: int, name: str, span: Range, place: str) -> None:
        subject = self.titles[index] + _sentence(place)
        _require_within(subject, "size", span, Interval(0, LARGEST_SIZE))
        known = self.profiles[index].get(name, span)
        if known.opt != span.opt:
            is_twice = place == self._position(name)
            other = "`dims` gives it" if is_twice else f"it must equal {self.place(name)}, which is"
            raise InvalidBoundsError(
                f"{subject} is {spelled(span)}, but {other} {spelled(known)}. "
                "Give both the same bounds."
            )
        low, high = max(known.min, span.min), min(known.max, span.max)
        self.profiles[index][name] = Range(min=low, opt=span.opt, max=high)

    def _position(self, name: str) -> str:
        size = self.sizes[name]
        part = f"element {size.element}" if size.axis is None else f"axis {size.axis}"
        return f"{part} of {size.tensor}"

    def place(self, name: str) -> str:
        """As `axis 1 of in0 (length)`, with the name only if someone chose it."""
        size = self.sizes[name]
        is_chosen = size.axis is not None and name != _variable_name(size.tensor, size.axis)
        return self._position(name) + f" ({name})" * is_chosen

    def subject(self, name: str) -> str:
        return _sentence(self.place(name))

    def _is_bounded(self, name: str) -> bool:
        return all(name in profile for profile in self.profiles)

    @property
    def solvable(self) -> list[str]:
        """The axis variables. Later ones are eliminated first, so those without bounds go last."""
        axes = [name for name, size in self.sizes.items() if size.axis is not None]
        return sorted(axes, key=lambda name: not self._is_bounded(name))

    def interval(self, name: str) -> Interval:
        if not self._is_bounded(name):
            return _UNBOUNDED
        spans = [profile[name] for profile in self.profiles]
        return Interval(min(span.min for span in spans), max(span.max for span in spans))

    def variable(self, name: str) -> Dim:
        span = self.interval(name)
        return variable(name, span.lo, span.hi)

    def shapes(self, solved: Mapping[str, Dim]) -> list[Shape]:
        return [
            tuple(solved.get(a, self.variable(a)) if isinstance(a, str) else a for a in axes)
            for axes in self.axes
        ]

    def absorb(self, solved: Mapping[str, Dim]) -> dict[str, Dim]:
        """Narrows variables by the bounds of their equals. Gives `solved` in the new ones."""
        for name, formula in solved.items():
            for index, profile in enumerate(self.profiles):
                if (span := profile.get(name)) is None:
                    continue
                if isinstance(other := as_atom(formula), Symbol):
                    self._bound(index, other.text, span, self.place(name))
                    continue
                for point in POINTS if name in names_in(formula) else ["opt"]:
                    needed = substitute(formula, at_point(profile, point))
                    if isinstance(needed, int) and needed != getattr(span, point):
                        raise InvalidBoundsError(
                            f"{self.titles[index]}{self.subject(name)} is {getattr(span, point)} "
                            f"at its {point}, where the module needs {needed}."
                        )
        current = {name: self.variable(name) for name in self.sizes}
        return {name: substitute(formula, current) for name, formula in solved.items()}

    def check_complete(self, solved: Mapping[str, Dim]) -> None:
        free = {name for shape in self.shapes(solved) for size in shape for name in names_in(size)}
        self.missing = [name for name in self.sizes if name in free and not self._is_bounded(name)]
        if self.missing:
            raise InvalidBoundsError.because(*(Cause(message=self.lack(x)) for x in self.missing))

    def lack(self, name: str) -> str:
        title = next(x for x, profile in zip(self.titles, self.profiles) if name not in profile)
        return f"{title}{self.subject(name)} has no bounds."

    def check(self, requirement: Requirement) -> None:
        """Raises if a corner of some profile breaks it. `explaining` then finds a change."""
        for profile in self.profiles:
            if any(substitute(requirement.test, at_point(profile, x)) == 0 for x in POINTS):
                raise InvalidBoundsError.because(self.breach(requirement, profile))

    def breach(self, requirement: Requirement, profile: Mapping[str, Range]) -> Cause:
        names = [name for name in profile if name in names_in(requirement.test)] or [*profile]
        if not names:
            return requirement.origin.cause(requirement.message.rstrip(".") + ".")
        given = " and ".join(f"{self.place(name)} is {spelled(profile[name])}" for name in names)
        return requirement.cause(
            f"{_sentence(given)}, and {requirement.subject} cannot take such sizes. "
            "Change them to those of a call that the model's own framework runs."
        )


def value_bounds_flag(name: str) -> str:
    return f"--value-bounds {name}=1:8:32"


def how_to_bound_values(inputs: Sequence[str]) -> str:
    """One number stands for every element."""
    example = {name: {"min": [1], "opt": [8], "max": [32]} for name in inputs}
    flags = " ".join(map(value_bounds_flag, inputs))
    return (
        f'Add to the options, with your own values: "value_bounds": {json.dumps(example)}\n'
        f"On the command line: {flags}"
    )


def at_point(profile: Mapping[str, Range], point: str) -> dict[str, int]:
    return {name: getattr(span, point) for name, span in profile.items()}


def _axis_name(each: Input, axis: int, given: str | None) -> str:
    return given if given and given not in _RESERVED else _variable_name(each.name, axis)


def _variable_name(tensor: str, suffix: str | int) -> str:
    return f"{tensor.replace('.', '_')}_{suffix}"


def _ranges(each: Input, given: Bounds, count: int, unit: str) -> Iterator[Range]:
    if lengths := {len(given.min), len(given.opt), len(given.max)} - {count}:
        raise InvalidBoundsError(
            f"{each.name} is {_described(each)}, so its min, opt and max need "
            f"{_counted(count, 'number')} each, not {min(lengths)}. In a flag, write min:opt:max "
            f"for each {unit}, with x between them."
        )
    for index, (low, usual, high) in enumerate(zip(given.min, given.opt, given.max)):
        if not low <= usual <= high:
            raise InvalidBoundsError(
                f"{unit.capitalize()} {index} of {each.name} {disorder(low, usual, high)}."
            )
        yield Range(min=low, opt=usual, max=high)


def _require_within(subject: str, kind: str, span: Range, limits: Interval) -> None:
    nearest = {x: min(max(getattr(span, x), limits.lo), limits.hi) for x in POINTS}
    if Range(**nearest) != span:
        raise InvalidBoundsError(
            f"{subject} cannot have the {kind}s {spelled(span)}: they must be from {limits.lo} to "
            f"{limits.hi}. Change its bounds to {spelled(Range(**nearest))}, or narrower ones."
        )


def _check_names(inputs: Sequence[Input], mappings: Sequence[Mapping[str, object]]) -> None:
    known = [each.name for each in inputs]
    for given in mappings:
        if unknown := [name for name in given if name not in known]:
            raise InvalidBoundsError(
                f"There is no input called {unknown[0][:200]}; the inputs are: {_listed(known)}."
            )


def spelled(span: Range) -> str:
    return str(span.opt) if span.min == span.max else f"{span.min}:{span.opt}:{span.max}"


def _listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _sentence(words: str) -> str:
    """`capitalize` would change the case of names."""
    return words[0].upper() + words[1:]


def _described(each: Input) -> str:
    return str(each.type).replace("-1", "?")
