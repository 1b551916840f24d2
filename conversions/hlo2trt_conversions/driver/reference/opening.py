"""Makes of an upload one function that XLA can read, changing nothing that it computes."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from jax import export
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from hlo2trt_conversions.driver.reference import mlir
from hlo2trt_conversions.driver.reference.requests import NoReferenceError, Upload
from hlo2trt_conversions.driver.reference.spec import hold_to_the_spec
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.stablehlo import attributes, legacy, resources, strings
from hlo2trt_plan.stablehlo.context import new_context
from hlo2trt_plan.stablehlo.wire import Form

_LARGEST_KEPT = 4096
"""XLA would fold ops on larger constants, which is far slower than running them."""
_DIALECTS = {"stablehlo", "chlo", "mhlo", "func", "sdy"}
_TWINS = {"arith.constant": "constant", "tensor.cast": "convert"}
_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_DEQUANTIZE = (
    "func.func(stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math,"
    "chlo-legalize-to-stablehlo),canonicalize"
)


@dataclass(frozen=True)
class Opened:
    bytecode: bytes
    """Its `main` takes the arguments that are `kept`, and then the `weights`."""
    kept: Sequence[int]
    weights: Sequence[Array]


def opened(upload: Upload) -> Opened:
    data, kept = upload.data, None
    if upload.form == Form.JAX_EXPORT:
        exported = export.deserialize(bytearray(data))
        first = int(len(exported.platforms) > 1)  # the platform's index
        kept = [*range(first), *(first + index for index in exported.module_kept_var_idx)]
        data = exported.mlir_module_serialized
    module = _parsed(data, upload.form)
    with module.context, ir.Location.unknown():
        _respell(module)
        _add_main(module, upload.entry)
        _inline(mlir.main_of(module), ir.SymbolTable(module.operation))
        mlir.run_passes(module, "symbol-dce")
        for op in mlir.walk(module.operation):
            if op.name.partition(".")[0] not in _DIALECTS:
                raise NoReferenceError(f"it has {op.name}, which is not StableHLO")
        count = len(mlir.arguments_of(mlir.main_of(module)))
        weights = _hoist_weights(module)
        hold_to_the_spec(module)
        if "!quant.uniform" in str(module):
            mlir.run_passes(module, _DEQUANTIZE)
        return Opened(bytes(bytecode(module)), range(count) if kept is None else kept, weights)


def bytecode(module: Any) -> memoryview:
    module.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getbuffer()


def _parsed(data: bytes, form: Form) -> Any:
    if form != Form.TEXT:
        data = strings.in_bytecode(memoryview(data)) or data
    if form in (Form.PORTABLE_ARTIFACT, Form.JAX_EXPORT):
        return stablehlo.deserialize_portable_artifact(new_context(), data)
    if form == Form.BYTECODE:
        return ir.Module.parse(data, new_context())
    text = strings.in_text(data.decode("utf-8-sig", "surrogateescape"))
    try:
        return ir.Module.parse(text, new_context())
    except ir.MLIRError:
        return ir.Module.parse(legacy.modernised(text), new_context())


def _respell(module: Any) -> None:
    """Ops of other dialects that StableHLO has under another name."""
    for op in mlir.walk(module.operation):
        if op.name in _TWINS and mlir.element(op.result.type) not in ("", "index"):
            named = {name: op.attributes[name] for name in op.attributes}
            with ir.InsertionPoint(op), op.location:
                mlir.replace(op, mlir.make(_TWINS[op.name], op.result.type, *op.operands, **named))


def _add_main(module: Any, entry: str) -> None:
    """It calls the entry, and takes and gives the leaves of its tuples."""
    table = ir.SymbolTable(module.operation)
    callee = table[entry].operation
    for function in (op for op in mlir.ops_in(module.operation) if op.name == "func.func"):
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    if "main" in table:
        ir.SymbolTable.replace_all_symbol_uses("main", "hlo2trt.main", module.operation)
        ir.SymbolTable.set_symbol_name(table["main"], "hlo2trt.main")
    signature = callee.attributes["function_type"].value
    flat = [[*_leaves(types)] for types in (signature.inputs, signature.results)]
    main = func.FuncOp("main", tuple(flat), ip=ir.InsertionPoint(module.body))
    with ir.InsertionPoint(main.add_entry_block()):
        given = iter(main.arguments)
        operands = [_packed(type, given) for type in signature.inputs]
        call = func.CallOp(signature.results, callee.attributes["sym_name"].value, operands)
        func.ReturnOp([*_unpacked(call.results)])


def _members(type: Any) -> list[Any]:
    return [type.get_type(index) for index in range(type.num_types)]


def _leaves(types: Sequence[Any]) -> Iterator[Any]:
    for type in types:
        yield from _leaves(_members(type)) if isinstance(type, ir.TupleType) else [type]


def _packed(type: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(type, ir.TupleType):
        return next(leaves)
    return stablehlo.tuple([_packed(member, leaves) for member in _members(type)])


def _unpacked(values: Sequence[Any]) -> Iterator[Any]:
    for x in values:
        if isinstance(x.type, ir.TupleType):
            yield from _unpacked(
                [stablehlo.get_tuple_element(x, i) for i in range(x.type.num_types)]
            )
        else:
            yield x


def _inline(function: Any, table: Any) -> None:
    """MLIR's own pass leaves any function with an op that it does not know to be safe."""
    for call in [op for op in mlir.walk(function) if op.name in _CALLEES]:
        copy = table[call.attributes[_CALLEES[call.name]].value].operation.clone(ip=False).operation
        _inline(copy, table)
        for argument, operand in zip(mlir.arguments_of(copy), call.operands):
            argument.replace_all_uses_with(operand)
        *body, end = mlir.ops_in(copy)
        for op in body:
            op.move_before(call)
        for result, value in zip(call.results, end.operands):
            result.replace_all_uses_with(value)
        call.erase()
        copy.erase()


def _hoist_weights(module: Any) -> list[Array]:
    """Large constants become arguments, and `dense_resource`, which XLA cannot read, too."""
    main = mlir.main_of(module)
    blobs = cache(lambda: resources.blobs(bytecode(module)))
    found: dict[Any, list[Any]] = {}
    for op in mlir.walk(main):
        if op.name == "stablehlo.constant" and _is_weight(op):
            found.setdefault((op.attributes["value"], op.result.type), []).append(op)
    weights = [attributes.python_value(attr, lambda key: blobs()[key]) for attr, _ in found]
    for ops, argument in zip(found.values(), mlir.add_arguments(main, [t for _, t in found])):
        for op in ops:
            mlir.replace(op, argument)
    return weights


def _is_weight(constant: Any) -> bool:
    try:
        value = constant.attributes["value"]
    except TypeError:  # jaxlib has no class for complex tensors
        return False
    if attributes.resource_key(value):
        return True
    return math.prod(constant.result.type.shape) > _LARGEST_KEPT and not value.is_splat
