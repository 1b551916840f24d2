"""Bounds and dimension names that a module carries: MLIR-TensorRT's, and JAX's."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from hlo2trt.errors import InvalidBoundsError
from hlo2trt.options import Bounds
from plan.graph.module import Annotations
from plan.graph.ssa import Region, Verbatim

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_JAX_SHAPE = re.compile(r"args\[(\d+)\]\.shape = \(([^()]*)\)")


def of_argument(name: str | None, attrs: Mapping[str, Any]) -> Annotations:
    names = attrs.get("tensorrt.dimension_names")
    return Annotations(
        name,
        _bounds(attrs.get("tensorrt.shape_profile") or attrs.get("plan.shape_bounds")),
        _bounds(attrs.get("tensorrt.value_bounds") or attrs.get("plan.value_bounds")),
        {
            int(axis): name
            for axis, name in (names.items() if isinstance(names, dict) else ())
            if axis.isdecimal() and _NAME.fullmatch(str(name))
        },
    )


def _bounds(attr: Any) -> Bounds | None:
    if not isinstance(attr, Verbatim) or re.search(r"<\s*none\s*>", attr.text):
        return None
    lists = re.findall(r"dense<([^<>]*)>|\[([^\[\]]*)\]", attr.text)
    points = [[int(item) for item in re.findall(r"-?\d{1,30}", a + b)] for a, b in lists]
    if len(points) == 2:  # `plan.bounds` has no usual value, so take the middle
        points.insert(1, [(low + high) // 2 for low, high in zip(*points)])
    try:
        low, usual, high = points
        return Bounds(min=low, opt=usual, max=high)
    except (ValueError, ValidationError):
        raise InvalidBoundsError(f"Cannot read bounds from {attr.text[:200]}.") from None


def add_jax_names(main: Region, annotations: Sequence[Annotations]) -> None:
    """Takes names from the message of a shape assertion, where it lines up with the arguments.

    Only names are taken, and only those that the module has not given; the assertions
    themselves say which sizes are equal.
    """
    messages = (op.attrs.get("error_message") for op in main.ops)
    message = next((m for m in messages if isinstance(m, str) and _JAX_SHAPE.search(m)), "")
    shapes = {int(index): shape for index, shape in _JAX_SHAPE.findall(message)}
    if len(shapes) > len(annotations) or any(index >= len(annotations) for index in shapes):
        return
    for index, shape in shapes.items():
        names = [part.strip() for part in shape.split(",") if part.strip()]
        if len(names) == main.arguments[index].rank:
            annotations[index].hints = {a: x for a, x in enumerate(names) if _NAME.fullmatch(x)}
