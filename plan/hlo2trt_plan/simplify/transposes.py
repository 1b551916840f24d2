"""Pushes transposes toward the results, where they cancel: channels-last models lose nearly all."""

from collections.abc import Sequence
from dataclasses import replace

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import LARGEST_RANK
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import (
    Layout,
    before_moves,
    followed,
    layout_of,
    leaves,
    shape_of,
)
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Shape

sinking, merging = Rules(), Rules()


def _untransposed(
    operands: Sequence[Value], shape: Shape | None
) -> tuple[list[Value], tuple[int, ...]] | None:
    """The operands before the transpose that one of them (of `shape`) ends in, if that is free."""
    leads = (x.made_by(o.Transpose) for x in operands if shape in (None, x.shape))
    lead = next(filter(None, leads), None)
    if not lead:
        return None
    order = lead.kind.permutation
    moved = [emit.transpose(x, emit.inverse(order)) if x.rank else x for x in operands]
    return None if any(x.made_by(o.Transpose) for x in moved) else (moved, order)


@sinking.on(o.Elementwise)
def through_elementwise(op: Op, *operands: Value) -> Value | None:
    found = _untransposed(operands, op.result.shape)
    return emit.transpose(emit.op(op.kind, *found[0]), found[1]) if found else None


@sinking.on(o.Pad, o.Concatenate, o.Resize, o.ReduceWindow, o.AveragePool)
@sinking.on(o.Mean, o.Reduce, o.LayerNorm, o.Quantize, o.Dequantize)
def through_axis_ops(op: Op, *operands: Value) -> Value | None:
    if not operands[0].made_by(o.Transpose):
        return None
    if not (found := _untransposed(operands, None)):
        return None
    moved, order = found
    kind = permuted(op.kind, emit.inverse(order))
    if isinstance(kind, o.LayerNorm) and kind.axes[-1] != len(order) - 1:
        return None  # the layer wants its axes last
    if op.regions and not combiner(op.regions[0]):
        return None  # the order of the elements may matter
    return emit.transpose(emit.with_regions(kind, moved, *op.regions)[0], order)


def permuted(kind: o.Kind, order: Sequence[int]) -> o.Kind:
    """The same op for operands that are transposed by `order`."""

    def moved(sizes: Shape) -> Shape:
        return tuple(sizes[axis] for axis in order)

    if isinstance(kind, o.Shaped):
        kind = replace(kind, shape=moved(kind.shape))
    match kind:
        case o.Pad():
            return replace(kind, low=moved(kind.low))
        case o.Slice():
            return replace(kind, starts=moved(kind.starts), strides=moved(kind.strides))
        case o.Windowed():
            return replace(kind, window=kind.window.along(order))
        case o.Concatenate():
            return replace(kind, axis=order.index(kind.axis))
        case o.OverAxes():
            return replace(kind, axes=tuple(sorted(map(order.index, kind.axes))))
    return kind


@merging.on(o.Reshape, o.Transpose)
def one_transpose(op: Op, x: Value) -> Value | None:
    """A longer chain of moves is one transpose, with a reshape on one side where that will do."""
    start, moves = before_moves(op.result)
    if len(moves) < 3 or any(emit.is_shared(move.result) for move in moves[:-1]):
        return None
    source = layout_of(start.shape)
    if (target := followed(source, moves)) is None:
        return None
    if order := _order_of(target, source):
        before = [target[axis] for axis in order]
        return emit.transpose(emit.reshape(start, shape_of(before)), emit.inverse(order))
    if order := _order_of(source, target):
        return emit.reshape(emit.transpose(start, order), op.result.shape)
    old, new = leaves(*source), leaves(*target)
    if sum(move.is_a(o.Transpose) for move in moves) < 2 or len(old) > LARGEST_RANK:
        return None
    split = emit.reshape(start, [factor.size for factor in old])
    return emit.reshape(emit.transpose(split, [*map(old.index, new)]), op.result.shape)


def _order_of(layout: Layout, other: Layout) -> list[int] | None:
    """The order of axes that has the factors as `other` has them. Axes of size 1 stay in place."""
    wanted = leaves(*other)
    axes = [axis for axis, factors in enumerate(layout) if factors]
    moved = iter(sorted(axes, key=lambda axis: wanted.index(leaves(layout[axis])[0])))
    order = [next(moved) if factors else axis for axis, factors in enumerate(layout)]
    return order if leaves(*(layout[axis] for axis in order)) == wanted else None


rules = Rules(sinking, merging)
