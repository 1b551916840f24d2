"""Each op on padded operands. `op` has the true shapes; a result may have any padding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo2trt.errors import UnsupportedError
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import BOOL, I64, is_float
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.lowering.padding.extents import Extents, places, resized, taken
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.sizes.expressions import Dim, Shape, minimum, product


def on_padded(op: Op, at: Extents, operands: list[Value], bodies: list[Region]) -> Sequence[Value]:
    """Raises UnsupportedError with a clause."""
    kind, shapes = op.kind, [x.shape for x in op.operands]
    x, shape = operands[0] if operands else op.result, at.padded(op.result.shape)
    match kind:
        case o.Iota():
            kind = replace(kind, count=shape[0])
        case o.Rng():
            kind = replace(kind, shape=shape)
        case o.Reshape():
            return [_reshaped(at, x, shapes[0], kind.shape)]
        case o.Broadcast():
            return [_broadcast(at, x, shapes[0], kind.shape)]
        case o.Cut():
            return [x]
        case o.Slice():
            return [_sliced(at, x, kind)]
        case o.Pad():
            return [at.shifted(x, shapes[0], operands[1], kind.low, kind.shape)]
        case o.Reverse():
            for axis in kind.axes:
                x = taken(x, at.value(shapes[0][axis] - 1) - emit.iota(shape[axis], I64), axis)
            return [x]
        case o.Concatenate():
            return [_joined(at, operands, shapes, kind.axis, op.result.shape)]
        case o.Gather():
            return [taken(x, operands[1], kind.axis)]
        case o.Scatter():
            operands[len(op.results)] = _rows(at, operands[len(op.results)], x, shapes)
            kind = replace(kind, skips=True)
        case o.Reduce():
            for index, initial in enumerate(operands[len(op.results) :]):
                operands[index] = at.masked(operands[index], shapes[0], kind.axes, initial)
        case o.CumulativeSum():
            operands = [at.masked(x, shapes[0], [kind.axis], 0)]
        case o.MatMul():
            summed = x.rank - 1, x.rank - 2
            operands = [at.masked(y, s, [axis], 0) for y, s, axis in zip(operands, shapes, summed)]
        case o.ReduceWindow():
            for index, initial in enumerate(operands[len(op.results) :]):
                operands[index], window = _windowed(
                    at, operands[index], shapes[0], initial, kind.window
                )
            kind = replace(kind, window=window)
        case o.Convolution() if not at.vary(*shapes[1]):
            operands[0], kind = _convolved(at, x, shapes[0], kind)
        case o.Sort() if at.vary(shapes[0][kind.axis]):
            return _sorted(at.value(shapes[0][kind.axis]), operands, kind.axis, bodies[0])
        case o.TopK():
            last = o.Minimum if kind.smallest else o.Maximum
            filler = np.nan if kind.smallest and is_float(x.dtype) else last.identity(x.dtype)
            operands = [at.masked(x, shapes[0], [x.rank - 1], filler)]
            kind = replace(kind, k=minimum(shape[-1], x.shape[-1]))
        case o.Cholesky() | o.TriangularSolve() if not at.vary(*shapes[0][-2:]):
            pass
        case _ if not op.is_a(o.Elementwise, o.Transpose, o.Sort, o.Fft):
            raise UnsupportedError("it cannot ignore padding")
    return emit.with_regions(kind, operands, *bodies)


def _reshaped(at: Extents, x: Value, old: Shape, new: Shape) -> Value:
    (old_sizes, old_runs), (new_sizes, new_runs) = (
        _between_varying(at, old),
        _between_varying(at, new),
    )
    shape = at.padded(new)
    if (old_sizes, old_runs) == (new_sizes, new_runs):
        return emit.reshape(x, shape)
    if len(old_sizes) == len(new_sizes) == 1 and old_runs[0] == new_runs[0]:  # each row is a prefix
        rows = emit.reshape(x, (old_runs[0], at.most(old_sizes[0]) * old_runs[1]))
        return emit.reshape(
            resized(rows, (new_runs[0], at.most(new_sizes[0]) * new_runs[1])), shape
        )
    place = source = emit.full((1,) * len(new), 0, I64)
    for axis, size in enumerate(new):
        place = place * at.value(size) + emit.iota(shape[axis], I64, axis, len(new))
    for axis in reversed(range(len(old))):
        length = emit.maximum(at.value(old[axis]), 1)
        source += (place - place / length * length) * product(x.shape[axis + 1 :])
        place /= length
    return taken(emit.reshape(x, [x.type.size]), emit.broadcast(source, shape), 0)


def _between_varying(at: Extents, shape: Shape) -> tuple[list[Dim], list[Dim]]:
    """The sizes that vary, and the products of those around them."""
    sizes, runs = list[Dim](), list[Dim]([1])
    for size in shape:
        if at.vary(size):
            sizes.append(size)
            runs.append(1)
        else:
            runs[-1] *= size
    return sizes, runs


def _broadcast(at: Extents, x: Value, old: Shape, new: Shape) -> Value:
    for axis, (size, full) in enumerate(zip(old, new)):
        if size not in (1, full) and at.vary(size, full):  # it may turn out to be 1
            x = taken(x, emit.minimum(emit.iota(at.most(full), I64), at.value(size - 1)), axis)
    return emit.broadcast(x, at.padded(new))


def _sliced(at: Extents, x: Value, kind: o.Slice) -> Value:
    for axis, (start, size, stride) in enumerate(zip(kind.starts, kind.shape, kind.strides)):
        count = at.most(size)
        if at.vary(start, stride):
            x = taken(x, emit.iota(count, I64) * at.value(stride) + at.value(start), axis)
        else:
            room = start + count * stride if at.vary(size) else x.shape[axis]
            x = emit.narrow(resized(x, replaced(x.shape, axis, room)), axis, start, count, stride)
    return x


def _joined(at: Extents, parts: list[Value], shapes: list[Shape], axis: int, shape: Shape) -> Value:
    if not at.vary(*(each[axis] for each in shapes[:-1])):
        return emit.concatenate(parts, axis)
    whole, start = resized(parts[0], at.padded(shape)), shapes[0][axis]
    for part, size in zip(parts[1:], shapes[1:]):
        moved = taken(part, emit.iota(whole.shape[axis], I64) - at.value(start), axis)
        whole, start = (
            emit.select(places(whole, axis) < at.value(start), whole, moved),
            start + size[axis],
        )
    return whole


def _rows(at: Extents, rows: Value, target: Value, shapes: list[Shape]) -> Value:
    """A scatter's, with one past the padded end for each that it must skip."""
    height = target.shape[0]
    rows = emit.select(emit.convert(rows, I64) < at.value(shapes[0][0]), rows, height)
    return at.masked(rows, shapes[len(shapes) // 2], [0], height)


def _windowed(
    at: Extents, x: Value, shape: Shape, filler: Any, window: Window
) -> tuple[Value, Window]:
    """The padding that the window would add itself is put around the true elements."""
    x, columns = at.masked(x, shape, window.active_axes, filler), []
    for axis, (size, stride, dilation, low, high) in enumerate(zip(*window)):
        length, most = shape[axis], x.shape[axis]
        if (size, stride, dilation, {low, high}) == (length, 1, 1, {0, length - 1}):  # cumulative
            size, low, high = most, (most - 1) * (low != 0), (most - 1) * (high != 0)
        elif at.vary(size, stride, dilation):
            raise UnsupportedError("its window depends on data")
        elif at.vary(low, high):
            old = replaced(x.shape, axis, length)
            new = replaced(x.shape, axis, low + length + high)
            x, low, high = at.shifted(x, old, filler, replaced((0,) * x.rank, axis, low), new), 0, 0
        columns.append((size, stride, dilation, low, high))
    return x, Window(*zip(*columns))


def _convolved(
    at: Extents, x: Value, shape: Shape, kind: o.Convolution
) -> tuple[Value, o.Convolution]:
    if max(kind.input_dilations, default=1) > 1 and at.vary(*kind.window.low, *kind.window.high):
        raise UnsupportedError("it dilates its input and has a padding that depends on data")
    idle = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0))
    x = at.masked(x, shape, range(2, x.rank), 0)
    x, window = _windowed(at, x, shape, 0, Window(*map(tuple.__add__, idle, kind.window)))
    return x, replace(kind, window=window.along(range(2, x.rank)))


def _sorted(
    length: Value, operands: list[Value], axis: int, comes_first: Region
) -> Sequence[Value]:
    """The padding stays last."""

    def with_padding(a_is_past: Value, b_is_past: Value, *others: Value) -> list[Value]:
        return [~a_is_past & (b_is_past | regions.apply(comes_first, others)[0])]

    is_past = emit.broadcast(places(operands[0], axis) >= length, operands[0].shape)
    order = emit.comparing([BOOL, *(x.dtype for x in operands)], with_padding)
    return emit.sort([is_past, *operands], axis, order)[1:]
