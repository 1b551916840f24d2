"""Rewrites that merge moves, and push broadcasts and reshapes toward the results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.bodies import replaces
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import LARGEST_RANK
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, product, static

rules = Rules()


def unbroadcast(x: Value) -> Value:
    """What `x` repeats, if it is a broadcast along axes that are surely of size 1."""
    if spread := x.made_by(o.Broadcast):
        source = spread.operands[0]
        if all(size in (1, full) for size, full in zip(source.shape, x.shape)):
            return source
    return x


def _unreshaped(x: Value) -> Value:
    """Unless that has more axes than an engine's tensors, where no op should move to."""
    moved = x.made_by(o.Reshape)
    return moved.operands[0] if moved and moved.operands[0].rank <= LARGEST_RANK else x


def regrouped(part: Shape, whole: Shape, target: Shape) -> Shape | None:
    """The shape that `part` takes when `whole`, which it broadcasts to, is reshaped to `target`."""
    runs: list[tuple[bool, Dim]] = []  # of axes that `part` has in full, or lacks
    for size, full in zip(part, whole):
        if full != 1:
            joins = runs and runs[-1][0] == (size != 1)
            runs.append((size != 1, runs.pop()[1] * full if joins else full))
    if len(runs) <= 1:
        return target if runs and runs[0][0] else (1,) * len(target)
    shape: list[Dim] = []
    for size in target:
        if size == 1:
            shape.append(1)
            continue
        if not runs or runs[0][1] % size != 0:
            return None
        kept, left = runs[0][0], runs[0][1] // size
        shape.append(size if kept else 1)
        runs[:1] = [] if left == 1 else [(kept, left)]
    return None if runs else tuple(shape)


@rules.on(o.Elementwise)
def broadcast_implicitly(op: Op, *operands: Value) -> Value | None:
    sources = tuple(map(unbroadcast, operands))
    return emit.op(op.kind, *sources) if sources != operands else None


@rules.on(o.Elementwise)
def reshape_afterwards(op: Op, *operands: Value) -> Value | None:
    shape = op.result.shape
    lead = next((x.op for x in operands if x.shape == shape and _unreshaped(x) is not x), None)
    if not lead:
        return None
    before, moved = lead.operands[0].shape, []
    for x in operands:
        source = _unreshaped(x)
        wanted = regrouped(x.shape, shape, before)
        if wanted is None or not (
            source.shape == wanted or x.array is not None or x.type.size == 1
        ):
            return None
        moved.append(emit.reshape(x, wanted))
        if moved[-1].made_by(o.Reshape):
            return None
    return emit.reshape(emit.op(op.kind, *moved), shape)


@rules.on(o.Reshape)
def merge_reshapes(op: Op, x: Value) -> Value | None:
    shape = op.result.shape
    if x.shape == shape:
        return x
    if first := x.made_by(o.Reshape):
        return emit.reshape(first.operands[0], shape)
    cast = x.made_by(o.Convert)
    if listed := (cast.operands[0] if cast else x).made_by(o.Sizes):
        sizes = emit.sizes(listed.kind.values, listed.kind.dtype, shape) if static(shape) else None
        return sizes and emit.convert(sizes, x.dtype)
    source = unbroadcast(x) if len(shape) <= LARGEST_RANK else x
    if source is not x and (small := regrouped(source.shape, x.shape, shape)) is not None:
        return emit.broadcast(emit.reshape(source, small), shape)
    return None


@rules.on(o.Broadcast)
def merge_broadcasts(op: Op, x: Value) -> Value | None:
    source = unbroadcast(x)
    return None if source is x else emit.broadcast(source, op.result.shape)


