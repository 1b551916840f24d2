"""Takes weights out of the programs. Each is stored once, and the engines get it as an input."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hlo2trt.recipes import Recipe
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import Array, TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.program import Program
from hlo2trt_plan.sharing.dequantized import Siblings, bypassed, sibling_products
from hlo2trt_plan.sharing.uses import Agreement, Read, Uses, agreement, large_constant, table_shape
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.sizes.expressions import Shape, product, static


@dataclass
class Store:
    """The tensors of the bundle's weights file."""

    arrays: dict[str, Array] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    _names: dict[Hashable, str] = field(default_factory=dict)

    def of_recipe(self, recipe: Recipe, weights: Mapping[str, Array]) -> str:
        if recipe not in self._names:
            name = self._add(recipe, f"weight:{next(recipe.sources())}", recipe.apply(weights))
            self.recipes[name] = recipe.with_checks(weights)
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
    """A module's own constants go too if they would be stored twice, or with `every_constant`."""
    uses, agreed = agreement(programs, every_constant)
    results = []
    for program, each in zip(programs, uses):
        outside = _Outside(each, store, agreed)
        graph = outside.graph(program.graph, BASIC, limits)
        weights = {name: store.arrays[name] for name in outside.arguments}
        results.append(replace(program, graph=graph, weights=weights))
    return results


class _Outside(Rebuild):
    def __init__(self, uses: Uses, store: Store, agreed: Agreement) -> None:
        super().__init__()
        self._uses, self._store, self._agreed = uses, store, agreed
        self.arguments: dict[str, Value] = {}
        self._siblings: dict[Op, Siblings] = {}
        self._bypassed: set[Op] = set()

    def body(self, body: Region, arguments: list[Value]) -> list[Value]:
        self._siblings = sibling_products(body, self._origin)
        self._bypassed = bypassed(body, self._siblings)
        results = self.inline(body, arguments)
        arguments += self.arguments.values()
        return results

    def read(self, old: Value) -> Value:
        return self._stored(Read(old, False), old.shape) or super().read(old)

    def op(self, op: Op) -> Sequence[Value]:
        if self._uses.recipes.keys() & {*op.results} or op in self._bypassed:
            return [Value(op.result.type)]  # never read
        active.get().origin = op.origin
        if op.is_a(o.Gather) and (table := self._padded(op, Read(op.operands[0], False))):
            return [emit.op(op.kind, table, self.read(op.operands[1]))]
        result = self._product(op, *op.operands) if op.is_a(o.MatMul) else None
        return [emit.reshape(result, op.result.shape)] if result else super().op(op)

    def _product(self, op: Op, a: Value, b: Value) -> Value | None:
        """By one matrix it is [1, rows, width]: in other forms the builder copies the matrix."""
        left = self.read(a)
        if {*b.shape[:-2]} <= {1}:
            left = emit.reshape(left, (1, product(a.shape[:-1]), a.shape[-1]))
        if siblings := self._siblings.get(op):
            return self._of_codes(op, left, siblings)

        def times(rows: Value) -> Value:
            right = emit.reshape(rows, (1, *rows.shape[-2:])) if {*rows.shape[:-2]} <= {1} else rows
            return emit.op(op.kind, left, emit.move_axis(right, -1, -2))

        if (columns := self._uses.columns.get(op)) and columns in self._agreed.merged:
            # One product by all the matrices, as the builder makes of constant ones.
            parts = (
                Recipe(op="reshape", numbers=static(x) or (), of=(form.recipe,))
                for form, x in columns
            )
            joined = self._of_recipe(Recipe(op="concatenate", of=tuple(parts), numbers=(0,)))
            start = sum(shape[0] for _, shape in columns[: columns.index(self._uses.column(op))])
            return emit.narrow(times(joined), 2, start, op.result.shape[-1])
        if table := self._padded(op, Read(b, True)):
            return emit.narrow(times(table), 2, 0, op.result.shape[-1])
        rows = self._stored(Read(b, True), (*b.shape[:-2], b.shape[-1], b.shape[-2]))
        return rows and times(rows)

    def _origin(self, codes: Value) -> str | None:
        if (read := Read(codes, False)) in self._uses.forms:
            return "recipe"
        return "constant" if self._uses.constants.get(read) in self._agreed.constants else None

    def _of_codes(self, op: Op, left: Value, siblings: Siblings) -> Value:
        """The builder copies codes that are reshaped, that it joins, or that a gather reads too."""
        parts, own = [*siblings.values()], siblings[op]
        reads = [Read(x.codes, False) for x in parts]
        if reads[0] in self._uses.forms:
            of = tuple(
                Recipe(op="reshape", of=(self._uses.forms[x].recipe,), numbers=(1, *shape))
                for x in reads
                if (shape := static(x.value.shape))
            )
            codes = self._of_recipe(Recipe(op="concatenate", of=of, numbers=(1 + own.axis,)))
        else:
            key = own.axis, *(self._uses.constants[x] for x in reads)
            array = np.concatenate([np.asarray(x.value.array) for x in reads], own.axis)
            codes = self._argument(self._store.of_array(key, _name(reads[0]), array[None]))
        scale = np.concatenate([np.resize(np.asarray(x.scale.array), x.outputs) for x in parts])
        if len({x.scale.scalar for x in parts}) == 1 and own.scale.scalar:
            scale = scale[:1]
        column = emit.op(o.Constant(np.expand_dims(scale, (0, 2 - own.axis))))
        matrix = emit.convert(emit.op(o.Dequantize(scale.dtype), codes, column), left.dtype)
        whole = emit.op(op.kind, left, emit.move_axis(matrix, 1 + own.axis, 2))
        start = sum(x.outputs for x in parts[: [*siblings].index(op)])
        return emit.narrow(whole, 2, start, own.outputs)

    def _padded(self, reader: Op, read: Read) -> Value | None:
        key, form = self._uses.key(read), self._uses.forms.get(read)
        if key not in self._agreed.padded or not (shape := static(table_shape(reader, read) or ())):
            return None
        extra = -shape[0] % 8
        if form in self._agreed.laid_out:
            table = Recipe(op="reshape", of=(form.recipe,), numbers=shape)
            return self._of_recipe(Recipe(op="pad", of=(table,), numbers=(extra,)))
        if key in self._agreed.constants and (array := large_constant(read)) is not None:
            rows = np.pad(array.reshape(shape), ((0, extra), (0, 0)))
            return self._argument(self._store.of_array(key, _name(read), rows))
        return None

    def _stored(self, read: Read, shape: Shape) -> Value | None:
        if form := self._uses.forms.get(read):
            if form in self._agreed.laid_out:
                return emit.reshape(self._of_recipe(form.recipe), shape)
            split = emit.reshape(self._of_recipe(form.base), form.factors)
            return emit.reshape(emit.transpose(split, form.order), shape)
        key, array = self._uses.constants.get(read), large_constant(read)
        if key in self._agreed.constants and array is not None:
            name = self._store.of_array(key, _name(read), array)
            return emit.reshape(self._argument(name), shape)
        return None

    def _of_recipe(self, recipe: Recipe) -> Value:
        return self._argument(self._store.of_recipe(recipe, self._uses.weights))

    def _argument(self, name: str) -> Value:
        if name not in self.arguments:
            array = self._store.arrays[name]
            self.arguments[name] = Value(TensorType(array.shape, array.dtype))
        return self.arguments[name]


def _name(read: Read) -> str:
    return f"constant:{read.value.weight or ''}"
