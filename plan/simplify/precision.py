"""Changes of float type: narrowing f64, and the `precision` option."""

import numpy as np

from plan.analysis.graph import Graph
from plan.graph import names as n
from plan.graph.ssa import Op, Origin, Value
from plan.graph.types import BF16, F16, F32, F64, DType, TensorType
from plan.raising.masks import for_f16
from plan.simplify import emit
from plan.simplify.builder import Rules, active

_NARROWER = {F64: F32, np.dtype(np.complex128): np.dtype(np.complex64)}
HALVES = {"fp16": F16, "bf16": BF16}


def narrowed(type: TensorType) -> TensorType:
    return TensorType(type.shape, _NARROWER[type.dtype]) if type.dtype in _NARROWER else type


def narrowings(graph: Graph, *, asked: bool) -> dict[tuple[Origin, str], None]:
    """A note for each op that narrowing would change; none if the graph has to stay as it is."""
    signature = [*graph.body.arguments, *graph.body.results]
    if not asked and any(value.dtype in _NARROWER for value in signature):
        return {}
    wide = [
        op
        for op in graph.body.walk()
        if any(x.dtype in _NARROWER for x in op.operands + op.results)
    ]
    if any(op.name in (n.BITCAST, "stablehlo.custom_call") for op in wide):
        return {}  # these mean the very bits
    notes = {(op.origin, "f64 is narrowed to f32."): None for op in wide if op.name != n.CONSTANT}
    if any(value.dtype in _NARROWER for value in signature):
        notes[Origin(), "The signature's f64 is narrowed to f32."] = None
    return notes


def in_half(half: DType) -> Rules:
    """Rounds the operands of f32 products. Everything between them stays f32."""
    rules = Rules()

    @rules.on(n.MATMUL, n.CONVOLUTION, n.BIASED_CONVOLUTION, n.ATTENTION)
    def product(op: Op, *operands: Value) -> Value | None:
        if op.result.dtype != F32 or op.attrs.get("rounded"):
            return None
        active.get().depart(f"The operands are rounded to {half}, as the options ask.")
        values = list(operands)
        if op.name == n.BIASED_CONVOLUTION:
            values[1:3] = values[1] * values[2], emit.full(values[2].shape, 1, F32)
        if op.name == n.ATTENTION and len(values) > 3:
            values[0], values[3] = for_f16(values[0], values[3])
        values = [emit.convert(x, half) for x in values]
        if op.name == n.MATMUL and half == F16:
            # Casts around a product are how TensorRT is asked to accumulate f16 in f32.
            wide = [emit.convert(x, F32) for x in values]
            result = emit.convert(emit.op(op.name, wide, op.result.shape, rounded=True), half)
        else:
            result = emit.op(op.name, values, op.result.shape, **op.attrs)
        return emit.convert(result, F32)

    return rules
