"""The `shape`, `tensor` and `arith` dialects, in which torch-mlir spells its shape arithmetic."""

from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import BOOL, bit_width, integer_type
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, maximum, of_atom, substitute, symbols

_ARITH: dict[str, type[o.Elementwise]] = {
    **dict.fromkeys(["addi", "addf"], o.Add),
    **dict.fromkeys(["subi", "subf"], o.Subtract),
    **dict.fromkeys(["muli", "mulf"], o.Multiply),
    **dict.fromkeys(["divsi", "divui", "divf"], o.Divide),
    **dict.fromkeys(["remsi", "remui", "remf"], o.Remainder),
    **dict.fromkeys(["maxsi", "maxui", "maximumf"], o.Maximum),
    **dict.fromkeys(["minsi", "minui", "minimumf"], o.Minimum),
    **{"andi": o.And, "ori": o.Or, "xori": o.Xor, "negf": o.Negate},
    **{"shli": o.ShiftLeft, "shrui": o.ShiftRight, "shrsi": o.ShiftRightSigned},
}
_CONVERSIONS = "index_cast index_castui extsi extui trunci extf truncf sitofp uitofp fptosi"
_PREDICATES = ("EQ", "NE", "LT", "LE", "GT", "GE", "LT", "LE", "GT", "GE")
_FIRST_UNSIGNED_PREDICATE = 6


def _unsigned(x: Value) -> Value:
    if x.dtype == BOOL or emit.range_of(x).lo >= 0:
        return x
    return emit.convert(x, integer_type(bit_width(x.dtype), signed=False))


def _all_unsigned(values: Sequence[Value]) -> list[Value]:
    dtype = next((y.dtype for x in values if (y := _unsigned(x)) is not x), values[0].dtype)
    return [emit.convert(x, dtype) for x in values]


@lowers(*(f"arith.{name}" for name in _ARITH))
def arith(at: Lowering, op: Written, *operands: Value) -> Value:
    kind, values = _ARITH[op.name.removeprefix("arith.")], at.alike(operands)
    if op.name == "arith.divui" and (quotient := _size_quotient(at, *values)):
        return quotient
    if values[0].dtype == BOOL and kind in (o.Add, o.Subtract):
        kind = o.Xor
    result = emit.elementwise(
        kind(), *(_all_unsigned(values) if op.name.endswith("ui") else values)
    )
    return emit.convert(result, op.result.dtype)


