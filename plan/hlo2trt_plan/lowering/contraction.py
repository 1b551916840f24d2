"""Products, convolutions, solvers and transforms."""

import re
from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value, Verbatim
from hlo2trt_plan.graph.types import (
    F32,
    HALVES,
    UNKNOWN,
    Array,
    DType,
    holds_exactly,
    is_float,
    is_whole,
)
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, Shape, product


def _asks_for_f32(op: Written) -> bool:
    precisions, algorithm = op.attrs.get("precision_config", ()), op.attrs.get("algorithm")
    if algorithm and "lhs_precision_type = f32" in algorithm.text:
        return True
    return any(precision.keyword == "HIGHEST" for precision in precisions)


def _in_common_type(at: Lowering, op: Written, *operands: Value) -> list[Value]:
    """The result's type, unless that would round the operands."""
    at.highest_precision |= _asks_for_f32(op)
    dtypes: list[DType] = [op.result.dtype, *(x.dtype for x in operands)]
    if all(map(is_whole, dtypes)) or op.result.dtype.kind == "c":
        return [emit.convert(x, op.result.dtype) for x in operands]
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    common = next((a for a in floats if all(a == b or holds_exactly(a, b) for b in floats)), F32)
    return [emit.convert(x, common) for x in operands]


@lowers("dot_general")
def dot_general(at: Lowering, op: Written, lhs: Value, rhs: Value) -> Value:
    return contract(at, op, lhs, rhs, *contraction_axes(op.attrs["dot_dimension_numbers"]))


def contraction_axes(numbers: Verbatim) -> list[tuple[int, ...]]:
    return [
        numbers.numbers(f"{side}_{kind}_dimensions")
        for kind in ("batching", "contracting")
        for side in ("lhs", "rhs")
    ]


@lowers("dot")
def dot(at: Lowering, op: Written, lhs: Value, rhs: Value) -> Value:
    return contract(at, op, lhs, rhs, (), (), (lhs.rank - 1,), (0,))


@lowers("einsum")
def einsum(at: Lowering, op: Written, lhs: Value, rhs: Value) -> Value:
    subscripts = r"(\w*(?:\.\.\.)?\w*)"
    text = op.attrs["einsum_config"].replace(" ", "")
    if not (match := re.fullmatch(f"{subscripts},{subscripts}->{subscripts}", text)):
        raise at.refuse("it is not a plain product of two tensors; use dot_general")
    left, right, out = (
        _labels(at, spelt, x.rank) for spelt, x in zip(match.groups(), (lhs, rhs, op.result))
    )
    if not {*out} <= {*left, *right}:
        raise at.invalid("has a label in its result that no operand has")
    lhs, rhs = _stretched(lhs, left, rhs, right), _stretched(rhs, right, lhs, left)
    batch, summed = (
        [x for x in left if x in right and (x in out) == kept] for kept in (True, False)
    )
    labels = [*batch, *(x for x in left + right if x not in batch + summed)]
    axes = [[side.index(x) for x in group] for group in (batch, summed) for side in (left, right)]
    found = contract(at, op, lhs, rhs, *axes)
    found = emit.transpose(
        found, [labels.index(x) for x in out + [x for x in labels if x not in out]]
    )
    if found.rank > len(out):
        found = emit.reduce(o.Add, found, range(len(out), found.rank))
    return emit.reshape(found, found.shape[: len(out)])


def _labels(at: Lowering, subscripts: str, rank: int) -> list[str | int]:
    """An ellipsis stands for numbers that count back from its last axis."""
    before, dots, after = subscripts.partition("...")
    labels = [*before, *range(len(before + after) - rank if dots else 0, 0), *after]
    if not len({*labels}) == len(labels) == rank:
        raise at.refuse("it is not a plain product of two tensors; use dot_general")
    return labels


def _stretched(x: Value, own: Sequence[object], other: Value, theirs: Sequence[object]) -> Value:
    """An axis of size 1 broadcasts against the other operand's."""
    sizes = dict(zip(theirs, other.shape))
    return emit.broadcast(x, [sizes.get(k, 1) if n == 1 else n for k, n in zip(own, x.shape)])


