"""`quant.uniform` types. A lowered value holds the stored integers; ops compute in floats."""

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, DType, Quantization, TensorType
from hlo2trt_plan.simplify import emit

_ON_STORAGE = {
    *(kind.name for kind in o.KINDS.values() if issubclass(kind, o.Move)),
    *(kind.name for kind in (o.Constant, o.Bitcast, o.Gather)),
    *("func.call", "tensor.cast", "shape.shape_of", "tensor.dim"),
    *("stablehlo.composite", "stablehlo.custom_call", "stablehlo.optimization_barrier"),
    *("stablehlo.get_dimension_size", "stablehlo.real_dynamic_slice"),
    *(f"stablehlo.dynamic_{name}" for name in ("reshape", "broadcast_in_dim", "slice", "gather")),
}


def computes_on_quantized(op: Written) -> bool:
    if op.regions or op.name in _ON_STORAGE:
        return False
    return any(x.type.quantization for x in op.operands + op.results)


def expressed(op: Written) -> Written:
    """The same op on the floats that its types stand for."""

    def plain(x: Value) -> TensorType:
        return TensorType(
            x.shape, x.type.quantization.expressed if x.type.quantization else x.dtype
        )

    operands = [Value(plain(x)) for x in op.operands]
    return Written(op.name, operands, [*map(plain, op.results)], op.attrs, (), op.origin)


def dequantize(x: Value, written: Value) -> Value:
    if not (form := written.type.quantization):
        return x
    scale, zero = _parameters(form, x.rank, F32 if any(form.zero_points) else form.expressed)
    return emit.convert((emit.convert(x, scale.dtype) - zero) * scale, form.expressed)


def quantize(x: Value, written: Value) -> Value:
    if not (form := written.type.quantization):
        return x
    scale, zero = _parameters(form, x.rank, form.expressed)
    rounded = emit.elementwise(o.Round(), emit.convert(x, scale.dtype) / scale + zero)
    span = form.storage_range
    return emit.convert(emit.minimum(emit.maximum(rounded, span.lo), span.hi), written.dtype)


def _parameters(form: Quantization, rank: int, dtype: DType) -> list[Value]:
    shape = [-1 if axis == form.axis else 1 for axis in range(rank)]
    columns = (form.scales, form.zero_points)
    return [emit.constant(np.array(column, dtype).reshape(shape)) for column in columns]
