"""What a graph computes from its weights alone, as recipes that a bundle can keep."""

import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from hlo2trt.recipes import ARITHMETIC, Recipe
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F32, HALVES
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import before_moves, followed, layout_of, leaves
from hlo2trt_plan.sizes.expressions import static

_MOST_STEPS = 64
_FLOATS = F32, *HALVES


def recipes_in(body: Region, unsliced: Container[str]) -> dict[Value, Recipe]:
    """No result is much larger than its weights. Those with `unsliced` keys stay whole."""
    found: dict[Value, Recipe] = {}
    steps: dict[Value, int] = {}
    for op in body.ops:
        if isinstance(op.kind, o.Weight):
            found[op.result] = Recipe(op="weight", text=op.kind.key)
        elif any(x in found for x in op.operands) and (recipe := _recipe(op, found)):
            steps[op.result] = 1 + sum(steps.get(x, 1) for x in op.operands)
            is_cut = op.is_a(o.Slice) and any(key in unsliced for key in recipe.sources())
            if steps[op.result] <= _MOST_STEPS and not is_cut:
                found[op.result] = recipe
    return found


def _recipe(op: Op, known: Mapping[Value, Recipe]) -> Recipe | None:
    operands = [known.get(x) or _number(x) for x in op.operands]
    of, shape = tuple(filter(None, operands)), static(op.result.shape)
    if len(of) < len(operands) or len(op.results) != 1 or shape is None:
        return None
    if op.is_a(o.Reshape):
        return Recipe(op="reshape", of=of, numbers=shape)
    if isinstance(op.kind, o.Transpose):
        return Recipe(op="transpose", of=of, numbers=op.kind.permutation)
    if isinstance(op.kind, o.Slice) and {*op.kind.strides} == {1}:
        spans = static(
            x for start, size in zip(op.kind.starts, shape) for x in (start, start + size)
        )
        return None if spans is None else _sliced(of[0], spans)
    if any(x.dtype not in _FLOATS for x in (*op.operands, op.result)):
        return None
    if isinstance(op.kind, o.Concatenate) and all(x in known for x in op.operands):
        return Recipe(op="concatenate", of=of, numbers=(op.kind.axis,))
    if math.prod(shape) > emit.SMALL and _bytes(op.result) > max(map(_bytes, op.operands)):
        return None
    if op.is_a(o.Convert):
        return Recipe(op="convert", of=of, dtype=op.result.dtype.name)
    name: Any = op.name.removeprefix("stablehlo.")
    return Recipe(op=name, of=of) if name in ARITHMETIC else None


def _sliced(recipe: Recipe, spans: tuple[int, ...]) -> Recipe:
    """Before a conversion, whose check of the range is then of just that part."""
    moves = []
    while recipe.op in ("reshape", "transpose", "slice"):
        moves.append(recipe)
        (recipe,) = recipe.of
    inner = recipe.of[0] if recipe.op == "convert" else recipe
    for move in reversed(moves):
        inner = move.model_copy(update={"of": (inner,)})
    part = Recipe(op="slice", of=(inner,), numbers=spans)
    return recipe.model_copy(update={"of": (part,)}) if recipe.op == "convert" else part


def _number(x: Value) -> Recipe | None:
    if x.scalar is None or x.dtype not in _FLOATS:
        return None
    return Recipe(op="number", text=repr(float(x.scalar)), dtype=x.dtype.name)


def _bytes(x: Value) -> int:
    return math.prod(static(x.shape) or ()) * x.dtype.itemsize


class Moved(NamedTuple):
    """A value as `base`, split into `factors` that are then put in `order`. It is canonical."""

    base: Recipe
    factors: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def recipe(self) -> Recipe:
        if len(self.order) < 2:
            return self.base
        split = Recipe(op="reshape", of=(self.base,), numbers=self.factors)
        return Recipe(op="transpose", of=(split,), numbers=self.order)


def moved(x: Value, recipes: Mapping[Value, Recipe], *, swapped: bool) -> Moved:
    """Of the value, or of it with its last two axes swapped."""
    start, moves = before_moves(x)
    target = followed(source := layout_of(start.shape), moves)
    if target is None:
        start = x if any(move.is_a(o.Transpose) for move in moves) else start
        target = source = layout_of(x.shape)
    if swapped:
        target = [*target[:-2], target[-1], target[-2]]
    old = leaves(*source)
    runs: list[list[int]] = []
    for at in map(old.index, leaves(*target)):
        if runs and runs[-1][-1] + 1 == at:
            runs[-1].append(at)
        else:
            runs.append([at])
    sizes = static(factor.size for factor in old) or ()
    factors = tuple(math.prod(sizes[at] for at in run) for run in sorted(runs))
    return Moved(recipes[start], factors, tuple(map(sorted(runs).index, runs)))
