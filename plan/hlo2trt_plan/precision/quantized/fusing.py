"""The pass. It runs once every product has its type, and leaves what it has no better form for."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from hlo2trt import capabilities
from hlo2trt.options import Options
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import (
    F8,
    F16,
    F32,
    HALVES,
    I4,
    I8,
    I32,
    MLIR_NAME,
    DType,
    is_integer,
    is_small_float,
)
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.precision.quantized import weights
from hlo2trt_plan.precision.quantized.affine import Affine, affine
from hlo2trt_plan.precision.quantized.matrices import Matrix, matrix_of
from hlo2trt_plan.precision.quantized.operands import Operands
from hlo2trt_plan.precision.quantized.unpacking import evaluated, ops_behind
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.factors import before_moves
from hlo2trt_plan.simplify.layout import unbroadcast
from hlo2trt_plan.sizes.expressions import bounds, static

_FLOATS = F32, *HALVES
_EXACT_SUM = 2**24


def fused(graph: Graph, options: Options, limits: Limits) -> Graph:
    """Weights that are to be refitted keep the module's own form."""
    if options.refit or options.strip_weights or not any(map(_widens_many, graph.body.walk())):
        return graph
    return _Fusing(graph, options).graph(graph, BASIC, limits)


def _widens_many(op: Op) -> bool:
    if not op.is_a(o.Convert, o.Dequantize, o.Gather):
        return False
    x = op.operands[0]
    return (is_integer(x.dtype) or is_small_float(x.dtype)) and _is_large(x)


def _is_large(x: Value) -> bool:
    return static(x.shape) is not None and bounds(x.type.size).hi > emit.SMALL


class _Fusing(Rebuild):
    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__()
        lacks_int4 = capabilities.lack(["int4"], options.compute_capabilities)
        self._matrix = cache(partial(matrix_of, narrows=not (lacks_int4 or options.simulatable)))
        self._of_operands = partial(Operands.product, fuses_scales=options.backend == "tensorrt")
        products = (op for op in graph.body.walk() if op.is_a(o.MatMul))
        self._multiplied = {x for op in products for x in _stored_behind(op.operands[1])}
        """What the constants that products read are made from."""

    def op(self, op: Op) -> Sequence[Value]:
        active.get().origin, found = op.origin, None
        if op.is_a(o.MatMul, o.Convolution):
            found = self._product(op, *map(self.read, op.operands))
        elif op.is_a(o.Convert) and op.result.dtype in _FLOATS:
            found = self._sums_as_floats(op)
        elif op.kind == o.Gather(0):
            found = self._rows(op, *map(self.read, op.operands))
        return [found] if found else super().op(op)

    def _product(self, op: Op, x: Value, w: Value) -> Value | None:
        dtype = op.result.dtype
        if dtype == I32:
            return self._exact_sums(op, x, w)
        if dtype not in _FLOATS:
            return None
        if operands := self._operands(op, x, w):
            _note_roundings(operands.x, dtype)
            return self._of_operands(operands, dtype)
        if not op.is_a(o.MatMul):
            return None
        if found := self._weights_only(x, w):
            return found
        found = self._weights_only(emit.move_axis(w, -1, -2), emit.move_axis(x, -1, -2))
        return found and emit.move_axis(found, -1, -2)

    def _weights_only(self, x: Value, w: Value) -> Value | None:
        if not (found := _by_output(w, o.MatMul())):
            return None
        if matrix := self._matrix(found):
            result = weights.product(x, matrix, _name(found))
        elif _is_variable(found):
            codes = emit.move_axis(found.codes, 0, 1)
            scales = found.scale and emit.move_axis(found.scale, 0, 1)
            fixed = None if scales is None else evaluated(scales)
            if fixed is not None and ((fixed > 0) & (fixed < np.inf)).all():
                result = weights.by_column(x, codes, weights.scales_in(fixed, x.dtype))
            else:
                result = weights.by_variable_scales(x, codes, scales)
        else:
            return None
        if result:
            _note_roundings(found, x.dtype)
        return result

    def _operands(self, op: Op, x: Value, w: Value) -> Operands | None:
        right = _by_output(w, op.kind)
        if not right or not (left := affine(x)) or ops_behind(left.codes):
            return None
        if _is_variable(right):
            found = Operands(op, left, right.codes, None, right.scale)
        else:
            matrix = self._matrix(right, widens=True) if _has_one_block(right) else None
            if not matrix or matrix.offsets is not None:
                return None
            found = Operands(op, left, emit.constant(matrix.codes, _name(right)), matrix, None)
        return found if found.are_usable() else None

    def _exact_sums(self, op: Op, x: Value, w: Value) -> Value | None:
        if op.is_a(o.MatMul) and (few := unbroadcast(x)).shape[-1] == 1 and ops_behind(w):
            if (array := evaluated(w)) is not None:  # a zero point's share, as a product
                sums = emit.constant(array.sum(-2, I32, keepdims=True))
                return emit.broadcast(few * sums, op.result.shape)
        operands = self._operands(op, x, w)
        if not operands or (most := operands.largest_sum()) > _EXACT_SUM:
            return None
        return emit.assume(
            emit.op(o.Convert(I32, fits=True), self._of_operands(operands, F32)), -most, most
        )

    def _sums_as_floats(self, convert: Op) -> Value | None:
        """An integer product that is only wanted as floats need not be exact in f32."""
        start, moves = before_moves(convert.operands[0])
        op = start.made_by(o.MatMul, o.Convolution)
        values = start, *(move.result for move in moves)
        if not op or start.dtype != I32 or any(self._readers[x] > 1 for x in values):
            return None
        active.get().origin = op.origin
        operands = self._operands(op, *map(self.read, op.operands))
        if not operands or (most := operands.largest_sum()) >= 2**31:
            return None
        if most > _EXACT_SUM:
            active.get().depart("An integer product is summed as f32, which rounds past 2^24.")
        found = self._of_operands(operands, convert.result.dtype)
        for move in moves:
            found = emit.op(move.kind, found)
        return found

    def _rows(self, op: Op, table: Value, indices: Value) -> Value | None:
        """An embedding. If a product reads the table too, both read one constant."""
        if table.rank != 2 or not _is_large(table) or not (found := affine(table)):
            return None
        is_bare = table.dtype not in _FLOATS
        dtype = F16 if is_bare else table.dtype
        if (is_bare and table.dtype.itemsize > 1) or not (matrix := self._matrix(found)):
            return None
        is_tied = not self._multiplied.isdisjoint(_stored_behind(op.operands[0]))
        if not (rows := _looked_up(matrix, indices, dtype, _name(found), is_tied=is_tied)):
            return None
        _note_roundings(found, dtype)
        if not is_integer(table.dtype):
            return emit.convert(rows, table.dtype)
        span = emit.range_of(table)
        whole = emit.assume(emit.op(o.Convert(I32, fits=True), rows), span.lo, span.hi)
        return emit.convert(whole, table.dtype)


