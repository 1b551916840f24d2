"""The canonical ops as functions. Each adds to the active builder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import (
    BOOL,
    I32,
    I64,
    U64,
    Array,
    DType,
    TensorType,
    full_range,
    is_whole,
)
from hlo2trt_plan.graph.windows import Window, dilated
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Dim, Expr, Shape, bounds, product, static
from hlo2trt_plan.sizes.intervals import Interval

SMALL = 4096
"""Constants of up to this many elements may be made by expanding smaller ones."""


def op(kind: o.Kind, *operands: Value) -> Value:
    return active.get().emit(kind, operands)[0]


def with_regions(kind: o.Kind, operands: Sequence[Value], *regions: Region) -> Sequence[Value]:
    return active.get().emit(kind, operands, regions)


def range_of(value: Value) -> Interval:
    return active.get().facts.ranges[value]


def assume(value: Value, lo: int, hi: int) -> Value:
    """Records bounds that hold by construction, though the analysis cannot see it."""
    active.get().facts.ranges[value] = range_of(value) & Interval(lo, hi)
    return value


def is_shared(value: Value) -> bool:
    return active.get().readers[value] > 1


def constant(array: Any, name: str | None = None) -> Value:
    """A splat becomes one element, broadcast."""
    array = np.asarray(array)
    if array.size == 0:
        return full(array.shape, 0, array.dtype)
    if array.size > 1:
        first = array[(slice(1),) * array.ndim]
        if not any(array.strides) or (
            array.size <= SMALL and array.tobytes() == first.tobytes() * array.size
        ):
            return broadcast(constant(first), array.shape)
    return op(o.Constant(array, name))


def full(shape: Sequence[Dim], number: Any, dtype: DType) -> Value:
    ones = (1,) * len(shape)
    if isinstance(number, Expr):
        return broadcast(sizes([number], dtype, ones), shape)
    with np.errstate(over="ignore"):
        return broadcast(constant(np.full(ones, number, dtype)), shape)


def sizes(values: Sequence[Dim], dtype: DType = I64, shape: Shape | None = None) -> Value:
    shape = (len(values),) if shape is None else shape
    if (numbers := static(values)) is not None:
        return constant(np.array(numbers).astype(dtype).reshape(static(shape) or ()))
    if not is_whole(dtype) or not all(bounds(v).within(full_range(dtype)) for v in values):
        if dtype != I64 and dtype != BOOL:
            return convert(sizes(values, I64, shape), dtype)
    return op(o.Sizes(tuple(values), shape, dtype))


def index_type(count: Dim) -> DType:
    """The narrowest type that TensorRT indexes with, with room to add to an index."""
    return I32 if bounds(count).hi < 2**30 else I64


def iota(count: Dim, dtype: DType | None = None, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, ... along one axis; the others have size 1."""
    line = op(o.Iota(count, index_type(count)))
    return reshape(convert(line, dtype or line.dtype), replaced((1,) * rank, axis, count))


def elementwise(kind: o.Kind, *operands: Any) -> Value:
    """Broadcasts as NumPy does. Numbers and sizes take the type of the values beside them."""
    typed = operands[1:] if isinstance(kind, o.Select) else operands
    like = next(operand for operand in typed if isinstance(operand, Value))
    rank = max(operand.rank for operand in operands if isinstance(operand, Value))
    values = [
        with_rank(x, rank) if isinstance(x, Value) else full((1,) * rank, x, like.dtype)
        for x in operands
    ]
    return op(kind, *values)


