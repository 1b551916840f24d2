"""A graph as text for people, with a formula for every dimension and large constants elided."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from hlo2trt_plan.graph.module import Module, Written
from hlo2trt_plan.graph.ssa import Op, Region, Value, Verbatim

_MOST_PRINTED_ELEMENTS, _MOST_PRINTED_CHARACTERS = 8, 200


def module_as_text(module: Module) -> str:
    """In the ops that the user wrote."""
    return "".join(as_text(body, name, ()) for name, body in module.functions.items())


def as_text(body: Region, entry: str, input_names: Sequence[str]) -> str:
    names = {value: f"%{name}" for value, name in zip(body.arguments, input_names)}

    def listed(values: Sequence[Value], *, typed: bool = False) -> str:
        return ", ".join(
            names.setdefault(x, f"%{len(names)}") + (f": {x.type}" if typed else "") for x in values
        )

    def lines(region: Region, head: str, indent: str) -> Iterator[str]:
        yield f"{indent}{head}({listed(region.arguments, typed=True)}) {{"
        for op in region.ops:
            types = ", ".join(str(result.type) for result in op.results)
            call = " ".join(filter(None, [op.name, listed(op.operands), _attributes(op)]))
            line = f"{listed(op.results)} = {call} : {types}" if op.results else call
            yield f"{indent}  {line}"
            for inner in op.regions:
                yield from lines(inner, "", indent + "    ")
        yield f"{indent}  return {listed(region.results)}"
        yield f"{indent}}}"

    return "\n".join(lines(body, f"func @{entry}", "")) + "\n"


def _attributes(op: Op) -> str:
    """Those that the types do not show, unless they have their default."""
    if isinstance(op, Written):
        attrs = {name: x for name, x in op.attrs.items() if name != "printed"}  # our own addition
        return _written(attrs) if attrs else ""
    if (array := op.result.array) is not None:
        return _written(array)
    pairs = ", ".join(
        f"{each.name} = {getattr(value, 'name', value) if isinstance(value, type) else value}"
        for each in fields(op.kind)
        if each.repr and (value := getattr(op.kind, each.name)) is not each.default
    )
    return f"{{{pairs}}}" if pairs else ""


def _written(attribute: Any) -> str:
    if isinstance(attribute, np.ndarray):
        is_short = attribute.size <= _MOST_PRINTED_ELEMENTS
        return str(attribute.ravel().tolist()) if is_short else "[...]"
    if isinstance(attribute, Mapping):
        return "{" + ", ".join(f"{key} = {_written(x)}" for key, x in attribute.items()) + "}"
    if isinstance(attribute, list | tuple):
        return f"[{', '.join(map(_written, attribute))}]"
    text = attribute.text if isinstance(attribute, Verbatim) else repr(attribute)
    return (
        text if len(text) <= _MOST_PRINTED_CHARACTERS else f"{text[:_MOST_PRINTED_CHARACTERS]}..."
    )
