"""Tells where reshapes and transposes take each element, at every size.

An axis is a list of factors, most significant first. A transpose reorders axes, and a reshape
regroups their factors, splitting one where it must. One that cuts across a factor is not followed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.layout import unbroadcast
from hlo2trt_plan.sizes.expressions import Dim, Shape, product

_K = TypeVar("_K", bound=o.Kind)


@dataclass(eq=False)
class Factor:
    size: Dim
    parts: Sequence[Factor] = ()
    """What a later reshape split it into."""


Axis = Sequence[Factor]
Layout = Sequence[Axis]


def layout_of(shape: Shape) -> list[Axis]:
    return [[] if size == 1 else [Factor(size)] for size in shape]


def leaves(*axes: Axis) -> list[Factor]:
    return [leaf for axis in axes for x in axis for leaf in (leaves(x.parts) if x.parts else [x])]


def shape_of(layout: Layout) -> Shape:
    return tuple(product(x.size for x in axis) for axis in layout)


def before_moves(x: Value, until: Value | None = None) -> tuple[Value, list[Op]]:
    """Where the chain of reshapes and transposes that ends in `x` starts, and its ops in order."""
    moves: list[Op] = []
    while x is not until and (move := x.made_by(o.Reshape, o.Transpose)):
        moves.insert(0, move)
        x = move.operands[0]
    return x, moves


def followed(layout: Layout, moves: Iterable[Op]) -> Layout | None:
    for move in moves:
        if isinstance(move.kind, o.Transpose):
            layout = [layout[axis] for axis in move.kind.permutation]
        elif (regrouped := _reshaped(leaves(*layout), move.result.shape)) is None:
            return None
        else:
            layout = regrouped
    return layout


def _reshaped(factors: list[Factor], shape: Shape) -> Layout | None:
    layout = []
    for size in shape:
        axis = []
        while size != 1:
            if not factors or 0 in (size, factors[0].size):
                return None
            first = factors.pop(0)
            if size % first.size != 0:
                if first.size % size != 0:
                    return None
                first.parts = Factor(size), Factor(first.size // size)
                first, factors = first.parts[0], [first.parts[1], *factors]
            axis.append(first)
            size //= first.size
        layout.append(axis)
    return None if factors else layout


def spread_over(x: Value, layout: Layout) -> Value:
    """`x`, which broadcasts to `layout`, with an axis for each factor: 1 where it only repeats."""
    sizes = [
        1 if size == 1 else f.size for axis, size in zip(layout, x.shape) for f in leaves(axis)
    ]
    return unbroadcast(emit.reshape(x, sizes))


def arranged(x: Value, layout: Layout, target: Layout) -> Value:
    """`x`, which broadcasts to `layout`, moved so that it broadcasts to `target`.

    `x` must only repeat along the factors that `target` lacks.
    """
    source, x = leaves(*layout), spread_over(x, layout)
    sizes, wanted = dict(zip(source, x.shape)), leaves(*target)
    x = emit.reshape(x, [sizes[f] for f in source if f in wanted])
    x = emit.transpose(x, [[f for f in source if f in wanted].index(f) for f in wanted])
    varies = [any(sizes[f] != 1 for f in leaves(axis)) for axis in target]
    full = [f.size if kept else 1 for axis, kept in zip(target, varies) for f in leaves(axis)]
    shape = [size if kept else 1 for size, kept in zip(shape_of(target), varies)]
    return emit.reshape(emit.broadcast(x, full), shape)


def operands_in_place(x: Value, *kinds: type[_K]) -> tuple[Op[_K], list[Value]] | None:
    """The elementwise op that `x` comes from by moves, and its operands after the same moves."""
    start, moves = before_moves(unbroadcast(x))
    if not (op := start.made_by(*kinds)):
        return None
    layout = layout_of(start.shape)
    if (target := followed(layout, moves)) is None:
        return None
    return op, [arranged(y, layout, target) if moves else y for y in op.operands]