@rules.on(o.Transpose)
def merge_transposes(op: Op[o.Transpose], x: Value) -> Value | None:
    order = op.kind.permutation
    if first := x.made_by(o.Transpose):
        return emit.transpose(first.operands[0], [first.kind.permutation[a] for a in order])
    if (source := unbroadcast(x)) is not x:
        return emit.transpose(source, order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    return emit.reshape(x, op.result.shape) if moved == sorted(moved) else None


@rules.on(o.Reverse)
def reverse_of_broadcast(op: Op[o.Reverse], x: Value) -> Value | None:
    if (first := x.made_by(o.Reverse)) is not None:
        return emit.reverse(first.operands[0], list({*first.kind.axes} ^ {*op.kind.axes}))
    source = unbroadcast(x)
    return None if source is x else emit.reverse(source, op.kind.axes)


@rules.on(o.Slice)
def merge_slices(op: Op[o.Slice], x: Value) -> Value | None:
    starts, strides, shape = op.kind.starts, op.kind.strides, op.result.shape
    if shape == x.shape:
        return x
    if first := x.made_by(o.Slice):
        steps = first.kind.strides
        places = [at + by * step for at, by, step in zip(first.kind.starts, starts, steps)]
        return emit.strided(first.operands[0], places, shape, [*map(product, zip(steps, strides))])
    if (source := unbroadcast(x)) is not x:
        spans = [
            (0, 1, 1) if size == 1 else span
            for size, span in zip(source.shape, zip(starts, shape, strides))
        ]
        return emit.strided(source, *zip(*spans))
    return None


@rules.on(o.Slice)
def slice_of_one_part(op: Op[o.Slice], x: Value) -> Value | None:
    if not (joined := x.made_by(o.Concatenate)):
        return None
    axis, starts, strides = joined.kind.axis, op.kind.starts, op.kind.strides
    start = starts[axis]
    for part in joined.operands:
        if start == 0 and strides[axis] == 1 and part.shape[axis] == op.result.shape[axis]:
            return emit.strided(part, replaced(starts, axis, 0), op.result.shape, strides)
        start -= part.shape[axis]
    return None


@rules.on(o.Pad)
def needless_padding(op: Op[o.Pad], x: Value, filler: Value) -> Value | None:
    low, shape = op.kind.low, op.result.shape
    if 0 in x.shape:
        return emit.broadcast(filler, shape)
    amounts = static([*low, *(out - size - at for out, size, at in zip(shape, x.shape, low))])
    if amounts is not None and all(amount <= 0 for amount in amounts):
        return emit.strided(x, [-at for at in low], shape, [1] * x.rank)
    return None


@rules.on(o.Concatenate)
def needless_parts(op: Op[o.Concatenate], *parts: Value) -> Value | None:
    axis = op.kind.axis
    kept = [part for part in parts if part.shape[axis] != 0]
    if len(kept) == 1:
        return kept[0]
    return emit.concatenate(kept, axis) if len(kept) < len(parts) else None


@rules.on(o.Gather)
def needless_gather(op: Op[o.Gather], x: Value, indices: Value) -> Value | None:
    axis, shape = op.kind.axis, op.result.shape
    source, few = unbroadcast(x), unbroadcast(indices)
    if source.shape[axis] == 1:
        return emit.reshape(source, replaced(source.shape, axis, *[1] * indices.rank))
    if few is not indices and bounds(x.shape[axis]).lo > 0:  # else there may be nothing to take
        return emit.take(x, few, axis)
    if flat := indices.made_by(o.Reshape):
        if flat.operands[0].rank <= indices.rank:
            return emit.reshape(emit.take(x, flat.operands[0], axis), shape)
    if indices.made_by(o.Iota):
        return emit.narrow(x, axis, 0, indices.shape[0])
    if (array := indices.array) is not None and array.size <= emit.SMALL:
        first, *rest = numbers = array.ravel().tolist()
        step = rest[0] - first if rest else 1
        if step > 0 and numbers == list(range(first, first + step * array.size, step)):
            return emit.reshape(emit.narrow(x, axis, first, array.size, step), shape)
    return None


@rules.on(o.Scatter)
def needless_scatter(op: Op[o.Scatter], *operands: Value) -> Sequence[Value] | None:
    count = len(op.results)
    targets, rows, updates = operands[:count], operands[count], operands[count + 1 :]
    if rows.shape == (0,) or rows.scalar == targets[0].shape[0]:
        return targets
    if not op.kind.unique and (
        rows.shape == (1,)
        or (rows.array is not None and len({*rows.array.flat}) == rows.array.size)
    ):
        return emit.scatter(targets, rows, updates, op.regions[0], unique=True, skips=op.kind.skips)
    if rows.made_by(o.Iota) and rows.shape[0] == targets[0].shape[0] and replaces(op.regions[0]):
        return updates
    return None


@rules.on(o.Reduce)
def trivial_reduction(op: Op[o.Reduce], *operands: Value) -> Sequence[Value] | None:
    count, body = len(op.results), op.regions[0]
    inputs, initials, axes = operands[:count], operands[count:], op.kind.axes
    length = emit.count_along(inputs[0], axes)
    if length == 0:
        return initials
    if length == 1 and regions.is_elementwise(body):
        return regions.apply(body, [*initials, *inputs])
    kind, dtype = combiner(body), inputs[0].dtype
    if not kind or dtype.kind == "c" or initials[0].scalar == kind.identity(dtype):
        return None
    if emit.full((), kind.identity(dtype), dtype).scalar != kind.identity(dtype):
        return None  # some small floats have no infinity, or no zero
    return [emit.elementwise(kind(), emit.reduce(kind, inputs[0], axes), initials[0])]


@rules.on(o.Reduce)
def unit_axes_afterwards(op: Op[o.Reduce], x: Value, *others: Value) -> Value | None:
    """Keeps a reduction in the layout that the elementwise ops around it have moved to."""
    if len(op.results) > 1 or (source := _unreshaped(x)) is x:
        return None
    before, after = ([a for a, size in enumerate(y.shape) if size != 1] for y in (source, x))
    if [source.shape[a] for a in before] != [x.shape[a] for a in after]:
        return None
    axes = [old for old, new in zip(before, after) if new in op.kind.axes]
    kind = replace(op.kind, axes=tuple(axes))
    return emit.reshape(emit.with_regions(kind, [source, *others], *op.regions)[0], op.result.shape)


@rules.on(o.MatMul)
def leave_batches_unmerged(op: Op[o.MatMul], a: Value, b: Value) -> Value | None:
    """PyTorch flattens batch axes around each product, and spells out their broadcasts."""
    if op.kind.in_attention:  # the builder fuses products of rank 4 alone
        return None
    sides = [_batches(x) for x in (a, b)]
    matmul = partial(emit.op, op.kind)
    if [x.rank for x in sides] != [a.rank] * 2:
        lead = max(sides, key=lambda x: x.rank)
        batch, moved = lead.shape[:-2], []
        for x in (a, b):
            wanted = regrouped(x.shape[:-2], op.result.shape[:-2], batch)
            if wanted is None or product(batch) != product(op.result.shape[:-2]):
                return None
            moved.append(emit.reshape(x, wanted + x.shape[-2:]))
        return emit.reshape(matmul(*moved), op.result.shape)
    if a.rank == 2 and b.array is not None:
        before = _unreshaped(a).shape
        for count in range(len(before) - 1, 1, -1):
            if product(before[:count]) == a.shape[0]:
                a = emit.reshape(a, (*before[:count], a.shape[1]))
                return emit.reshape(matmul(a, emit.with_rank(b, a.rank)), op.result.shape)
    lean = [emit.broadcast(y := unbroadcast(x), y.shape[:-2] + x.shape[-2:]) for x in (a, b)]
    return matmul(*lean) if lean != [a, b] else None


def _batches(x: Value) -> Value:
    """The tensor that `x` is with its batch axes merged, or else `x`."""
    source = _unreshaped(x)
    return source if source.rank > x.rank > 2 and source.shape[-2:] == x.shape[-2:] else x
