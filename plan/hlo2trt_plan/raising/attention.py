"""Finds `softmax(steps(q @ k)) @ v`, with any reshapes and transposes between the two products.

Only the layout changes: each step keeps its operand, its type and its place in the order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import Action
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, HALVES, DType
from hlo2trt_plan.raising.masks import empty_rows, guarded_softmax
from hlo2trt_plan.raising.preconditions import note_nan
from hlo2trt_plan.raising.scores import ARITHMETIC, Attention, Step
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import (
    Axis,
    Layout,
    arranged,
    before_moves,
    followed,
    layout_of,
    leaves,
    shape_of,
    spread_over,
)
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import bounds

rules = Rules()
_MOST_LINKS, _MOST_FACTORS = 20, 6
_SCORES_AT: dict[type[o.Kind], Sequence[int]] = {
    o.Add: [0, 1],
    o.Multiply: [0, 1],
    o.Select: [1, 2],
    o.Subtract: [0],
    o.Divide: [0],
}


class Link(NamedTuple):
    """An op between the two products."""

    op: Op
    position: int
    """Of the operand through which the scores reach it."""


@rules.on(o.MatMul)
def attention(op: Op, a: Value, b: Value) -> Value | None:
    for weights, v in ((a, b), (b, a)):
        chain = _chain(weights, _MOST_LINKS, after_softmax=True)
        if chain and _keeps_roundings(chain, op.result.dtype):
            if result := _raised(op, chain, v, transposed=weights is b):
                note_nan("attention")
                return result
    return None


def _chain(x: Value, most: int, *, after_softmax: bool) -> list[Link] | None:
    """The links from the first product up to `x`."""
    op = x.op
    if not op or not most or x.dtype not in (F32, *HALVES):
        return None
    if op.is_a(o.MatMul):
        return None if after_softmax else []
    later = after_softmax and not op.is_a(o.Softmax)
    for position in _positions(op, after_softmax):
        source = op.operands[position]
        if op.is_a(o.Move) or source.shape == x.shape:
            if (found := _chain(source, most - 1, after_softmax=later)) is not None:
                return [*found, Link(op, position)]
    return None


def _positions(op: Op, after_softmax: bool) -> Sequence[int]:
    if op.is_a(o.Reshape, o.Transpose, o.Convert):
        return [0]
    if after_softmax:
        weights = guarded_softmax(op.result)
        return [op.operands.index(weights)] if weights else [0] * (op.is_a(o.Softmax))
    if len({*op.operands}) < len(op.operands):
        return []
    return _SCORES_AT.get(type(op.kind), [])


def _keeps_roundings(chain: Sequence[Link], result: DType) -> bool:
    """A conversion lives on only as the type of the step or softmax that follows it.

    Any other may be skipped only if it is no coarser than the result.
    """
    ops = [link.op for link in chain if not link.op.is_a(o.Move)]
    return all(
        op.result.dtype in (F32, result) or not ops[at + 1].is_a(o.Convert)
        for at, op in enumerate(ops)
        if op.is_a(o.Convert)
    )


def _raised(last: Op, chain: Sequence[Link], v: Value, *, transposed: bool) -> Value | None:
    first = chain[0].op.operands[chain[0].position].op
    assert first
    layouts: list[Layout] = [layout_of(first.result.shape)]
    for link in chain:
        if (layout := followed(layouts[-1], [link.op] * link.op.is_a(o.Move))) is None:
            return None
        layouts.append(layout)
    kinds = enumerate(link.op.kind for link in chain)
    at, softmax = next((at, kind) for at, kind in kinds if isinstance(kind, o.Softmax))
    keys = leaves(layouts[at][softmax.axis])

    (*batch, rows, columns), (q, k) = layouts[0], first.operands
    if leaves(columns) == keys:
        k = emit.move_axis(k, -1, -2)
    else:
        rows, columns, q, k = columns, rows, emit.move_axis(k, -1, -2), q
    *last_batch, last_rows, summed = layouts[-1]
    if transposed:
        last_rows, summed, v = summed, last_rows, emit.move_axis(v, -1, -2)
    if (
        not leaves(columns) == leaves(summed) == keys
        or {*leaves(rows)} != {*leaves(last_rows)}
        or shape_of(last_batch) != last.result.shape[:-2]
        or len(leaves(*layouts[0])) > _MOST_FACTORS
    ):
        return None

    outer = leaves(batch[0]) if len(batch) > 1 else leaves(*batch)[:1]
    heads = leaves(*batch)[len(outer) :]
    longest = sorted(leaves(rows), key=lambda factor: bounds(factor.size).hi)[-1:]
    queries = [outer, [*heads, *(x for x in leaves(rows) if x not in longest)], longest]

    def operand(x: Value, layout: Layout, target: Layout) -> Value:
        width = layout_of(x.shape[-1:])
        target = [*target, *width]
        return emit.broadcast(arranged(x, [*layout, *width], target), shape_of(target))

    q = operand(q, [*batch, rows], queries)
    k = operand(k, [*batch, keys], [outer, heads, keys])
    v = operand(v, [*last_batch, keys], [outer, heads, keys])
    steps = [
        _step(link, layout, [*queries, keys])
        for link, layout in zip(chain[:at], layouts)
        if not link.op.is_a(o.Move, o.Convert)
    ]
    found = Attention(q, k, v, steps, q.dtype, chain[at].op.result.dtype, first.origin)
    result = _with_shared_heads(found).emit()
    if any(link.op.is_a(o.Select) for link in chain[at:]) and (empty := empty_rows(found)):
        result = emit.select(empty, 0, result)
    width = layout_of(v.shape[-1:])
    ends = [*width, last_rows] if transposed else [last_rows, *width]
    return arranged(result, [*queries, *width], [*last_batch, *ends])


def _step(link: Link, layout: Layout, target: Layout) -> Step:
    op, dtype = link.op, link.op.result.dtype
    others = [
        arranged(x, layout, target) for at, x in enumerate(op.operands) if at != link.position
    ]
    if op.is_a(o.Select):
        test, filler = others
        return Step(Action.SELECT, dtype, filler, test if link.position == 1 else ~test)
    if op.is_a(o.Subtract):
        return Step(Action.ADD, dtype, -others[0])
    action = next(action for action, kind in ARITHMETIC.items() if op.is_a(kind))
    return Step(action, dtype, others[0])


def _with_shared_heads(found: Attention) -> Attention:
    """Keys and values as they were before a broadcast repeated their heads."""
    k, v = map(_unrepeated, (found.k, found.v))
    return replace(found, k=k, v=v) if k.shape[1] == v.shape[1] else found


def _unrepeated(x: Value) -> Value:
    start, moves = before_moves(x)
    layout = layout_of(start.shape)
    if not start.made_by(o.Broadcast) or (target := followed(layout, moves)) is None:
        return x
    sizes = dict(zip(leaves(*layout), spread_over(start, layout).shape))
    heads: Axis = leaves(target[1])
    while heads and sizes[heads[-1]] == 1:
        heads = heads[:-1]
    target = [target[0], heads, *target[2:]]
    return emit.broadcast(arranged(start, layout, target), shape_of(target))
