"""Bounds and dimension names that a module carries: MLIR-TensorRT's, and JAX's."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from hlo2trt.errors import InvalidBoundsError
from hlo2trt.options import Bounds
from hlo2trt_plan.graph.module import Annotations, Module, written, written_as
from hlo2trt_plan.graph.ssa import Verbatim

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_DIMENSION_SIZE = "stablehlo.get_dimension_size"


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


def add_jax_names(module: Module, attrs_of: Callable[[str], Sequence[Mapping[str, Any]]]) -> None:
    """JAX's `main` measures an axis for each variable, and passes it to an argument of that name.

    `attrs_of` gives the attributes of a function's arguments.
    """
    positions = {argument: index for index, argument in enumerate(module.main.arguments)}
    for call in (op for op in written(module.main) if op.name == "func.call"):
        for size, attrs in zip(call.operands, attrs_of(call.attrs["callee"])):
            while conversion := written_as(size, "stablehlo.convert"):
                size = conversion.operands[0]
            name, measure = attrs.get("jax.global_constant"), written_as(size, _DIMENSION_SIZE)
            if measure and measure.operands[0] in positions and _NAME.fullmatch(str(name or "")):
                hints = module.annotations[positions[measure.operands[0]]].hints
                hints[measure.attrs["dimension"]] = str(name)