def _size_quotient(at: Lowering, a: Value, b: Value) -> Value | None:
    """How torch-mlir resolves a -1 in a reshape. Dividing by 0 is undefined, so need not work."""
    dividend, divisor = (emit.known_sizes(x) if not x.rank else None for x in (a, b))
    if (
        not dividend
        or not divisor
        or divisor == (0,)
        or min(emit.range_of(a).lo, emit.range_of(b).lo) < 0
    ):
        return None
    exact = dividend[0] % divisor[0] == 0
    if twins := _twins(dividend[0], divisor[0]):
        at.require_equal(*twins)
    return emit.full((), dividend[0] // (divisor[0] if exact else maximum(divisor[0], 1)), a.dtype)


def _twins(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim] | None:
    """The one pair of variables with equal bounds whose equality makes the division exact.

    PyTorch knew them to be one size, and torch-mlir does not say so. The signature then demands
    it, so other inputs are refused and never computed wrongly.
    """
    above, below = symbols([dividend]), symbols([divisor])
    pairs = [
        (of_atom(a), of_atom(b))
        for a in above - below
        for b in below - above
        if a.bounds == b.bounds and dividend % substitute(divisor, {b.text: of_atom(a)}) == 0
    ]
    return pairs[0] if len(pairs) == 1 else None


@lowers("arith.floordivsi", "arith.ceildivsi")
def rounded_division(at: Lowering, op: Written, a: Value, b: Value) -> Value:
    rest = emit.elementwise(o.Remainder(), a, b)
    negative = (rest < 0) ^ (b < 0)
    step = ~rest.equals(0) & (negative if op.name == "arith.floordivsi" else ~negative)
    return a / b + emit.convert(step, a.dtype) * (-1 if op.name == "arith.floordivsi" else 1)


@lowers(*(f"arith.{name}" for name in _CONVERSIONS.split()))
def conversion(at: Lowering, op: Written, x: Value) -> Value:
    if op.result.dtype == BOOL and op.name != "arith.fptosi":
        x &= 1
    result = emit.convert(_unsigned(x) if "ui" in op.name else x, op.result.dtype)
    return -result if x.dtype == BOOL and "ui" not in op.name else result


@lowers("arith.cmpi")
def compare(at: Lowering, op: Written, *operands: Value) -> Value:
    predicate, values = op.attrs["predicate"], at.alike(operands)
    if predicate >= _FIRST_UNSIGNED_PREDICATE:
        values = _all_unsigned(values)
    return emit.elementwise(o.Compare(_PREDICATES[predicate]), *values)


@lowers("get_dimension_size")
def get_dimension_size(at: Lowering, op: Written, x: Value) -> Value:
    return emit.full((), x.shape[op.attrs["dimension"]], op.result.dtype)


@lowers("shape.shape_of")
def shape_of(at: Lowering, op: Written, x: Value) -> Value:
    return emit.sizes(x.shape)


@lowers("tensor.dim", "shape.dim")
def dim(at: Lowering, op: Written, x: Value, axis: Value) -> Value:
    return extract(at, op, emit.sizes(x.shape), axis)


@lowers("tensor.extract", "shape.get_extent")
def extract(at: Lowering, op: Written, x: Value, *indices: Value) -> Value:
    for index in indices:
        x = emit.take(x, emit.clamped(index, x.shape[0] - 1))
    return x


@lowers("tensor.from_elements", "shape.from_extents")
def from_elements(at: Lowering, op: Written, *items: Value) -> Value:
    if not items:
        return emit.full([0], 0, op.result.dtype)
    line = emit.concatenate([emit.reshape(item, [1]) for item in items], 0)
    return line if op.result.rank == 1 else emit.reshape(line, op.result.shape)


@lowers("shape.const_shape")
def const_shape(at: Lowering, op: Written) -> Value:
    return emit.constant(op.attrs["shape"])


@lowers("shape.num_elements")
def num_elements(at: Lowering, op: Written, shape: Value) -> Value:
    return emit.reshape(emit.reduce(o.Multiply, shape, [0]), ())


@lowers("shape.broadcast", "shape.cstr_broadcastable")
def broadcast(at: Lowering, op: Written, *shapes: Value) -> Value:
    shape = at.broadcast_shape([at.sizes(shape) for shape in shapes])
    return emit.sizes(shape) if op.name == "shape.broadcast" else witness(at, op)


@lowers("shape.cstr_eq")
def equal_shapes(at: Lowering, op: Written, first: Value, *others: Value) -> Value:
    for other in others:
        for a, b in zip(at.sizes(first), at.sizes(other)):
            at.require_equal(a, b)
    return witness(at, op)


@lowers("shape.cstr_require")
def requirement(at: Lowering, op: Written, test: Value) -> Value:
    at.require(at.sizes(test)[0], op.attrs["msg"])
    return witness(at, op)


@lowers("shape.const_witness", "shape.assuming_all", "after_all", "create_token")
def witness(at: Lowering, op: Written, *operands: Value) -> Value:
    """Witnesses and tokens carry nothing."""
    return emit.full((), True, BOOL)


@lowers("shape.assuming")
def assuming(at: Lowering, op: Written, holds: Value) -> Sequence[Value]:
    return at.inline(op.regions[0], [])


@lowers("shape.any")
def any_shape(at: Lowering, op: Written, first: Value, *others: Value) -> Value:
    return first
