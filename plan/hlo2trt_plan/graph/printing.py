"""A graph as text for people, with a formula for every dimension and large constants elided."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

from hlo2trt_plan.graph.ssa import Op, Region, Value

_MOST_PRINTED_ELEMENTS = 8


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
            parts = [
                listed(op.results),
                "=",
                op.name,
                listed(op.operands),
                _attributes(op),
                ":",
                types,
            ]
            yield f"{indent}  {' '.join(filter(None, parts))}"
            for inner in op.regions:
                yield from lines(inner, "", indent + "    ")
        yield f"{indent}  return {listed(region.results)}"
        yield f"{indent}}}"

    return "\n".join(lines(body, f"func @{entry}", "")) + "\n"


def _attributes(op: Op) -> str:
    """Those that the types do not show, unless they have their default."""
    if (array := op.result.array) is not None:
        return str(array.ravel().tolist()) if array.size <= _MOST_PRINTED_ELEMENTS else "[...]"
    pairs = ", ".join(
        f"{each.name} = {getattr(value, 'name', value) if isinstance(value, type) else value}"
        for each in fields(op.kind)
        if each.repr and (value := getattr(op.kind, each.name)) is not each.default
    )
    return f"{{{pairs}}}" if pairs else ""