def contract(at: Lowering, op: Written, lhs: Value, rhs: Value, *axes: Sequence[int]) -> Value:
    lhs_batch, rhs_batch, lhs_summed, rhs_summed = axes
    paired = dict(zip([*rhs_batch, *rhs_summed], [*lhs_batch, *lhs_summed]))
    rhs = at.conform(
        rhs, [lhs.shape[paired[a]] if a in paired else UNKNOWN for a in range(rhs.rank)]
    )
    widens = lhs.dtype == rhs.dtype in HALVES and op.result.dtype == F32 and not _asks_for_f32(op)
    lhs, rhs = _in_common_type(at, op, lhs, rhs)
    lhs_free = [axis for axis in range(lhs.rank) if axis not in paired.values()]
    rhs_free = [axis for axis in range(rhs.rank) if axis not in paired]
    batch, rows = ([lhs.shape[axis] for axis in group] for group in (lhs_batch, lhs_free))
    columns, depth = [rhs.shape[axis] for axis in rhs_free], emit.count_along(lhs, lhs_summed)
    if depth == 0:
        return emit.full(batch + rows + columns, 0, op.result.dtype)

    # Against one matrix the rows keep their axes, which spares two reshapes.
    row_axes: list[Dim] = rows if rows and not batch else [product(rows)]
    a = emit.transpose(lhs, [*lhs_batch, *lhs_free, *lhs_summed])
    a = emit.reshape(a, [*batch, *row_axes, depth])
    b = emit.transpose(rhs, [*rhs_batch, *rhs_summed, *rhs_free])
    b = emit.with_rank(emit.reshape(b, [*batch, depth, product(columns)]), a.rank)
    result = a * b if depth == 1 else emit.op(o.MatMul(widens), a, b)
    return emit.convert(emit.reshape(result, batch + rows + columns), op.result.dtype)


@lowers("convolution", "dynamic_conv")
def convolution(
    at: Lowering, op: Written, x: Value, kernel: Value, padding: Value | None = None
) -> Value:
    attrs, spatial = op.attrs, x.rank - 2
    layouts = [
        part.split(", ") for part in re.findall(r"\[(.*?)\]", attrs["dimension_numbers"].text)
    ]
    x_order, kernel_order, result_order = (
        [layout.index(label) for label in (*first, *map(str, range(spatial)))]
        for layout, first in zip(layouts, ("bf", "oi", "bf"))
    )
    x, kernel = _in_common_type(at, op, x, kernel)
    x, kernel = emit.transpose(x, x_order), emit.transpose(kernel, kernel_order)
    flipped = [2 + axis for axis, flip in enumerate(attrs.get("window_reversal", ())) if flip]
    kernel = emit.reverse(kernel, flipped)

    groups = attrs["feature_group_count"]
    if (batch_groups := attrs["batch_group_count"]) > 1:
        groups, batch = batch_groups, x.shape[0] // batch_groups
        at.require_equal(batch * groups, x.shape[0])
        split = emit.move_axis(emit.reshape(x, (groups, batch, *x.shape[1:])), 0, 1)
        x = emit.reshape(split, (batch, groups * x.shape[1], *x.shape[2:]))
    x = at.conform(x, replaced(x.shape, 1, kernel.shape[1] * groups))

    amounts = at.sizes(padding) if padding else pairs(attrs.get("padding"), spatial)
    strides, dilations, spread = (
        attrs.get(name) or (1,) * spatial
        for name in ("window_strides", "rhs_dilation", "lhs_dilation")
    )
    window = Window(kernel.shape[2:], strides, dilations, amounts[::2], amounts[1::2])
    kind = o.Convolution(window, groups, spread)
    if 0 in x.shape + kernel.shape:
        result = emit.full(kind.result_type(x, kernel).shape, 0, x.dtype)
    else:
        result = emit.op(kind, x, kernel)
    return emit.convert(emit.transpose(result, emit.inverse(result_order)), op.result.dtype)


def pairs(padding: Array | None, count: int) -> Shape:
    """Low, high, low, high, ..."""
    return (0, 0) * count if padding is None else tuple(padding.ravel().tolist())


@lowers("cholesky")
def cholesky(at: Lowering, op: Written, x: Value) -> Value:
    x = at.conform(x, (*x.shape[:-1], x.shape[-2]))
    return emit.op(o.Cholesky(op.attrs.get("lower", False)), x)


@lowers("triangular_solve")
def triangular_solve(at: Lowering, op: Written, a: Value, b: Value) -> Value:
    attrs = {name: op.attrs[name] for name in ("left_side", "lower", "unit_diagonal")}
    size = b.shape[-2 if attrs["left_side"] else -1]
    a = at.conform(a, (*b.shape[:-2], size, size))
    return emit.op(o.TriangularSolve(**attrs, transpose=op.attrs["transpose_a"].keyword), a, b)


@lowers("fft")
def fft(at: Lowering, op: Written, x: Value) -> Value:
    return emit.op(o.Fft(op.attrs["fft_type"].keyword, op.attrs["fft_length"], op.result.dtype), x)
