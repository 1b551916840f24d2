"""Small operations on shapes."""

from collections.abc import Sequence

from hlo2trt_plan.sizes.expressions import Dim, Shape


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What shapes of one rank broadcast to."""
    found = shapes[0]
    for shape in shapes[1:]:
        if shape != found and 1 in found:
            found = tuple([b if a == 1 else a for a, b in zip(found, shape)])
    return found


def replaced(shape: Sequence[Dim], axis: int, *sizes: Dim) -> Shape:
    """`shape` with none, one or several sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reduced(shape: Sequence[Dim], axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
