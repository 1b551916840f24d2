"""Integer products, and every convolution that the layers do not take as it is."""

from dataclasses import replace

from hlo2trt_conversions.emulations.conversions import truncated
from hlo2trt_conversions.emulations.windows import windows_of
from hlo2trt_conversions.network.tensors import carrier
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BF16, BOOL, F32, I32, is_whole
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.raising.definitions import biased_convolution
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import range_of
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import bounds, ceil_divide, static

rules = Rules()
_EXACT_SUM, _EXACT_FACTOR = 2**24, 2**11
"""What f32 adds without rounding, and what even TF32 multiplies without rounding."""


@rules.on(o.MatMul)
def integer_product(op: Op, a: Value, b: Value) -> Value | None:
    dtype, depth = a.dtype, a.shape[-1]
    if not is_whole(dtype):
        return None
    wide = I32 if dtype == BOOL else carrier(dtype)
    sizes = [max(range_of(x).magnitude, 1) for x in (a, b)]
    run = _EXACT_SUM // (sizes[0] * sizes[1])
    if max(sizes) > _EXACT_FACTOR or run < 64:
        columns = emit.reshape(emit.convert(a, wide), (*a.shape, 1))
        terms = columns * emit.reshape(emit.convert(b, wide), (*b.shape[:-2], 1, *b.shape[-2:]))
        total = emit.reduce(o.Add, terms, [a.rank - 1])
    elif bounds(depth).hi <= run:
        total = truncated(emit.matmul(emit.convert(a, F32), emit.convert(b, F32)), wide)
    else:  # in runs short enough for f32
        runs = ceil_divide(depth, run)
        a, b = (
            emit.pad_axis(emit.convert(x, F32), 0, axis, 0, runs * run - depth)
            for x, axis in ((a, a.rank - 1), (b, b.rank - 2))
        )
        a = emit.move_axis(emit.reshape(a, (*a.shape[:-1], runs, run)), -2, -3)
        b = emit.reshape(b, (*b.shape[:-2], runs, run, b.shape[-1]))
        total = emit.reduce(o.Add, truncated(emit.matmul(a, b), wide), [a.rank - 3])
    return emit.convert(emit.reshape(total, op.result.shape), dtype)


def _again(
    op: Op[o.Convolving], operands: list[Value], window: Window, spread: tuple[int, ...] = ()
) -> Value:
    kind = replace(op.kind, window=window, input_dilations=spread or (1,) * len(window.sizes))
    return emit.reshape(emit.op(kind, *operands), op.result.shape)


@rules.on(o.Convolving)
def convolution(op: Op[o.Convolving], x: Value, kernel: Value, *affine: Value) -> Value | None:
    window, spread = op.kind.window, op.kind.input_dilations
    amounts = static(window.low + window.high)
    if max(spread, default=1) > 1 and not _is_deconvolution(x, kernel, window):
        return _again(op, [emit.dilate(x, 0, (1, 1, *spread)), kernel, *affine], window)
    if is_whole(x.dtype) or x.rank > 5 or static(kernel.shape) is None:
        return biased_convolution(op, x, kernel, *affine) if affine else _as_product(op, x, kernel)
    if amounts is None or min(amounts, default=0) < 0:
        padded = emit.pad(x, 0, (0, 0, *window.low), (0, 0, *window.high))
        return _again(op, [padded, kernel, *affine], window.unpadded())
    if (missing := 4 - x.rank) > 0:
        ones, zeros = (1,) * missing, (0,) * missing
        planes = [
            emit.reshape(y, (*y.shape[:2], *ones, *y.shape[2:])) for y in (x, kernel, *affine)
        ]
        window = Window(*map(tuple.__add__, (ones, ones, ones, zeros, zeros), window))
        return _again(op, planes, window, ones + spread)
    return None


def _is_deconvolution(x: Value, kernel: Value, window: Window) -> bool:
    amounts, sizes = static(window.low + window.high), static(window.sizes * 2)
    if not amounts or not sizes or kernel.array is None or x.rank > 5:
        return False
    plain = (
        {*window.strides, *window.dilations} == {1} and not is_whole(x.dtype) and x.dtype != BF16
    )
    return plain and all(0 <= amount < size for amount, size in zip(amounts, sizes))


def _as_product(op: Op[o.Convolving], x: Value, kernel: Value) -> Value:
    groups, (batch, channels) = op.kind.groups, x.shape[:2]
    idle = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0))
    window = Window(*map(tuple.__add__, idle, op.kind.window))
    patches = windows_of(x, 0, window, range(2, x.rank))
    positions, offsets = patches.shape[1:]
    depth = channels // groups * offsets
    patches = emit.reshape(emit.move_axis(patches, 1, 2), (batch, groups, depth, positions))
    rows = emit.reshape(kernel, (1, groups, kernel.shape[0] // groups, depth))
    return emit.reshape(emit.matmul(rows, patches), op.result.shape)
