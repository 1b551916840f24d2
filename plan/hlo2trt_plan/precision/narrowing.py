"""Narrows f64 to f32."""

from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.types import C64, C128, F32, F64, TensorType
from hlo2trt_plan.lowering.solvers.definitions import obstacle

_NARROWER = {F64: F32, C128: C64}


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
    if any(op.is_a(o.Bitcast) for op in wide):
        return {}  # it means the very bits
    if any(op.is_a(o.CustomCall) and (obstacle(op) or not asked) for op in wide):
        return {}  # a solver is given f64 because f32 will not do
    notes = {(op.origin, "f64 is narrowed to f32."): None for op in wide if not op.is_a(o.Constant)}
    if any(value.dtype in _NARROWER for value in signature):
        notes[Origin(), "The signature's f64 is narrowed to f32."] = None
    return notes
