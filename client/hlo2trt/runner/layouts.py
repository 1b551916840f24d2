"""Between a state as the module declares it, and as segments take it."""

import math
from collections.abc import Sequence

import numpy as np

from hlo2trt.errors import InvalidInputError
from hlo2trt.manifest import Formula, State, TensorSpec
from hlo2trt.runner.values import Value


def held_spec(spec: TensorSpec, state: State | None) -> TensorSpec:
    if not (state and state.layout):
        return spec
    shapes = {x: _merged(getattr(spec, x), state.layout) for x in ("shape", "max_shape")}
    return spec.model_copy(update=shapes)


def _merged(shape: Sequence[Formula], layout: list[list[int]]) -> list[Formula]:
    """An axis of dynamic size is never merged with another."""
    return [
        shape[axes[0]] if len(axes) == 1 else math.prod(int(shape[axis]) for axis in axes)
        for axes in layout
    ]


def to_held(state: State, value: Value) -> Value:
    """Always a copy, on the host: segments may overwrite it."""
    array, declared = np.asarray(value), state.shape
    if array.ndim != len(declared) or any(
        a not in (b, None) for a, b in zip(declared, array.shape)
    ):
        wanted = ", ".join("?" if size is None else str(size) for size in declared)
        raise InvalidInputError(
            f"{state.name} has shape {list(array.shape)} instead of [{wanted}]."
        )
    if not state.layout:
        return array.copy()
    order = [axis for axes in state.layout for axis in axes]
    return array.transpose(order).copy().reshape([*map(int, _merged(array.shape, state.layout))])


def from_held(state: State, value: Value) -> Value:
    """Always a copy, on the host."""
    array = np.asarray(value)
    if not state.layout:
        return array.copy()
    sizes = {
        axis: merged if (size := state.shape[axis]) is None else size
        for axes, merged in zip(state.layout, array.shape)
        for axis in axes
    }
    return array.reshape([*sizes.values()]).transpose(np.argsort([*sizes])).copy()
