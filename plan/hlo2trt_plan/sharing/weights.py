"""Takes weights out of the programs. Each is stored once, and the engines get it as an input."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hlo2trt.recipes import Recipe
from hlo2trt.weights.storing import digest_of
from hlo2trt_plan.entries.weights import can_stay_outside
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import Array, TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.program import Program
from hlo2trt_plan.sharing.recipes import Moved, moved, recipes_in
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.sizes.expressions import Shape, bounds, static

LARGEST_KEPT = 256
"""A module's constants of up to this many elements stay in each engine."""
_FEWEST_MERGED = 3
"""Two products of one operand are a gate, which the builder fuses as it is."""

Columns = tuple[tuple[Moved, Shape], ...]
"""The matrices that several products multiply one operand by, and their shapes."""


class Read(NamedTuple):
    value: Value
    swapped: bool
    """A product's second operand is stored transposed: else, for one row, the builder copies it."""


@dataclass
class Store:
    """The tensors of the bundle's weights file."""

    arrays: dict[str, Array] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    _names: dict[Hashable, str] = field(default_factory=dict)

    def of_recipe(self, recipe: Recipe, weights: Mapping[str, Array]) -> str:
        if recipe not in self._names:
            name = self._add(recipe, f"weight:{next(recipe.sources())}", recipe.apply(weights))
            self.recipes[name] = recipe
        return self._names[recipe]

    def of_array(self, key: Hashable, name: str, array: Array) -> str:
        return self._names.get(key) or self._add(key, name, array)

    def _add(self, key: Hashable, name: str, array: Array) -> str:
        name = re.sub(r"[^\w.:]", "_", name, flags=re.ASCII)[:200]
        self._names[key] = name = f"{name}#{len(self.arrays)}" if name in self.arrays else name
        self.arrays[name] = np.require(array, requirements=["C", "A"])
        return name


def store_weights(
    programs: Sequence[Program], store: Store, limits: Limits, *, every_constant: bool
) -> list[Program]:
    """A module's own constants go too if several programs have them, or with `every_constant`."""
    uses = [_Uses(program.graph.body) for program in programs]
    if overlapping := _stored_twice(uses):
        uses = [_Uses(program.graph.body, overlapping) for program in programs]
    agreed = _agreement(uses, every_constant)
    results = []
    for program, each in zip(programs, uses):
        outside = _Outside(each, store, agreed)
        graph = outside.graph(program.graph, BASIC, limits)
        weights = {name: store.arrays[name] for name in outside.arguments}
        results.append(replace(program, graph=graph, weights=weights))
    return results


class _Uses:
    """How one program reads its weights."""

    def __init__(self, body: Region, unsliced: Container[str] = ()) -> None:
        self.recipes = recipes_in(body, unsliced)
        self.weights = {x.kind.key: x.kind.array for x in body.ops if isinstance(x.kind, o.Weight)}
        self.reads = [*self._reads(body)]
        self.forms: dict[Read, Moved] = {}
        self.constants: dict[Read, Hashable] = {}
        for read in dict.fromkeys(read for _, read in self.reads):
            if read.value in self.recipes:
                self.forms[read] = moved(read.value, self.recipes, swapped=read.swapped)
            elif (array := _large_constant(read)) is not None:
                self.constants[read] = array.dtype, digest_of(array)
        siblings = defaultdict[Value, list[Op]](list)
        for op in (op for op in body.ops if op.is_a(o.MatMul)):
            a, b = op.operands
            if b in self.recipes and a not in self.recipes and {*b.shape[:-2]} <= {1}:
                siblings[a].append(op)
        self.columns: dict[Op | None, Columns] = {}
        for ops in (ops for ops in siblings.values() if len(ops) >= _FEWEST_MERGED):
            if len({op.kind for op in ops}) == 1:
                self.columns |= dict.fromkeys(ops, tuple(sorted(map(self.column, ops), key=repr)))

    def column(self, product: Op) -> tuple[Moved, Shape]:
        matrix = product.operands[1]
        return self.forms[Read(matrix, True)], matrix.shape[:-3:-1]

    def _reads(self, body: Region) -> Iterator[tuple[Op | None, Read]]:
        for op in body.walk():
            if not self.recipes.keys() & {*op.results}:
                for at, x in enumerate(op.operands):
                    yield op, Read(x, op.is_a(o.MatMul) and at == 1)
                yield from ((op, Read(x, False)) for inner in op.regions for x in inner.results)
        yield from ((None, Read(x, False)) for x in body.results)


def _large_constant(read: Read) -> Array | None:
    array = read.value.array
    if array is None or array.size <= LARGEST_KEPT or not can_stay_outside(array):
        return None
    return array.mT if read.swapped else array


