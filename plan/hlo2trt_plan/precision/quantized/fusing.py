"""The pass. It runs once every product has its type, and leaves what it has no better form for."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from hlo2trt import capabilities
from hlo2trt.options import Options
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import (
    BOOL,
    F8,
    F16,
    F32,
    I8,
    I32,
    MLIR_NAME,
    DType,
    is_integer,
    is_small_float,
)
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.precision.quantized import weights
from hlo2trt_plan.precision.quantized.affine import FLOATS, Affine, affine, is_large
from hlo2trt_plan.precision.quantized.matrices import joined, matrix_of
from hlo2trt_plan.precision.quantized.operands import Operands
from hlo2trt_plan.precision.quantized.tables import looked_up
from hlo2trt_plan.precision.quantized.unpacking import evaluated, ops_behind
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.factors import before_moves
from hlo2trt_plan.simplify.layout import unbroadcast

_EXACT_SUM = 2**24
_MOST_STEPS = 8


def fused(graph: Graph, options: Options, limits: Limits) -> Graph:
    """Weights that are to be refitted keep the module's own form."""
    if options.is_refittable or not any(map(_reads_codes, graph.body.walk())):
        return graph
    return _Fusing(graph, options).graph(graph, BASIC, limits)


def _reads_codes(op: Op) -> bool:
    if not op.is_a(o.Convert, o.Dequantize, o.Gather):
        return False
    x = op.operands[0]
    return (is_integer(x.dtype) or is_small_float(x.dtype)) and is_large(x)


class _Fusing(Rebuild):
    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__()
        lacks_int4 = capabilities.lack(["int4"], options.compute_capabilities)
        self._matrix = cache(partial(matrix_of, narrows=not (lacks_int4 or options.simulatable)))
        self._in_8_bits = partial(Operands.product, fuses_scales=options.backend == "tensorrt")
        self._siblings: dict[Op, list[Op]] = {}
        """For a product with constants, all those of its operand in its region."""
        for region in (graph.body, *(inner for op in graph.body.walk() for inner in op.regions)):
            groups = defaultdict[Value, list[Op]](list)
            for op in (op for op in region.ops if op.is_a(o.MatMul) and ops_behind(op.operands[1])):
                groups[op.operands[0]].append(op)
                self._siblings[op] = groups[op.operands[0]]
        self._parts: dict[Op, Value] = {}
        """The results of siblings that have been joined."""
        of_floats = (op for op in self._siblings if not _follows_codes(op.operands[0]))
        self._transposed = {x for op in of_floats for x in _addresses(op.operands[1])}

    def op(self, op: Op) -> Sequence[Value]:
        active.get().origin, found = op.origin, None
        if op.is_a(o.MatMul, o.Convolution):
            found = self._parts.get(op) or self._product(op, *map(self.read, op.operands))
        elif op.is_a(o.Convert) and op.result.dtype in FLOATS:
            found = self._sums_as_floats(op)
        elif op.kind == o.Gather(0):
            found = self._rows(op, *map(self.read, op.operands))
        return [found] if found else super().op(op)

    def _product(self, op: Op, x: Value, w: Value) -> Value | None:
        if x.dtype not in FLOATS:
            return self._exact_sums(op, x, w) if x.dtype == I32 else None
        if operands := self._operands(op, x, w):
            _note_roundings(operands.x, x.dtype)
            return self._in_8_bits(operands, x.dtype)
        if not op.is_a(o.MatMul):
            return None
        if found := self._with_siblings(op, x) or self._weights_only(x, w):
            return found
        if not ops_behind(x, o.Weight):
            return None
        found = self._weights_only(emit.move_axis(w, -1, -2), emit.move_axis(x, -1, -2))
        return found and emit.move_axis(found, -1, -2)

    def _with_siblings(self, op: Op, x: Value) -> Value | None:
        """The builder joins products of one operand, and then expands many kinds of weights."""
        ops = self._siblings.get(op, [])
        if len(ops) < 2 or op is not ops[0]:
            return None
        every = [found for each in ops if (found := _by_output(each.operands[1], each.kind))]
        matrices = [matrix for found in every if (matrix := self._matrix(found))]
        if len(matrices) < len(ops) or not (whole := joined(matrices)):
            return None
        if not (result := weights.product(x, whole)):
            return None
        start = 0
        for each, found, count in zip(ops, every, (len(x.codes) for x in matrices)):
            _note_roundings(found, x.dtype)
            self._parts[each], start = emit.narrow(result, x.rank - 1, start, count), start + count
        return self._parts[op]

    def _weights_only(self, x: Value, w: Value) -> Value | None:
        if not (found := _by_output(w, o.MatMul())):
            return None
        result = None
        if _is_variable(found):
            result = weights.product_with_variables(x, found)
        elif matrix := self._matrix(found):
            result = weights.product(x, matrix)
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
            found = Operands(op, left, emit.constant(matrix.codes, matrix.name), matrix, None)
        if not found.are_usable():
            return None
        _note_roundings(right, x.dtype)
        return found

    def _exact_sums(self, op: Op, x: Value, w: Value) -> Value | None:
        if op.is_a(o.MatMul) and (few := unbroadcast(x)).shape[-1] == 1:  # a zero point's share
            if (array := evaluated(w)) is not None:
                sums = emit.constant(array.sum(-2, I32, keepdims=True))
                return emit.broadcast(few * sums, op.result.shape)
        operands = self._operands(op, x, w)
        if not operands or (most := operands.largest_sum()) > _EXACT_SUM:
            return None
        sums = self._in_8_bits(operands, F32)
        return emit.assume(emit.op(o.Convert(I32, fits=True), sums), -most, most)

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
        found = self._in_8_bits(operands, convert.result.dtype)
        for move in moves:
            found = emit.op(move.kind, found)
        return found

    def _rows(self, op: Op, table: Value, indices: Value) -> Value | None:
        """An embedding. If a product reads the table too, both read one constant."""
        is_bare = table.dtype.itemsize == 1
        if table.rank != 2 or not is_large(table) or not (is_bare or table.dtype in FLOATS):
            return None
        if not (found := affine(table)) or not (matrix := self._matrix(found)):
            return None
        dtype = F16 if is_bare else table.dtype
        transposed = not self._transposed.isdisjoint(_addresses(op.operands[0]))
        if not (rows := looked_up(matrix, indices, dtype, transposed=transposed)):
            return None
        _note_roundings(found, dtype)
        if is_integer(table.dtype):
            span = emit.range_of(table)
            rows = emit.assume(emit.op(o.Convert(I32, fits=True), rows), span.lo, span.hi)
        return emit.convert(rows, table.dtype)


