"""Tells where a chain of transposes and reshapes takes each element, by trying it."""

import math
from collections.abc import Sequence

import numpy as np

from plan.analysis.expressions import Shape, static, substitute, symbols
from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import Array

_MOST_ELEMENTS = 2**25


def before_moves(x: Value, until: Value | None = None) -> tuple[Value, list[Op]]:
    """Where the chain that ends in `x` starts, and its ops in order."""
    moves: list[Op] = []
    while x is not until and (move := x.made_by(n.RESHAPE, n.TRANSPOSE)):
        moves.insert(0, move)
        x = move.operands[0]
    return x, moves


class Trial:
    """Gives each variable in the values' shapes a small size of its own."""

    def __init__(self, values: Sequence[Value]) -> None:
        names = sorted(x.text for x in symbols(size for value in values for size in value.shape))
        self._point = {name: 3 + 2 * index for index, name in enumerate(names)}

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return static(substitute(size, self._point) for size in shape) or (0,)

    def numbered(self, shape: Shape) -> Array | None:
        """0, 1, 2, ... in that shape; None if the trial would be empty or take too long."""
        sizes = self.sizes(shape)
        if min(sizes) < 1 or math.prod(sizes) > _MOST_ELEMENTS:
            return None
        return np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)

    def moved(
        self, array: Array, moves: Sequence[Op], shapes: Sequence[Shape] = ()
    ) -> Array | None:
        """`shapes` stand in for those of the moves' results."""
        for move, shape in zip(moves, shapes or [move.result.shape for move in moves]):
            if move.name == n.TRANSPOSE:
                array = array.transpose(move.attrs["permutation"])
            elif math.prod(self.sizes(shape)) == array.size <= _MOST_ELEMENTS:
                array = array.reshape(self.sizes(shape))
            else:
                return None
        return array
