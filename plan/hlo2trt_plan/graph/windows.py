"""The geometry that convolutions and windowed reductions share."""

from collections.abc import Sequence
from typing import NamedTuple

from hlo2trt_plan.sizes.expressions import Dim, Shape, maximum


def dilated(size: Dim, factor: Dim) -> Dim:
    return size if factor == 1 else maximum((size - 1) * factor + 1, 0)


class Window(NamedTuple):
    """One entry for each axis."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    low: Shape
    high: Shape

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
