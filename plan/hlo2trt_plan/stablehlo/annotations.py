"""What a module says of its arguments: MLIR-TensorRT's bounds, and JAX's names and donations."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import tree_util
from pydantic import ValidationError

from hlo2trt.errors import InvalidBoundsError
from hlo2trt.options import Bounds
from hlo2trt.weights.files import path_of
from hlo2trt_plan.graph.module import Annotations, Global, Module, written, written_as
from hlo2trt_plan.graph.ssa import Verbatim
from hlo2trt_plan.stablehlo import program_globals

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_DIMENSION_SIZE = "stablehlo.get_dimension_size"


def of_argument(name: str | None, attrs: Mapping[str, Any]) -> Annotations:
    names = attrs.get("tensorrt.dimension_names")
    aliases, of_global = attrs.get("tf.aliasing_output"), attrs.get(program_globals.MARK)
    return Annotations(
        of_global["name"] if of_global else name,
        _bounds(attrs.get("tensorrt.shape_profile") or attrs.get("plan.shape_bounds")),
        _bounds(attrs.get("tensorrt.value_bounds") or attrs.get("plan.value_bounds")),
        {
            int(axis): name
            for axis, name in (names.items() if isinstance(names, dict) else ())
            if axis.isdecimal() and _NAME.fullmatch(str(name))
        },
        is_donated=aliases is not None or bool(attrs.get("jax.buffer_donor")),
        aliases=aliases if isinstance(aliases, int) else None,
        of_global=_global(of_global) if of_global else None,
    )


def _global(mark: Mapping[str, Any]) -> Global:
    value = mark.get("value")
    is_external = isinstance(value, Verbatim)
    return Global(
        mark["mutable"], None if is_external or value is None else np.asarray(value), is_external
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


def name_unused_inputs(module: Module, tree: Any) -> None:
    """`tree` is the structure of the exported call. A kept leaf tells its argument's name."""
    found = tree_util.tree_flatten_with_path(tree.unflatten(range(tree.num_leaves)))[0]
    leaves = [(module.annotations[at], path) for at, (path, _) in zip(module.inputs, found)]
    roots = {
        path[:2]: each.name.removesuffix(tree_util.keystr(path[2:]))
        for each, path in leaves
        if each.name and path_of(each.name)
    }
    for each, path in leaves:
        if each.is_unused and (len(path) > 2 or path[:2] in roots):
            root = roots.get(path[:2], f"args{tree_util.keystr(path[1:2])}")
            each.name = root + tree_util.keystr(path[2:])
