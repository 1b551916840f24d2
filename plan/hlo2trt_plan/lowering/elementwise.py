"""Constants, and ops that work element by element."""

from collections.abc import Hashable, Sequence

import numpy as np

from hlo2trt_plan.analysis.equalities import Equalities
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import (
    BOOL,
    U64,
    UNKNOWN,
    Array,
    DType,
    bit_width,
    integer_type,
    is_float,
)
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.lowering.measuring import Measurements
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Shape
from hlo2trt_plan.stablehlo import chlo

_DEFINED_BY_CHLO = (
    "acosh asinh atanh bessel_i1e conj digamma erf_inv is_inf is_neg_inf is_pos_inf lgamma "
    "next_after polygamma sinh square zeta mulhi _asin_acos_kernel"
)
_BROADCASTING_CHLO = (
    "add atan2 divide maximum minimum multiply power remainder shift_left shift_right_arithmetic "
    "shift_right_logical subtract and or xor complex compare select"
)
_PLAIN = {
    name: kind
    for name, kind in o.KINDS.items()
    if issubclass(kind, o.Elementwise)
    and not name.startswith("hlo2trt.")
    and kind not in (o.Compare, o.Select, o.Convert, o.Bitcast, o.ReducePrecision)
}
"""The ops that are canonical as they are written."""


@lowers("constant", "arith.constant", "chlo.constant", "shape.const_size")
def constant(at: Lowering, op: Written) -> Value:
    array = np.asarray(op.attrs["value"], op.result.dtype)
    name = op.attrs.get("name")  # a named weight keeps its layout, for refitting
    return emit.constant(stored_once(at, array, or_transposed=not name), name)


def stored_once(at: Lowering, array: Array, *, or_transposed: bool = False) -> Array:
    """An earlier array with the same contents, if there is one: tied weights often arrive twice."""
    if array.size <= emit.SMALL or not array.flags.c_contiguous:
        return array
    if (earlier := _earlier(at, array)) is not None:
        return earlier
    if or_transposed and (earlier := _earlier(at, array.T)) is not None:
        return earlier.T
    at.weights.setdefault(_outline(array), []).append(array)
    return array


def _earlier(at: Lowering, array: Array) -> Array | None:
    bits = f"V{array.itemsize}" if array.itemsize > 8 else f"u{array.itemsize}"
    alike = at.weights.get(_outline(array), [])
    same = (x for x in alike if x is array or np.array_equal(x.view(bits), array.view(bits)))
    return next(same, None)


def _outline(array: Array) -> Hashable:
    return array.shape, array.dtype, array.flat[:64].tobytes(), array.flat[-64:].tobytes()


@lowers(*_PLAIN)
def same_name(at: Lowering, op: Written, *operands: Value) -> Value:
    kind = _PLAIN[op.name]
    if issubclass(kind, o.Chlo) and operands[0].dtype.kind == "c":
        return by_definition(at, op, *operands)
    return emit.convert(emit.elementwise(kind(), *at.alike(operands)), op.result.dtype)


@lowers("reduce_precision")
def reduce_precision(at: Lowering, op: Written, x: Value) -> Value:
    return emit.op(o.ReducePrecision(op.attrs["exponent_bits"], op.attrs["mantissa_bits"]), x)


@lowers("convert", "uniform_quantize", "uniform_dequantize")
def convert(at: Lowering, op: Written, x: Value) -> Value:
    """Like any op on quantized types, a quantization gets and gives floats."""
    return emit.convert(x, op.result.dtype)


@lowers("chlo.tan")
def tangent(at: Lowering, op: Written, x: Value) -> Value:
    return emit.elementwise(o.Tan(), x)


@lowers("compare")
def compare(at: Lowering, op: Written, a: Value, b: Value) -> Value:
    return _compare(op, *at.alike([a, b]))


def _compare(op: Written, a: Value, b: Value) -> Value:
    kind = op.attrs.get("compare_type")
    total = kind is not None and kind.keyword == "TOTALORDER" and is_float(a.dtype)
    direction = op.attrs["comparison_direction"].keyword
    return emit.elementwise(o.Compare(direction, total), a, b)


@lowers("select", "arith.select")
def select(at: Lowering, op: Written, test: Value, if_true: Value, if_false: Value) -> Value:
    if test.rank:
        return emit.select(*at.alike([test, if_true, if_false]))
    return emit.select(test, *at.alike([if_true, if_false]))


@lowers("clamp")
def clamp(at: Lowering, op: Written, low: Value, x: Value, high: Value) -> Value:
    low, high = (at.conform(bound, x.shape) if bound.rank else bound for bound in (low, high))
    return emit.minimum(emit.maximum(x, low), high)


@lowers("bitcast_convert")
def bitcast(at: Lowering, op: Written, x: Value) -> Value:
    return _same_bits(at, x, op.result.dtype)


