"""Turns the globals of `ml_program`, a dialect that jaxlib lacks, into arguments and results."""

import re
from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir

from hlo2trt.errors import InvalidModuleError, UnsupportedError

MARK = "hlo2trt.global"
"""The attribute of each argument that stands for a global."""
STORED = "hlo2trt.stored"
"""That of each result."""

_SYMBOL = r"""@(?:"[^"\n]*"|[\w$.-]+)"""
_TYPE = r"tensor<(?:[^<>]|<[^<>]*>)*>|\w+"
_GLOBAL = re.compile(
    rf"ml_program\.global\s+(?:(?:public|private|nested)\s+)?(mutable\s+)?({_SYMBOL})"
    rf"\s*(?:\(((?s:.*?))\)\s*)?:\s*({_TYPE})(?:[ \t]*\{{[^{{}}\n]*\}})?"
)
_RESPELLINGS = {
    rf"ml_program\.global_load(?:_const)?\s+({_SYMBOL})\s*:\s*({_TYPE})": (
        r'"ml_program.global_load"() {global = \1} : () -> \2'
    ),
    rf"ml_program\.global_store\s+({_SYMBOL})\s*=\s*(%[\w$.#-]+)\s*:\s*({_TYPE})": (
        r'"ml_program.global_store"(\2) {global = \1} : (\3) -> ()'
    ),
    r'("ml_program\.global\w*"\([^()]*\)\s*)<(\{.*?\})>': r"\1\2",  # properties cannot be read
    r"ml_program\.(func|return)\b": r"func.\1",
}
_LOADS, _STORE = (
    ("ml_program.global_load", "ml_program.global_load_const"),
    "ml_program.global_store",
)
OPS = "ml_program.global", *_LOADS, _STORE


def in_generic_form(text: str) -> str:
    """Which MLIR parses without the dialect."""
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return _GLOBAL.sub(_generic_global, text)


def _generic_global(match: re.Match[str]) -> str:
    mutable, symbol, value, type = match.groups()
    name = symbol[1:].strip('"')
    attrs = [f'sym_name = "{name}"', f"type = {type}", *["is_mutable"] * bool(mutable)]
    attrs += [f"value = {value}"] * bool(value)
    return f'"ml_program.global"() {{{", ".join(attrs)}}} : () -> ()'


def thread(module: Any) -> bool:
    """Each function takes the globals that it touches, and returns those that it stores."""
    members = [view.operation for view in module.body.operations]
    found = {
        op.attributes["sym_name"].value: op for op in members if op.name == "ml_program.global"
    }
    if not found:
        return False
    with module.context, ir.Location.unknown():
        functions = (op for op in members if op.name == "func.func" and len(op.regions[0].blocks))
        threading = _Threading(found, {op.attributes["sym_name"].value: op for op in functions})
        for name in threading.functions:
            threading.function(name)
        for op in found.values():
            op.erase()
    return True


class _Threading:
    def __init__(self, declared: dict[str, Any], functions: dict[str, Any]) -> None:
        self._declared, self.functions = declared, functions
        self._done: dict[str, tuple[list[str], list[str]]] = {}

    def function(self, name: str) -> tuple[list[str], list[str]]:
        """The globals that it now takes and returns, after its own."""
        if name not in self._done and name in self.functions:
            self._done[name] = [], []  # recursion is refused later
            self._done[name] = self._threaded(self.functions[name])
        return self._done.get(name, ([], []))

    def _threaded(self, function: Any) -> tuple[list[str], list[str]]:
        block = function.regions[0].blocks[0]
        own = len(block.arguments)
        now, stored = dict[str, Any](), dict[str, None]()

        def current(name: str) -> Any:
            if name not in now:
                now[name] = block.add_argument(self._type(name), ir.Location.unknown())
            return now[name]

        for op, is_nested in [*_walk(function)]:
            written: dict[str, Any] = {}
            if op.name in _LOADS:
                op.result.replace_all_uses_with(current(self._named(op, op.result.type)))
                op.erase()
            elif op.name == _STORE:
                written = {self._named(op, op.operands[0].type): op.operands[0]}
                op.erase()
            elif op.name == "func.call":
                taken, returned = self.function(op.attributes["callee"].value)
                added = _extended(op, [*map(current, taken)], [*map(self._type, returned)])
                written = dict(zip(returned, added))
            for name, value in written.items():
                if is_nested:
                    raise UnsupportedError(f"The global {name} is stored inside a loop or branch.")
                current(name)
                now[name], stored[name] = value, None
        end = block.operations[len(block.operations) - 1].operation
        results = len(end.operands)
        types = [x.type for x in [*end.operands, *(now[name] for name in stored)]]
        _extended(end, [now[name] for name in stored], [])
        signature = ir.FunctionType.get([x.type for x in block.arguments], types)
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        _append(function, "arg_attrs", own, [{MARK: self._mark(name)} for name in now])
        _append(function, "res_attrs", results, [{STORED: ir.StringAttr.get(x)} for x in stored])
        return [*now], [*stored]

    def _named(self, op: Any, type: Any) -> str:
        name = str(op.attributes["global"].value)
        if name not in self._declared or self._type(name) != type:
            raise InvalidModuleError(f"{op.name} names {name}, which is no global of type {type}.")
        if op.name == _STORE and "is_mutable" not in self._declared[name].attributes:
            raise InvalidModuleError(f"The global {name} is stored, but is not mutable.")
        return name

    def _type(self, name: str) -> Any:
        return self._declared[name].attributes["type"].value

    def _mark(self, name: str) -> Any:
        attrs = self._declared[name].attributes
        mark = {"name": attrs["sym_name"], "mutable": ir.BoolAttr.get("is_mutable" in attrs)}
        return ir.DictAttr.get(mark | ({"value": attrs["value"]} if "value" in attrs else {}))


def _walk(op: Any, is_nested: bool = False) -> Iterator[tuple[Any, bool]]:
    for view in (view for region in op.regions for block in region for view in block):
        yield from _walk(view.operation, True)
        yield view.operation, is_nested


def _extended(op: Any, operands: list[Any], types: list[Any]) -> list[Any]:
    """Replaces the op by one with these further operands and results, and gives the latter."""
    if not operands:
        return []
    attrs, count = {name: op.attributes[name] for name in op.attributes}, len(op.results)
    types = [*(x.type for x in op.results), *types]
    new = ir.Operation.create(
        op.name, types, [*op.operands, *operands], attrs, loc=op.location, ip=ir.InsertionPoint(op)
    )
    for before, after in zip(op.results, new.results):
        before.replace_all_uses_with(after)
    op.erase()
    return [*new.results][count:]


def _append(function: Any, name: str, count: int, added: list[dict[str, Any]]) -> None:
    if added:
        attrs = function.attributes
        given = [*attrs[name]] if name in attrs else [ir.DictAttr.get({})] * count
        attrs[name] = ir.ArrayAttr.get([*given, *map(ir.DictAttr.get, added)])