def _stored_twice(uses: Sequence[_Uses]) -> set[str]:
    """The weights of which the parts that are read add up to more than the whole."""
    parts = defaultdict[str, dict[Recipe, int]](dict)
    for each in uses:
        for read, form in each.forms.items():
            if len(keys := {*form.base.sources()}) == 1:
                parts[keys.pop()][form.base] = bounds(read.value.type.size).hi
    whole = {key: array.size for each in uses for key, array in each.weights.items()}
    return {key for key, sizes in parts.items() if sum(sizes.values()) > whole[key]}


class _Agreement(NamedTuple):
    """A weight is stored in a form only if that suits all its readers, in every program."""

    laid_out: set[Moved]
    merged: set[Columns]
    constants: set[Hashable]


def _agreement(uses: Sequence[_Uses], every_constant: bool) -> _Agreement:
    forms, groups = defaultdict[Recipe, set[Moved]](set), defaultdict[str, set[Columns]](set)
    for each in uses:
        for reader, read in each.reads:
            if form := each.forms.get(read):
                forms[form.base].add(form)
                for key in form.base.sources():
                    groups[key].add(each.columns.get(reader, ()))
    candidates = {columns for each in uses for columns in each.columns.values()}
    counts = Counter(key for each in uses for key in {*each.constants.values()})
    return _Agreement(
        {form for alike in forms.values() if len(alike) == 1 for form in alike},
        {
            columns
            for columns in candidates
            if all(groups[key] == {columns} for form, _ in columns for key in form.base.sources())
        },
        {key for key, count in counts.items() if count > 1 or every_constant},
    )


class _Outside(Rebuild):
    def __init__(self, uses: _Uses, store: Store, agreed: _Agreement) -> None:
        super().__init__()
        self._uses, self._store, self._agreed = uses, store, agreed
        self.arguments: dict[str, Value] = {}

    def body(self, body: Region, arguments: list[Value]) -> list[Value]:
        results = self.inline(body, arguments)
        arguments += self.arguments.values()
        return results

    def read(self, old: Value) -> Value:
        return self._stored(Read(old, False), old.shape) or super().read(old)

    def op(self, op: Op) -> Sequence[Value]:
        if self._uses.recipes.keys() & {*op.results}:
            return [Value(op.result.type)]  # never read
        active.get().origin = op.origin
        product = self._product(op, *op.operands) if op.is_a(o.MatMul) else None
        return [emit.reshape(product, op.result.shape)] if product else super().op(op)

    def _product(self, op: Op, a: Value, b: Value) -> Value | None:
        """Of rank 3 at least: at rank 2 the builder copies a matrix that a gather reads too."""
        rank = max(b.rank, 3)

        def times(rows: Value) -> Value:
            left, right = (emit.with_rank(x, rank) for x in (self.read(a), rows))
            return emit.op(op.kind, left, emit.move_axis(right, -1, -2))

        if (columns := self._uses.columns.get(op)) and columns in self._agreed.merged:
            # One product by all the matrices, as the builder makes of constant ones.
            parts = (
                Recipe(op="reshape", numbers=static(x) or (), of=(form.recipe,))
                for form, x in columns
            )
            joined = self._of_recipe(Recipe(op="concatenate", of=tuple(parts), numbers=(0,)))
            start = sum(shape[0] for _, shape in columns[: columns.index(self._uses.column(op))])
            return emit.narrow(times(joined), rank - 1, start, op.result.shape[-1])
        rows = self._stored(Read(b, True), (*b.shape[:-2], b.shape[-1], b.shape[-2]))
        return rows and times(rows)

    def _stored(self, read: Read, shape: Shape) -> Value | None:
        if form := self._uses.forms.get(read):
            if form in self._agreed.laid_out:
                return emit.reshape(self._of_recipe(form.recipe), shape)
            split = emit.reshape(self._of_recipe(form.base), form.factors)
            return emit.reshape(emit.transpose(split, form.order), shape)
        key, array = self._uses.constants.get(read), _large_constant(read)
        if key in self._agreed.constants and array is not None:
            name = self._store.of_array(key, f"constant:{read.value.weight or ''}", array)
            return emit.reshape(self._argument(name), shape)
        return None

    def _of_recipe(self, recipe: Recipe) -> Value:
        return self._argument(self._store.of_recipe(recipe, self._uses.weights))

    def _argument(self, name: str) -> Value:
        if name not in self.arguments:
            array = self._store.arrays[name]
            self.arguments[name] = Value(TensorType(array.shape, array.dtype))
        return self.arguments[name]
