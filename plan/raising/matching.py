"""What the patterns share."""

from collections.abc import Iterator

import numpy as np

from plan.analysis.expressions import bounds
from plan.graph import names as n
from plan.graph.ssa import Value
from plan.graph.types import full_range, is_float, is_integer
from plan.simplify.builder import active
from plan.simplify.layout import unbroadcast


def is_wide_float(value: Value) -> bool:
    """A pattern may skip a rounding to such a type, as XLA may. A coarser one is quantization."""
    return is_float(value.dtype) and value.dtype.itemsize >= 2


def unconverted(value: Value) -> Value:
    """What the value is a conversion of, if both are wide floats; else itself."""
    op = value.made_by(n.CONVERT)
    return op.operands[0] if op and all(map(is_wide_float, (value, *op.operands))) else value


def either_way(value: Value, name: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative op, in both orders."""
    if op := value.made_by(name):
        a, b = op.operands
        yield from ((a, b), (b, a))


def with_scalar(value: Value, name: str) -> tuple[Value, float] | None:
    """`x` and `c`, if the value is `name(x, c)` for one constant number."""
    op = value.made_by(name)
    if op and is_float(value.dtype) and op.operands[1].scalar is not None:
        return op.operands[0], op.operands[1].scalar
    return None


def scaled(value: Value) -> tuple[Value, float] | None:
    if found := with_scalar(value, n.DIVIDE):
        return (found[0], 1 / found[1]) if found[1] else None
    return with_scalar(value, n.MULTIPLY)


def clamped(value: Value) -> tuple[Value, float, float] | None:
    """`x`, `low` and `high`, if the value is `x` held between two constants."""
    if clip := value.made_by(n.CLIP):
        return clip.operands[0], clip.attrs["low"], clip.attrs["high"]
    if outer := with_scalar(value, n.MINIMUM):
        relu = outer[0].made_by(n.RELU)
        if inner := (relu.operands[0], 0.0) if relu else with_scalar(outer[0], n.MAXIMUM):
            return (*inner, outer[1]) if inner[1] <= outer[1] else None
    if (outer := with_scalar(value, n.MAXIMUM)) and (inner := with_scalar(outer[0], n.MINIMUM)):
        return (inner[0], outer[1], inner[1]) if outer[1] <= inner[1] else None
    return None


def counts_along(indices: Value, axis: int) -> bool:
    """Whether the value is 0, 1, ... along the axis, and the same along the others."""
    line, length = unbroadcast(indices), indices.shape[axis]
    if line.type.size != length or line.shape[axis] != length or not is_integer(line.dtype):
        return False
    if bounds(length).lo < 1 or bounds(length).hi > full_range(line.dtype).hi:
        return False
    if line.array is not None:
        return np.array_equal(line.array.ravel(), np.arange(line.array.size))
    while (step := line.made_by(n.RESHAPE, n.CONVERT)) and step.result.dtype.itemsize >= 4:
        line = step.operands[0]
        if not is_integer(line.dtype):
            return False
    return bool(line.made_by(n.IOTA))


def note_nan(layer: str) -> None:
    active.get().depart(f"TensorRT's {layer} layer may treat NaN and infinity differently.")
