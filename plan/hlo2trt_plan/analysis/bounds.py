"""The variables that a module's inputs bring, and the range of each in every profile."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hlo2trt.errors import Cause, InvalidBoundsError
from hlo2trt.manifest import Size
from hlo2trt.options import Bounds, EntryOptions, Options, Range
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.graph.module import Annotations
from hlo2trt_plan.graph.types import UNKNOWN, TensorType, full_range, is_whole
from hlo2trt_plan.sizes.expressions import (
    Dim,
    Shape,
    Symbol,
    as_atom,
    substitute,
    symbols,
    variable,
)
from hlo2trt_plan.sizes.intervals import Interval

POINTS = ("min", "opt", "max")
_LARGEST_SIZE = 2**31 - 1
_UNBOUNDED = Interval(1, 2**20)
"""Stands in until an equality supplies the bounds, or their lack is reported."""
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
                f"dim_names has {len(given)} names for {each.name}, which is {_described(each)}."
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
                and (row[0] or _variable_name(each, "0")) not in options.dims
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
        entries: list[EntryOptions | Options] = [*options.entries.values()] or [options]
        variants = [(each.dims, given) for each in entries for given in each.profiles or [{}]]
        self.profiles: list[dict[str, Range]] = [{} for _ in variants]
        self.value_names: dict[str, list[str]] = {}
        self._axes: list[list[str | int]] = []
        _check_names(
            inputs, [*(given for _, given in variants), options.dim_names, options.value_bounds]
        )
        for each, names in zip(inputs, dim_names(inputs, options)):
            self._add_axes(each, names)
        if unknown := sorted(options.dims.keys() - self.sizes.keys()):
            raise InvalidBoundsError(
                f"No dynamic axis is called {unknown[0]}; the names are: "
                f"{', '.join(self.sizes) or 'none'}. Name axes with `dim_names`."
            )
        for index, (dims, given) in enumerate(variants):
            for name, span in dims.items():
                self._bound(index, name, span)
            for each, axes in zip(inputs, self._axes):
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
        self._axes.append(axes)

    def _add_shapes(
        self, index: int, each: Input, axes: Sequence[str | int], given: Bounds
    ) -> None:
        for axis, (size, span) in enumerate(zip(axes, _ranges(each, given, len(axes), "axis"))):
            if isinstance(size, str):
                self._bound(index, size, span, f"axis {axis} of {each.name}")
            elif (span.min, span.max) != (size, size):
                raise InvalidBoundsError(
                    f"Axis {axis} of {each.name} is fixed at {size} in the module, but the profile "
                    f"gives it {_spelled(span)}. Export the model with that axis dynamic."
                )

    def _add_values(self, each: Input, given: Bounds) -> None:
        count = each.type.size
        if (
            UNKNOWN in each.type.shape
            or not is_whole(each.type.dtype)
            or not isinstance(count, int)
        ):
            raise InvalidBoundsError(
                f"Value bounds are for integer inputs of fixed shape; {each.name} is not one."
            )
        if len(given.min) == 1:
            given = Bounds(min=given.min * count, opt=given.opt * count, max=given.max * count)
        names = self.value_names[each.name] = [_variable_name(each, f"v{i}") for i in range(count)]
        for element, (name, span) in enumerate(zip(names, _ranges(each, given, count, "element"))):
            if not Interval(span.min, span.max).within(full_range(each.type.dtype)):
                raise InvalidBoundsError(f"{each.name} cannot hold the values {_spelled(span)}.")
            self.sizes[name] = Size(name=name, tensor=each.name, element=element)
            for profile in self.profiles:
                profile[name] = span

    def _bound(self, index: int, name: str, span: Range, place: str = "") -> None:
        if span.min < 0 or span.max > _LARGEST_SIZE:
            raise InvalidBoundsError(f"{place or name} cannot have the sizes {_spelled(span)}.")
        known = self.profiles[index].get(name, span)
        if known.opt != span.opt:
            raise InvalidBoundsError(
                f"{place.capitalize()} is {_spelled(span)}, but it must equal "
                f"{self._place(name)}, which is {_spelled(known)}. Give both the same bounds."
            )
        low, high = max(known.min, span.min), min(known.max, span.max)
        self.profiles[index][name] = Range(min=low, opt=span.opt, max=high)

    def _place(self, name: str) -> str:
        size = self.sizes[name]
        part = f"element {size.element}" if size.axis is None else f"axis {size.axis}"
        return f"{part} of {size.tensor}"

    def _is_bounded(self, name: str) -> bool:
        return all(name in profile for profile in self.profiles)

    @property
    def solvable(self) -> list[str]:
        """The axis variables. Later ones are eliminated first, so those without bounds go last."""
        axes = [name for name, size in self.sizes.items() if size.axis is not None]
        return sorted(axes, key=lambda name: not self._is_bounded(name))

    def variable(self, name: str) -> Dim:
        if not self._is_bounded(name):
            return variable(name, _UNBOUNDED.lo, _UNBOUNDED.hi)
        spans = [profile[name] for profile in self.profiles]
        return variable(name, min(span.min for span in spans), max(span.max for span in spans))

    def shapes(self, solved: Mapping[str, Dim]) -> list[Shape]:
        return [
            tuple(solved.get(a, self.variable(a)) if isinstance(a, str) else a for a in axes)
            for axes in self._axes
        ]

    def absorb(self, solved: Mapping[str, Dim]) -> dict[str, Dim]:
        """Narrows variables by the bounds of their equals. Gives `solved` in the new ones."""
        for name, formula in solved.items():
            for index, profile in enumerate(self.profiles):
                if (span := profile.get(name)) is None:
                    continue
                if isinstance(other := as_atom(formula), Symbol):
                    self._bound(index, other.text, span, self._place(name))
                    continue
                own = name in {symbol.text for symbol in symbols([formula])}
                for point in POINTS if own else ["opt"]:
                    needed = substitute(formula, at_point(profile, point))
                    if isinstance(needed, int) and needed != getattr(span, point):
                        raise InvalidBoundsError(
                            f"The module needs {self._place(name)} to be {formula}, which is "
                            f"{needed} at the profile's {point}, not {getattr(span, point)}."
                        )
        current = {name: self.variable(name) for name in self.sizes}
        return {name: substitute(formula, current) for name, formula in solved.items()}

    def check_complete(self, solved: Mapping[str, Dim]) -> None:
        free = {symbol.text for shape in self.shapes(solved) for symbol in symbols(shape)}
        missing = [name for name in self.sizes if name in free and not self._is_bounded(name)]
        if not missing:
            return
        where = " in some profile; each must bound every input" * (len(self.profiles) > 1)
        causes = [
            Cause(message=f"{self._place(name).capitalize()} has no bounds{where}.")
            for name in missing
        ]
        example = {
            each.name: {point: [self._example(axis, point) for axis in axes] for point in POINTS}
            for each, axes in zip(self.inputs, self._axes)
            if any(isinstance(axis, str) for axis in axes)
        }
        flags = " ".join(f"--dim {name}=1:8:32" for name in missing)
        raise InvalidBoundsError.because(
            *causes,
            advice=f'Add to the options, with your own sizes: "profiles": [{json.dumps(example)}]\n'
            f"On the command line: {flags}",
        )

    def _example(self, axis: str | int, point: str) -> int:
        if isinstance(axis, int):
            return axis
        return int(getattr(self.profiles[0].get(axis, Range(min=1, opt=8, max=32)), point))

    def check(self, requirement: Requirement) -> None:
        """Raises if a corner of some profile breaks it."""
        for profile in self.profiles:
            for point in POINTS:
                sizes = at_point(profile, point)
                if substitute(requirement.test, sizes) == 0:
                    words = re.findall(r"\w+", f"{requirement.test} {requirement.message}")
                    where = ", ".join(
                        f"{name} ({self._place(name)}) is {sizes[name]}"
                        for name in sorted(sizes.keys() & {*words})
                    )
                    raise InvalidBoundsError.because(
                        requirement.origin.cause(requirement.message.rstrip(".") + "."),
                        advice=f"At the profile's {point}, {where}." if where else "",
                    )


def at_point(profile: Mapping[str, Range], point: str) -> dict[str, int]:
    return {name: getattr(span, point) for name, span in profile.items()}


def _axis_name(each: Input, axis: int, given: str | None) -> str:
    return given if given and given not in _RESERVED else _variable_name(each, str(axis))


def _variable_name(each: Input, suffix: str) -> str:
    return f"{each.name.replace('.', '_')}_{suffix}"


def _ranges(each: Input, given: Bounds, count: int, unit: str) -> Iterator[Range]:
    if {len(given.min), len(given.opt), len(given.max)} != {count}:
        raise InvalidBoundsError(
            f"{each.name} is {_described(each)}, so its min, opt and max need {count} "
            f"number{'s' * (count != 1)} each. In a flag, write min:opt:max for each {unit}, "
            "with x between them."
        )
    for index, (low, usual, high) in enumerate(zip(given.min, given.opt, given.max)):
        if not low <= usual <= high:
            raise InvalidBoundsError(
                f"{unit.capitalize()} {index} of {each.name} needs min <= opt <= max, "
                f"not {low}:{usual}:{high}."
            )
        yield Range(min=low, opt=usual, max=high)


def _check_names(inputs: Sequence[Input], mappings: Sequence[Mapping[str, object]]) -> None:
    known = [each.name for each in inputs]
    for given in mappings:
        if unknown := [name for name in given if name not in known]:
            raise InvalidBoundsError(
                f"There is no input called {unknown[0][:200]}; the inputs are: {', '.join(known)}."
            )


def _spelled(span: Range) -> str:
    return f"{span.min}:{span.opt}:{span.max}"


def _described(each: Input) -> str:
    return str(each.type).replace("-1", "?")
