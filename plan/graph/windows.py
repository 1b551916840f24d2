"""The geometry that convolutions and windowed reductions share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from plan.analysis.expressions import Dim, Shape, maximum


def dilated(size: Dim, factor: Dim) -> Dim:
    return size if factor == 1 else maximum((size - 1) * factor + 1, 0)


class Window(NamedTuple):
    """One entry for each axis. Stored in an op as five attributes of these names."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    low: Shape
    high: Shape

    @staticmethod
    def of(attrs: Mapping[str, Any]) -> "Window":
        return Window(*(attrs[name] for name in Window._fields))

    @property
    def attrs(self) -> dict[str, Any]:
        return self._asdict()

    @property
    def active_axes(self) -> list[int]:
        """The axes along which it does anything."""
        return [axis for axis, row in enumerate(zip(*self)) if (*row[:2], *row[3:]) != (1, 1, 0, 0)]

    def along(self, axes: Sequence[int]) -> "Window":
        return Window(*(tuple(column[axis] for axis in axes) for column in self))

    def unpadded(self) -> "Window":
        return self._replace(low=(0,) * len(self.low), high=(0,) * len(self.high))

    def positions(self, shape: Shape) -> Shape:
        """How many windows fit along each axis."""
        return tuple(
            maximum((low + length + high - dilated(size, dilation)) // stride + 1, 0)
            for length, size, stride, dilation, low, high in zip(shape, *self)
        )
