"""Lays a transformer's activations out as [positions, batch, width].

The fused attention kernel reads a projection in place only in that order. Left to itself, the
builder transposes after each norm, which splits the norm into two kernels with f32 between them.
"""

from collections import defaultdict
from collections.abc import Sequence

from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import HALVES
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.simplify import emit, transposes
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.factors import before_moves
from hlo2trt_plan.simplify.rules import Rules

_SWAP = (1, 0, 2)


def positions_first(graph: Graph, limits: Limits) -> Graph:
    if not (stream := _stream(graph.body.ops)):
        return graph
    return _Swapping(stream).graph(graph, Rules(BASIC, transposes.merging), limits)


def _stream(ops: Sequence[Op]) -> set[Op]:
    """The row-wise ops around fused attention, up to the last norm, which transposes for free."""
    leading, readers = set[Value](), defaultdict[Value, list[Op]](list)
    for op in reversed(ops):
        if op.is_a(o.Attention, o.Norm) or not leading.isdisjoint(op.results):
            leading.update(op.operands)
        for x in op.operands:
            readers[x].append(op)
    stream: set[Op] = set()
    for attention in (op for op in ops if op.is_a(o.Attention) and op.result.dtype in HALVES):
        batch, _, length, _ = attention.operands[2].shape
        source = before_moves(attention.operands[2])[0].made_by(o.MatMul, o.Slice)
        waiting = [source] if source and 1 not in (batch, length) else []
        while waiting:
            op = waiting.pop()
            if op in stream or not _is_row_wise(op) or op.result not in leading:
                continue
            if op.result.shape[:2] == (batch, length):
                stream.add(op)
                waiting += [x.op for x in op.operands if x.op] + readers[op.result]
    return stream


def _is_row_wise(op: Op) -> bool:
    if len(op.results) != 1 or op.result.rank != 3:
        return False
    if op.is_a(o.MatMul):
        return op.operands[1].shape[0] == 1
    if isinstance(op.kind, o.Slice):
        return op.operands[0].shape[:2] == op.result.shape[:2] and op.kind.strides[:2] == (1, 1)
    return op.is_a(o.Elementwise) or (isinstance(op.kind, o.Norm | o.Mean) and op.kind.axes == (2,))


class _Swapping(Rebuild):
    """Puts transposes around each op of the stream. Those between two of them cancel."""

    def __init__(self, stream: set[Op]) -> None:
        super().__init__()
        self._stream = stream

    def op(self, op: Op) -> Sequence[Value]:
        if op not in self._stream:
            return super().op(op)
        active.get().origin = op.origin
        rows = 1 if op.is_a(o.MatMul) else len(op.operands)
        operands = [*map(self.read, op.operands)]
        operands[:rows] = [emit.transpose(x, _SWAP) for x in operands[:rows]]
        return [emit.transpose(emit.op(transposes.permuted(op.kind, _SWAP), *operands), _SWAP)]