def _by_output(w: Value, kind: o.Kind) -> Affine | None:
    """One matrix, or a kernel, with a row for each output."""
    if not is_large(w) or not affine(w):
        return None
    if isinstance(kind, o.Convolving):
        return affine(emit.reshape(w, (w.shape[0], w.type.size // w.shape[0])))
    if {*w.shape[:-2]} - {1}:
        return None
    return affine(emit.move_axis(emit.reshape(w, w.shape[-2:]), 0, 1))


def _has_one_block(found: Affine) -> bool:
    return all(x.shape[1] == 1 for x in found.terms.values())


def _is_variable(found: Affine) -> bool:
    """Whether it is int8 or fp8 with at most a scale for each row, not all of them constant."""
    if found.codes.dtype not in (I8, F8) or found.zero or found.bias or not _has_one_block(found):
        return False
    if found.scale and found.scale.shape[0] not in (1, found.codes.shape[0]):
        return False
    return not all(map(ops_behind, [found.codes, *found.terms.values()]))


def _follows_codes(x: Value) -> bool:
    """A guess, which only decides a layout."""
    for _ in range(_MOST_STEPS):
        if x.dtype.itemsize == 1 or not (op := x.made_by(o.Move, o.Elementwise, o.Dequantize)):
            break
        x = op.operands[0]
    return x.dtype.itemsize == 1 and x.dtype != BOOL


def _addresses(x: Value) -> set[int]:
    """Of the large constants that it is made from."""
    arrays = (op.result.array for op in ops_behind(x) or () if is_large(op.result))
    return {array.ctypes.data for array in arrays if array is not None}


def _note_roundings(found: Affine, dtype: DType) -> None:
    for half in sorted(found.rounded_to - {dtype}, key=str):
        active.get().depart(f"Dequantized values are not rounded to {MLIR_NAME[half]} on the way.")
