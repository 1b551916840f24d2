"""Ops on more axes than TensorRT has, as ops on fewer. The reshapes between them cost nothing."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import LARGEST_RANK
from hlo2trt_plan.simplify import emit, regions
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Shape, product

rules = Rules()
_Groups = list[list[int]]


@rules.on(o.Transpose)
def in_steps(op: Op[o.Transpose], x: Value) -> Value:
    """Each step puts as many further axes in their places as eight merged ones allow."""
    target = [axis for axis in op.kind.permutation if x.shape[axis] != 1]
    now, shape = sorted(target), x.shape
    while now != target:
        for count in range(len(target), 0, -1):
            order = target[:count] + [axis for axis in now if axis not in target[:count]]
            runs = _runs([now.index(axis) for axis in order])
            if len(runs) <= LARGEST_RANK:
                break
        sizes = [product(shape[now[at]] for at in run) for run in sorted(runs)]
        x, now = emit.transpose(emit.reshape(x, sizes), [*map(sorted(runs).index, runs)]), order
    return emit.reshape(x, op.result.shape)


def _runs(numbers: Sequence[int]) -> _Groups:
    offsets = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [[number for _, number in run] for _, run in offsets]


@rules.on(o.Gather)
def gather(op: Op[o.Gather], x: Value, indices: Value) -> Value:
    axis = op.kind.axis
    table = emit.reshape(x, (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))
    return emit.reshape(
        emit.take(table, emit.reshape(indices, [indices.type.size]), 1), op.result.shape
    )


@rules.on(o.Scatter)
def scatter(op: Op, *operands: Value) -> list[Value]:
    tables = [emit.reshape(x, (x.shape[0], product(x.shape[1:]))[: x.rank]) for x in operands]
    results = emit.with_regions(op.kind, tables, regions.adopted(op.regions[0]))
    return [emit.reshape(new, old.shape) for new, old in zip(results, op.results)]


@rules.on(o.Elementwise, o.Broadcast, o.Reverse, o.Slice, o.Pad, o.Concatenate, o.Rng)
@rules.on(o.OverAxes, o.AlongAxis, o.Windowed, o.MatMul, o.TopK)
def on_merged_axes(op: Op, *operands: Value) -> Sequence[Value] | None:
    """Axes that the op treats alike become one: neighbours, or if that is not enough, all."""
    roles = {axis: role for axis in range(op.result.rank) if (role := _role(op, axis))}
    groups = [[*run] for _, run in groupby(roles, roles.get)]
    if len(groups) > LARGEST_RANK:
        groups = [[a for a in roles if roles[a] == role] for role in dict.fromkeys(roles.values())]
    if len(groups) > LARGEST_RANK:
        return _in_two_parts(op, *operands) if op.is_a(o.Slice, o.Pad) else None
    order = [axis for group in groups for axis in group]
    order += [axis for axis in range(op.result.rank) if axis not in roles]
    merged = [
        emit.reshape(emit.transpose(x, order), _merged(x.shape, groups)) if x.rank else x
        for x in operands
    ]
    results = emit.with_regions(_for(groups, op.kind), merged, *map(regions.adopted, op.regions))
    return [
        emit.transpose(emit.reshape(new, [old.shape[axis] for axis in order]), emit.inverse(order))
        for new, old in zip(results, op.results)
    ]


def _role(op: Op, axis: int) -> Hashable:
    """Equal for axes that can merge. None for one of size 1 that the op leaves alone."""
    kind, sizes = op.kind, [x.shape[axis] for x in op.operands + op.results if x.rank]
    if len({*sizes} - {1}) > 1 or axis in _own_axes(op):
        return "own", axis
    is_chosen = isinstance(kind, o.OverAxes | o.Reverse) and axis in kind.axes
    are_ones = tuple(size == 1 for size in sizes)
    return (is_chosen, are_ones) if is_chosen or not all(are_ones) else None


def _own_axes(op: Op) -> Sequence[int]:
    kind, rank = op.kind, op.result.rank
    match kind:
        case o.Slice() | o.Pad():
            starts = kind.starts if isinstance(kind, o.Slice) else kind.low
            return [
                a for a in range(rank) if (starts[a], kind.shape[a]) != (0, op.operands[0].shape[a])
            ]
        case o.AlongAxis() | o.Concatenate():
            return [kind.axis]
        case o.Windowed():
            return kind.window.active_axes
    return range(rank - (2 if op.is_a(o.MatMul) else op.is_a(o.TopK)), rank)


def _merged(shape: Shape, groups: _Groups) -> Shape:
    return tuple(product(shape[axis] for axis in group) for group in groups)


def _for(groups: _Groups, kind: o.Kind) -> o.Kind:
    firsts = [group[0] for group in groups]

    def picked(numbers: Shape) -> Shape:
        return tuple(numbers[axis] for axis in firsts)

    if isinstance(kind, o.Shaped):
        kind = replace(kind, shape=_merged(kind.shape, groups))
    match kind:
        case o.Slice():
            return replace(kind, starts=picked(kind.starts), strides=picked(kind.strides))
        case o.Pad():
            return replace(kind, low=picked(kind.low))
        case o.Windowed():
            return replace(kind, window=kind.window.along(firsts))
        case o.AlongAxis() | o.Concatenate():
            return replace(kind, axis=firsts.index(kind.axis))
        case o.OverAxes() | o.Reverse():
            return replace(kind, axes=tuple(at for at, a in enumerate(firsts) if a in kind.axes))
    return kind


def _in_two_parts(op: Op, x: Value, *filler: Value) -> list[Value]:
    """A slice or a pad, along the first half of its axes and then along the others."""
    own, kind = _own_axes(op), op.kind
    assert isinstance(kind, o.Slice | o.Pad)
    for part in (own[: len(own) // 2], own[len(own) // 2 :]):
        shape = _only(part, kind.shape, x.shape)
        zeros, ones = (0,) * x.rank, (1,) * x.rank
        if isinstance(kind, o.Pad):
            half: o.Kind = o.Pad(shape, _only(part, kind.low, zeros))
        else:
            half = o.Slice(shape, _only(part, kind.starts, zeros), _only(part, kind.strides, ones))
        found = on_merged_axes(Op(half, [x, *filler]), x, *filler)
        assert found
        (x,) = found
    return [x]


def _only(axes: Sequence[int], numbers: Shape, others: Shape) -> Shape:
    return tuple((numbers if axis in axes else others)[axis] for axis in range(len(numbers)))