def convert(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else op(o.Convert(dtype), x)


def select(test: Value, if_true: Any, if_false: Any) -> Value:
    return elementwise(o.Select(), test, if_true, if_false)


def maximum(a: Value, b: Any) -> Value:
    return elementwise(o.Maximum(), a, b)


def minimum(a: Value, b: Any) -> Value:
    return elementwise(o.Minimum(), a, b)


def floor_divide(a: Value, b: Any) -> Value:
    """Of integers, by a positive divisor."""
    return elementwise(o.FloorDivide(), a, b)


def modulo(a: Value, b: Any) -> Value:
    """Of integers, by a positive divisor. Never negative."""
    most = range_of(b).hi if isinstance(b, Value) else bounds(b).hi
    return assume(a - floor_divide(a, b) * b, 0, most - 1)


def is_nan(x: Value) -> Value:
    return elementwise(o.IsNan(), x)


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    return x if x.shape == tuple(shape) else op(o.Reshape(tuple(shape)), x)


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    if list(permutation) == sorted(permutation):
        return x
    return op(o.Transpose(tuple(permutation)), x)


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return transpose(x, order)


def broadcast(x: Value, shape: Sequence[Dim]) -> Value:
    """An axis whose size is an expression may turn out to be 1 at run time, or the full size."""
    x = with_rank(x, len(shape))
    return x if x.shape == tuple(shape) else op(o.Broadcast(tuple(shape)), x)


def strided(x: Value, starts: Sequence[Dim], shape: Sequence[Dim], strides: Sequence[Dim]) -> Value:
    return op(o.Slice(tuple(shape), tuple(starts), tuple(strides)), x)


def narrow(x: Value, axis: int, start: Dim, count: Dim, stride: Dim = 1) -> Value:
    zeros, ones = (0,) * x.rank, (1,) * x.rank
    shape = replaced(x.shape, axis, count)
    return strided(x, replaced(zeros, axis, start), shape, replaced(ones, axis, stride))


def pad(x: Value, filler: Any, low: Sequence[Dim], high: Sequence[Dim]) -> Value:
    """Negative amounts cut elements off."""
    shape = [before + size + after for before, size, after in zip(low, x.shape, high)]
    filler = reshape(filler, ()) if isinstance(filler, Value) else full((), filler, x.dtype)
    return op(o.Pad(tuple(shape), tuple(low)), x, filler)


def pad_axis(x: Value, filler: Any, axis: int, low: Dim, high: Dim) -> Value:
    zeros = (0,) * x.rank
    return pad(x, filler, replaced(zeros, axis, low), replaced(zeros, axis, high))


def dilate(x: Value, filler: Any, factors: Sequence[Dim]) -> Value:
    """Puts `factor - 1` fillers between the elements of each axis."""
    for axis, (size, factor) in enumerate(zip(x.shape, factors)):
        if factor != 1 and size not in (0, 1):
            column = reshape(x, replaced(x.shape, axis, size, 1))
            rows = pad_axis(column, filler, axis + 1, 0, factor - 1)
            line = reshape(rows, replaced(x.shape, axis, size * factor))
            x = narrow(line, axis, 0, dilated(size, factor))
    return x


def reverse(x: Value, axes: Sequence[int]) -> Value:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return op(o.Reverse(axes), x) if axes else x


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return op(o.Concatenate(axis), *parts)


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    """NumPy's take. Every index must be in range."""
    return op(o.Gather(axis), x, indices)


def look_up(table: Array | Sequence[Any], indices: Value, dtype: DType) -> Value:
    return take(constant(np.array(table, dtype)), indices)


def scatter(
    operands: Sequence[Value],
    rows: Value,
    updates: Sequence[Value],
    body: Region,
    *,
    unique: bool,
    skips: bool = False,
) -> Sequence[Value]:
    """Combines `updates[i]` into `operands[rows[i]]`. With `skips`, one past the end is none."""
    return with_regions(o.Scatter(unique, skips), [*operands, rows, *updates], body)


def store(x: Value, rows: Value, update: Value, *, skips: bool = False) -> Value:
    """Overwrites distinct rows."""
    body = combining([x.dtype], lambda _, new: [new])
    return scatter([x], rows, [update], body, unique=True, skips=skips)[0]


def combining(dtypes: Sequence[DType], body: Callable[..., Sequence[Value]]) -> Region:
    """A region that takes two scalars of each type: first all the left ones, then the right."""
    return active.get().region([TensorType((), dtype) for dtype in [*dtypes, *dtypes]], body)


def comparing(dtypes: Sequence[DType], body: Callable[..., Sequence[Value]]) -> Region:
    """A region that takes two scalars of the first type, two of the second, and so on."""
    return active.get().region([TensorType((), dtype) for dtype in dtypes for _ in range(2)], body)


def applying(kind: o.Combiner, dtype: DType) -> Region:
    return combining([dtype], lambda a, b: [elementwise(kind(), a, b)])


def reduce_with(
    body: Region, operands: Sequence[Value], initials: Sequence[Value], axes: Sequence[int]
) -> Sequence[Value]:
    """The reduced axes stay, with size 1."""
    return with_regions(o.Reduce(tuple(sorted(axes))), [*operands, *initials], body)


def reduce(kind: o.Combiner, x: Value, axes: Sequence[int], *, any_nan: bool = False) -> Value:
    return _from_identity(o.Reduce(tuple(sorted(axes)), any_nan), kind, x)


def reduce_window(kind: o.Combiner, x: Value, window: Window) -> Value:
    return _from_identity(o.ReduceWindow(window), kind, x)


def _from_identity(reduction: o.Kind, kind: o.Combiner, x: Value) -> Value:
    initial = full((), kind.identity(x.dtype), x.dtype)
    return with_regions(reduction, [x, initial], applying(kind, x.dtype))[0]


def count_along(x: Value, axes: Sequence[int]) -> Dim:
    return product(x.shape[axis] for axis in axes)


def matmul(a: Value, b: Value) -> Value:
    """NumPy's matmul, of operands with the same rank."""
    return op(o.MatMul(), a, b)


def sort(operands: Sequence[Value], axis: int, comes_first: Region) -> Sequence[Value]:
    """Stable."""
    return with_regions(o.Sort(axis), operands, comes_first)


def top_k(x: Value, k: Dim, *, exact: bool = True, smallest: bool = False) -> Sequence[Value]:
    """Along the last axis. Unless `exact`, ties and NaN come in any order."""
    return active.get().emit(o.TopK(k, exact, smallest), [x])


def loop(
    condition: Callable[..., Value], body: Callable[..., Sequence[Value]], state: Sequence[Value]
) -> Sequence[Value]:
    builder, types = active.get(), [value.type for value in state]
    regions = [
        builder.region(types, lambda *now: [reshape(condition(*now), ())]),
        builder.region(
            types, lambda *now: [broadcast(new, old.shape) for new, old in zip(body(*now), now)]
        ),
    ]
    return builder.emit(o.While(), state, regions)


def repeat(
    count: Dim, body: Callable[..., Sequence[Value]], state: Sequence[Value], unroll: int = 4
) -> Sequence[Value]:
    """Runs `body(step, *state)` for each step below `count`."""
    dtype = index_type(count)
    if isinstance(count, int) and count <= unroll:
        for step in range(count):
            state = [*map(broadcast, body(full((), step, dtype), *state), (x.shape for x in state))]
        return state

    def advance(step: Value, *now: Value) -> list[Value]:
        assume(step, 0, bounds(count).hi - 1)
        return [step + 1, *body(step, *now)]

    return loop(lambda step, *_: step < count, advance, [full((), 0, dtype), *state])[1:]


def known_sizes(x: Value) -> Shape | None:
    """The elements of a small tensor that depends on no data."""
    items = active.get().facts.elements(x)
    return None if items is None else tuple(items.flat)


def as_index(x: Value) -> Value:
    """In a type that TensorRT indexes with; values too large for any axis stay too large."""
    if x.dtype == U64:
        x = minimum(x, 2**62)
    return convert(x, I32 if full_range(x.dtype).within(full_range(I32)) else I64)


def clamped(index: Value, last: Dim) -> Value:
    index = as_index(index) if index_type(last) == I32 else convert(as_index(index), I64)
    return assume(minimum(maximum(index, 0), last), 0, bounds(last).hi)
