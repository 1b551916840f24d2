"""Narrows f64 to f32."""

import numpy as np

from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Origin
from hlo2trt_plan.graph.types import F32, F64, TensorType

_NARROWER = {F64: F32, np.dtype(np.complex128): np.dtype(np.complex64)}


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
    if any(op.is_a(o.Bitcast, o.CustomCall) for op in wide):
        return {}  # these mean the very bits
    notes = {(op.origin, "f64 is narrowed to f32."): None for op in wide if not op.is_a(o.Constant)}
    if any(value.dtype in _NARROWER for value in signature):
        notes[Origin(), "The signature's f64 is narrowed to f32."] = None
    return notes