def _same_bits(at: Lowering, x: Value, dtype: DType) -> Value:
    """Between widths it splits or joins unsigned words, the low part first."""
    have, want = (1 if each == BOOL else bit_width(each) for each in (x.dtype, dtype))
    if have == want:
        return emit.elementwise(o.Bitcast(dtype), x)
    if "c" in (x.dtype.kind, dtype.kind) or 6 in (have, want):
        raise at.refuse("it changes the width of a complex or 6-bit type")
    count = max(have, want) // min(have, want)
    source, target = (BOOL if n == 1 else integer_type(n, signed=False) for n in (have, want))
    word = emit.elementwise(o.Bitcast(source), x)
    if have > want:
        shifts = emit.constant((np.arange(count) * want).astype(source))
        shifted = emit.reshape(word, (*x.shape, 1)) >> shifts
        joined = emit.convert(shifted & 1 if target == BOOL else shifted, target)
    else:
        weights = emit.constant(np.array([2 ** (i * have) for i in range(count)], target))
        parts = emit.convert(at.conform(word, (*x.shape[:-1], count)), target) * weights
        joined = emit.reshape(emit.reduce(o.Add, parts, [x.rank - 1]), x.shape[:-1])
    return emit.elementwise(o.Bitcast(dtype), joined)


@lowers("map")
def map_(at: Lowering, op: Written, *operands: Value) -> Value:
    body, operands = at.scalar_region(op.regions[0]), tuple(at.alike(operands))
    if regions.is_elementwise(body):
        return regions.apply(body, operands)[0]
    shape = operands[0].shape
    lines = [emit.reshape(x, [x.type.size]) for x in operands]

    def step(index: Value, done: Value) -> list[Value]:
        (element,) = at.inline(op.regions[0], [emit.take(line, index) for line in lines])
        return [emit.store(done, emit.reshape(index, [1]), emit.reshape(element, [1]))]

    (count,) = lines[0].shape
    return emit.reshape(
        emit.repeat(count, step, [emit.full([count], 0, op.result.dtype)])[0], shape
    )


@lowers(*(f"chlo.{name}" for name in _DEFINED_BY_CHLO.split()))
def by_definition(at: Lowering, op: Written, *operands: Value) -> Value:
    return chlo_function(op.name, at.alike(operands), op.result.dtype)


def chlo_function(name: str, operands: Sequence[Value], dtype: DType) -> Value:
    """Emits CHLO's own definition of the function."""
    module = chlo.definition(name, [x.dtype for x in operands], dtype)
    inner = Lowering(module, Equalities([], {}), Measurements({}), active.get().origin)
    return regions.apply(inner.scalar_region(module.main), operands)[0]


@lowers(*(f"chlo.broadcast_{name}" for name in _BROADCASTING_CHLO.split()))
def broadcasting(at: Lowering, op: Written, *operands: Value) -> Value:
    name, rank = op.name.replace("chlo.broadcast_", "stablehlo."), op.result.rank
    axes = list(op.attrs.get("broadcast_dimensions", ()))
    if axes != list(range(rank - len(axes), rank)):
        raise at.refuse("its broadcast is not NumPy's")
    shape = at.broadcast_shape([x.shape for x in operands])
    spread = [emit.broadcast(x, shape) for x in operands]
    if name == o.Compare.name:
        return _compare(op, *spread)
    return emit.op(o.KINDS[name](), *spread)


@lowers("chlo.constant_like")
def constant_like(at: Lowering, op: Written, x: Value) -> Value:
    return emit.full(x.shape, op.attrs["value"], op.result.dtype)


@lowers("rng")
def rng(at: Lowering, op: Written, a: Value, b: Value, shape: Value) -> Value:
    sizes = at.sizes(shape) if UNKNOWN in op.result.shape else op.result.shape
    return emit.op(o.Rng(sizes, op.attrs["rng_distribution"].keyword), a, b)


@lowers("rng_bit_generator")
def rng_bit_generator(at: Lowering, op: Written, state: Value) -> list[Value]:
    return random_bits(at, op, state, op.results[1].shape)


def random_bits(at: Lowering, op: Written, state: Value, shape: Shape) -> list[Value]:
    """XLA's state is two or three ui64. Four or six words of 32 bits are their halves."""
    kind = o.RandomBits(op.attrs["rng_algorithm"].keyword, shape, op.results[1].dtype)
    if state.shape in ((4,), (6,)) and bit_width(state.dtype) == 32:
        words = _same_bits(at, emit.reshape(state, (state.shape[0] // 2, 2)), U64)
        following, bits = active.get().emit(kind, [words])
        return [emit.reshape(_same_bits(at, following, state.dtype), state.shape), bits]
    unsigned = integer_type(bit_width(state.dtype), signed=False)
    following, bits = active.get().emit(kind, [emit.convert(_same_bits(at, state, unsigned), U64)])
    return [_same_bits(at, emit.convert(following, unsigned), state.dtype), bits]
