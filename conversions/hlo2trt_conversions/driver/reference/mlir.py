"""Small edits of MLIR's own ops."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.passmanager import PassManager


def make(name: str, type: Any, *operands: Any, **attributes: Any) -> Any:
    """The result of a new StableHLO op at the current insertion point."""
    return ir.Operation.create(f"stablehlo.{name}", [type], [*operands], attributes).result


def ops_in(op: Any) -> list[Any]:
    """Those of its own blocks."""
    return [view.operation for region in op.regions for block in region for view in block]


def walk(op: Any) -> Iterator[Any]:
    """Inner ops come first, so each may be erased as it is met."""
    for inner in ops_in(op):
        yield from walk(inner)
        yield inner


def main_of(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"].operation


def arguments_of(function: Any) -> Any:
    return function.regions[0].blocks[0].arguments


def add_arguments(function: Any, types: Sequence[Any]) -> list[Any]:
    block, results = (
        function.regions[0].blocks[0],
        function.attributes["function_type"].value.results,
    )
    added = [block.add_argument(type, ir.Location.unknown()) for type in types]
    signature = ir.FunctionType.get([x.type for x in block.arguments], results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    return added


def replace(op: Any, value: Any) -> None:
    op.result.replace_all_uses_with(value)
    op.erase()


def element(type: Any) -> str:
    return str(type.element_type) if isinstance(type, ir.RankedTensorType) else ""


def of_element(type: Any, name: str) -> Any:
    return ir.RankedTensorType.get(type.shape, ir.Type.parse(name), type.encoding)


def run_passes(module: Any, pipeline: str) -> None:
    PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
