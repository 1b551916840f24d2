"""MLIR's types and attributes as Python values. Tensor data is viewed, not copied."""

import io
import math
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir

from hlo2trt.errors import InvalidModuleError, UnsupportedError
from hlo2trt_plan.graph.ssa import Verbatim
from hlo2trt_plan.graph.types import (
    BOOL,
    BY_MLIR_NAME,
    I64,
    UNKNOWN,
    Array,
    DType,
    Quantization,
    TensorType,
    bit_width,
    full_range,
    is_float,
    is_whole,
)
from hlo2trt_plan.limits import Limits, require_holdable
from hlo2trt_plan.sizes.intervals import Interval
from hlo2trt_plan.stablehlo import resources, strings

_QUANTIZED = re.compile(
    r"!quant\.uniform<(?P<sign>[iu])(?P<bits>\d+)(?:<(?P<lo>-?\d+):(?P<hi>-?\d+)>)?"
    r":(?P<expressed>\w+)(?::(?P<axis>\d+))?, \{?(?P<parameters>[^{}]*)\}?>"
)
_NOT_TENSORS = {"!shape.witness": BOOL, "!stablehlo.token": BOOL, "!shape.size": I64}
_LITERAL = re.compile(r"[^\[\](),\s]+")
_MOST_PRINTED = 2**14


def tensor_types(type: Any, limits: Limits = Limits(), depth: int = 0) -> list[TensorType]:
    """One type, or the leaves of a tuple. Scalars are tensors of rank 0."""
    limits.require_depth(depth, "Tuples")
    if isinstance(type, ir.TupleType):
        members = map(type.get_type, range(type.num_types))
        return [leaf for member in members for leaf in tensor_types(member, limits, depth + 1)]
    if future := re.fullmatch(r"!stablehlo\.future<(.*)>", str(type)):
        return tensor_types(ir.Type.parse(f"tuple<{future[1]}>", type.context), limits, depth)
    shape: tuple[int, ...] = ()
    if isinstance(type, ir.RankedTensorType):
        shape, type = tuple(max(size, UNKNOWN) for size in type.shape), type.element_type
        require_holdable(shape)
    name = str(type)
    if name == "!shape.shape":
        return [TensorType((UNKNOWN,), I64)]
    if match := _QUANTIZED.fullmatch(name):
        return [_quantized(shape, match)]
    dtype = I64 if name == "index" else _NOT_TENSORS.get(name, BY_MLIR_NAME.get(name.lstrip("s")))
    if dtype is None:
        raise UnsupportedError(f"{name} is not a ranked tensor of a StableHLO element type.")
    return [TensorType(shape, dtype)]


def _quantized(shape: tuple[int, ...], match: re.Match[str]) -> TensorType:
    storage = BY_MLIR_NAME.get(("ui" if match["sign"] == "u" else "i") + match["bits"])
    if storage is None:
        raise UnsupportedError(f"{match[0]} is not stored in a StableHLO integer type.")
    pairs = [item.partition(":") for item in match["parameters"].split(",")]
    quantization = Quantization(
        BY_MLIR_NAME[match["expressed"]],
        tuple(float(scale) for scale, _, _ in pairs),
        tuple(int(zero or 0) for _, _, zero in pairs),
        int(match["axis"]) if match["axis"] else None,
        Interval(int(match["lo"]), int(match["hi"])) if match["lo"] else full_range(storage),
    )
    return TensorType(shape, storage, quantization)


def python_value(
    attr: Any, blob: Callable[[str], memoryview], limits: Limits = Limits(), depth: int = 0
) -> Any:
    limits.require_depth(depth, "Attributes")
    if isinstance(attr, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return attr.value
    if isinstance(attr, ir.StringAttr):
        return attr.value
    if isinstance(attr, ir.DenseI64ArrayAttr | ir.DenseI32ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(attr)
    if isinstance(attr, ir.ArrayAttr):
        return tuple(python_value(item, blob, limits, depth + 1) for item in attr)
    if isinstance(attr, ir.DictAttr):
        return {item.name: python_value(item.attr, blob, limits, depth + 1) for item in attr}
    if isinstance(attr, ir.DenseElementsAttr):
        return dense_tensor(attr)
    return _of_resource(attr, blob) if resource_key(attr) else Verbatim(str(attr))


def dense_tensor(attr: Any) -> Array:
    (type,) = tensor_types(attr.type)
    if type.dtype.kind in "biuf" and type.dtype.isbuiltin == 1 and type.size:
        return np.asarray(memoryview(attr)).view(type.dtype).reshape(attr.type.shape)
    if math.prod(attr.type.shape) > _MOST_PRINTED and not attr.is_splat:
        return _of_bytecode(attr, type.dtype)
    return printed_tensor(str(attr), type)


def resource_key(attr: Any) -> str | None:
    """jaxlib gives a `dense_resource` no class of its own."""
    match = (
        re.match(r'dense_resource<"?(.*?)"?> : ', str(attr)) if type(attr) is ir.Attribute else None
    )
    return strings.unescaped(match[1]).decode() if match else None


def _of_resource(attr: Any, blob: Callable[[str], memoryview]) -> Array:
    key, (type,) = resource_key(attr) or "", tensor_types(attr.type)
    data, shape = blob(key), attr.type.shape
    if len(data) != math.prod(shape) * type.dtype.itemsize:
        raise InvalidModuleError(f"The resource {key} has {len(data)} bytes: not a {type}.")
    return np.frombuffer(data, type.dtype).reshape(shape)


def _of_bytecode(attr: Any, dtype: DType) -> Array:
    """jaxlib gives no buffer of bf16 or narrower types, and printing them is ten times slower."""
    holder = ir.Module.create(ir.Location.unknown(attr.context))
    holder.operation.attributes["hlo2trt.data"] = attr
    holder.operation.write_bytecode(buffer := io.BytesIO())
    size = math.prod(attr.type.shape) * dtype.itemsize
    data = bytes(resources.largest_attribute(buffer.getbuffer())[-size:])  # aligns it
    return np.frombuffer(data, dtype).reshape(attr.type.shape)


def printed_tensor(text: str, type: TensorType) -> Array:
    """Reads the `dense<...>` in `text`, for the element types that jaxlib gives no buffer of."""
    start = text.index("dense<") + len("dense<")
    body = text[start : text.index(">", start)]
    if body.startswith('"0x'):
        flat = np.frombuffer(bytes.fromhex(body[3:-1]), type.dtype)
    else:
        part = type.dtype if type.dtype.kind != "c" else ml_dtypes.finfo(type.dtype).dtype
        flat = np.array([_literal(item, part) for item in _LITERAL.findall(body)], part)
        flat = flat.view(type.dtype)
    shape = tuple(size for size in type.shape if isinstance(size, int))
    return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)


def _literal(text: str, dtype: DType) -> Any:
    if is_whole(dtype):
        return int(text)
    if is_float(dtype) and text.startswith("0x"):
        return np.array(int(text, 16), f"uint{max(8, bit_width(dtype))}").view(dtype)
    return float(text)
