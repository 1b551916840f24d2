"""Takes a slice of rows before the work that made them, as for a class token or the last one."""

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim

rules = Rules()
_MOST_OPS = 24


@rules.on(o.Slice)
def one_row_only(op: Op[o.Slice], x: Value) -> Value | None:
    cut = [axis for axis, size in enumerate(x.shape) if size != op.result.shape[axis]]
    if len(cut) != 1 or op.result.shape[cut[0]] != 1 or {*op.kind.strides} != {1}:
        return None
    (axis,), starts = cut, op.kind.starts
    if not _has_heavy_op(x, axis):
        return None
    return _row(x, axis, starts[axis], _MOST_OPS)


def _row_wise(x: Value, axis: int) -> Op | None:
    """Its op, if nothing else reads `x` and each row comes from that row of the operands."""
    op = x.made_by(o.Norm, o.Elementwise, o.MatMul)
    if not op or emit.is_shared(x) or axis == x.rank - 1:
        return None
    return None if isinstance(op.kind, o.Norm) and axis in op.kind.axes else op


def _has_heavy_op(x: Value, axis: int, ops: int = 6) -> bool:
    """A product or a norm. The builder fuses a slice with the elementwise ops before it."""
    if not ops or not (op := _row_wise(x, axis)):
        return False
    if not op.is_a(o.Elementwise):
        return True
    return any(_has_heavy_op(y, axis, ops - 1) for y in op.operands)


def _row(x: Value, axis: int, start: Dim, ops: int) -> Value:
    if x.shape[axis] == 1:
        return x
    if not ops or not (op := _row_wise(x, axis)):
        active.get().readers[x] += 2  # so that the rule stops here
        return emit.narrow(x, axis, start, 1)
    builder = active.get()
    count = 1 if op.is_a(o.MatMul) and axis == x.rank - 2 else len(op.operands)
    operands = [*(_row(y, axis, start, ops - 1) for y in op.operands[:count]), *op.operands[count:]]
    reader, builder.origin = builder.origin, op.origin
    row = emit.op(op.kind, *operands)
    builder.origin = reader
    return row