def _looked_up(
    matrix: Matrix, indices: Value, dtype: DType, name: str | None, *, is_tied: bool
) -> Value | None:
    if matrix.codes.dtype == I4:
        if not (table := weights.in_int4(matrix, dtype, name)):
            return None
        rows, terms = emit.convert(emit.take(table, indices), F32), [None, matrix.offsets]
    else:
        codes = emit.constant(matrix.codes.T if is_tied else matrix.codes, name)
        table = emit.op(o.Dequantize(F32), codes, emit.full((1, 1), 1, F32))
        rows = emit.take(table, indices, int(is_tied))
        rows = emit.move_axis(rows, 0, -1) if is_tied else rows
        terms = [matrix.scales, matrix.offsets]
    shape = rows.shape
    rows = emit.reshape(rows, (*shape[:-1], matrix.blocks, shape[-1] // matrix.blocks))
    for kind, term in zip((o.Multiply(), o.Add()), terms):
        if term is not None:
            column = emit.constant(term.astype(F32)[..., None])
            rows = emit.elementwise(
                kind, rows, emit.take(column, indices) if len(term) > 1 else column
            )
    return emit.reshape(emit.convert(rows, dtype), shape)


def _by_output(w: Value, kind: o.Kind) -> Affine | None:
    """One matrix, or a kernel, with a row for each output."""
    if not _is_large(w) or not affine(w):
        return None
    if isinstance(kind, o.Convolving):
        return affine(emit.reshape(w, (w.shape[0], w.type.size // w.shape[0])))
    if {*w.shape[:-2]} - {1}:
        return None
    return affine(emit.move_axis(emit.reshape(w, w.shape[-2:]), 0, 1))


def _has_one_block(found: Affine) -> bool:
    return all(x.shape[1] == 1 for x in found.terms.values())


def _is_variable(found: Affine) -> bool:
    """Whether it is int8 or fp8 with at most a scale for each row, of which one is no constant."""
    if found.codes.dtype not in (I8, F8) or found.zero or found.bias or not _has_one_block(found):
        return False
    if found.scale and found.scale.shape[0] not in (1, found.codes.shape[0]):
        return False
    return not all(map(ops_behind, [found.codes, *found.terms.values()]))


def _stored_behind(x: Value) -> set[int]:
    """The addresses of its large constants of codes."""
    arrays = (op.result.array for op in ops_behind(x) or () if _is_large(op.result))
    return {
        array.ctypes.data for array in arrays if array is not None and array.dtype not in _FLOATS
    }


def _name(found: Affine) -> str | None:
    return next(filter(None, (op.result.weight for op in ops_behind(found.codes) or ())), None)


def _note_roundings(found: Affine, dtype: DType) -> None:
    for half in sorted(found.rounded_to - {dtype}, key=str):
        active.get().depart(f"Dequantized values are not rounded to {MLIR_NAME[half]} on the way.")
