"""Pushes transposes toward the results, where they cancel: channels-last models lose nearly all."""

from collections.abc import Sequence

from plan.analysis.expressions import Shape
from plan.graph import names as n
from plan.graph.bodies import combiner
from plan.graph.ssa import Op, Value
from plan.graph.types import TensorType
from plan.graph.windows import Window
from plan.simplify import emit
from plan.simplify.builder import Rules, active
from plan.simplify.factors import Layout, before_moves, followed, layout_of, leaves, shape_of
from plan.simplify.layout import again

sinking, merging = Rules(), Rules()
_LARGEST_RANK = 8


def _untransposed(
    operands: Sequence[Value], shape: Shape | None
) -> tuple[list[Value], tuple[int, ...]] | None:
    """The operands before the transpose that one of them (of `shape`) ends in, if that is free."""
    lead = next(
        (x.op for x in operands if x.made_by(n.TRANSPOSE) and shape in (None, x.shape)), None
    )
    if not lead:
        return None
    order = lead.attrs["permutation"]
    moved = [emit.transpose(x, emit.inverse(order)) if x.rank else x for x in operands]
    return None if any(x.made_by(n.TRANSPOSE) for x in moved) else (moved, order)


@sinking.on(*n.ELEMENTWISE)
def through_elementwise(op: Op, *operands: Value) -> Value | None:
    found = _untransposed(operands, op.result.shape)
    return emit.transpose(again(op, found[0]), found[1]) if found else None


@sinking.on(n.PAD, n.CONCATENATE, n.RESIZE, n.REDUCE_WINDOW, n.AVERAGE_POOL)
@sinking.on(n.MEAN, n.REDUCE, n.LAYER_NORM, n.QUANTIZE, n.DEQUANTIZE)
def through_axis_ops(op: Op, *operands: Value) -> Value | None:
    if len(op.results) > 1 or not operands[0].made_by(n.TRANSPOSE):
        return None
    if not (found := _untransposed(operands, None)):
        return None
    moved, order = found
    back, attrs = emit.inverse(order), dict(op.attrs)
    for name in attrs.keys() & {*Window._fields}:
        attrs[name] = tuple(attrs[name][axis] for axis in back)
    if "axis" in attrs:
        attrs["axis"] = order[attrs["axis"]]
    if "axes" in attrs:
        attrs["axes"] = tuple(sorted(order[axis] for axis in attrs["axes"]))
    if op.name == n.LAYER_NORM and attrs["axes"][-1] != len(order) - 1:
        return None  # the layer wants its axes last
    if op.regions and not combiner(op.regions[0]):
        return None  # the order of the elements may matter
    type = TensorType(tuple(op.result.shape[axis] for axis in back), op.result.dtype)
    return emit.transpose(active.get().emit(op.name, moved, [type], attrs, op.regions)[0], order)


@merging.on(n.RESHAPE, n.TRANSPOSE)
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
    if sum(move.name == n.TRANSPOSE for move in moves) < 2 or len(old) > _LARGEST_RANK:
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
