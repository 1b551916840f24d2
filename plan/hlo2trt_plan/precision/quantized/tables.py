"""Looks up embeddings in a quantized table, and dequantizes only the rows that are taken."""

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, I4, DType
from hlo2trt_plan.precision.quantized.matrices import Matrix
from hlo2trt_plan.precision.quantized.weights import in_int4
from hlo2trt_plan.simplify import emit


def looked_up(matrix: Matrix, indices: Value, dtype: DType, *, transposed: bool) -> Value | None:
    """With `transposed`, 8-bit codes are held as a product with floats holds them."""
    if matrix.codes.dtype == I4:
        if not (table := in_int4(matrix, dtype if matrix.offsets is None else F32)):
            return None
        rows, scales = emit.convert(emit.take(table, indices), F32), None
    else:
        codes = emit.constant(matrix.codes.T if transposed else matrix.codes, matrix.name)
        table = emit.op(o.Dequantize(F32), codes, emit.full((1, 1), 1, F32))
        rows, scales = emit.take(table, indices, int(transposed)), matrix.scales
        rows = emit.move_axis(rows, 0, -1) if transposed else rows
    shape = rows.shape
    rows = emit.reshape(rows, (*shape[:-1], matrix.blocks, shape[-1] // matrix.blocks))
    for kind, term in ((o.Multiply(), scales), (o.Add(), matrix.offsets)):
        if term is not None:
            blocks = emit.constant(term.astype(F32)[..., None])
            own = emit.take(blocks, indices) if len(term) > 1 else emit.reshape(blocks, ())
            rows = emit.elementwise(kind, rows, own)
    return emit.reshape(emit.convert(rows, dtype), shape)
