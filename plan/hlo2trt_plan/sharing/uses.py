"""How the programs read their weights, and so in which form each can be stored."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import NamedTuple

from hlo2trt.recipes import Recipe
from hlo2trt.weights.storing import digest_of
from hlo2trt_plan.entries.weights import can_stay_outside
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.program import Program
from hlo2trt_plan.sharing.recipes import Moved, moved, recipes_in
from hlo2trt_plan.sizes.expressions import Shape, bounds

LARGEST_KEPT = 256
"""A module's constants of up to this many elements stay in each engine."""
_FEWEST_MERGED = 3
"""Two products of one operand are a gate, which the builder fuses as it is."""
_FEWEST_PADDED = 256

Columns = tuple[tuple[Moved, Shape], ...]
"""The matrices that several products multiply one operand by, and their shapes."""


class Read(NamedTuple):
    value: Value
    swapped: bool
    """A product's second operand is stored transposed: else, for one row, the builder copies it."""


class Uses:
    """How one program reads its weights."""

    def __init__(self, body: Region, unsliced: Container[str] = ()) -> None:
        self.recipes = recipes_in(body, unsliced)
        self.weights = {x.kind.key: x.kind.array for x in body.ops if isinstance(x.kind, o.Weight)}
        self.reads = [*self._reads(body)]
        self.forms: dict[Read, Moved] = {}
        self.constants: dict[Read, Hashable] = {}
        scales = {op.operands[1] for op in body.walk() if op.is_a(o.Scaled)}  # layers need them
        for read in dict.fromkeys(read for _, read in self.reads):
            if read.value in self.recipes:
                self.forms[read] = moved(read.value, self.recipes, swapped=read.swapped)
            elif read.value not in scales and (array := large_constant(read)) is not None:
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

    def key(self, read: Read) -> Hashable:
        """The same for all that one stored tensor can serve."""
        form = self.forms.get(read)
        return form.base if form else self.constants.get(read)

    def column(self, op: Op) -> tuple[Moved, Shape]:
        matrix = op.operands[1]
        return self.forms[Read(matrix, True)], matrix.shape[:-3:-1]

    def _reads(self, body: Region) -> Iterator[tuple[Op | None, Read]]:
        for op in body.walk():
            if not self.recipes.keys() & {*op.results}:
                for at, x in enumerate(op.operands):
                    yield op, Read(x, op.is_a(o.MatMul) and at == 1)
                yield from ((op, Read(x, False)) for inner in op.regions for x in inner.results)
        yield from ((None, Read(x, False)) for x in body.results)


def large_constant(read: Read) -> Array | None:
    array = read.value.array
    if array is None or array.size <= LARGEST_KEPT or not can_stay_outside(array):
        return None
    return array.mT if read.swapped else array


def _stored_twice(uses: Sequence[Uses]) -> set[str]:
    """The weights of which the parts that are read add up to more than the whole."""
    parts = defaultdict[str, dict[Recipe, int]](dict)
    for each in uses:
        for read, form in each.forms.items():
            if len(keys := {*form.base.sources()}) == 1:
                parts[keys.pop()][form.base] = bounds(read.value.type.size).hi
    whole = {key: array.size for each in uses for key, array in each.weights.items()}
    return {key for key, sizes in parts.items() if sum(sizes.values()) > whole[key]}


class Agreement(NamedTuple):
    """A weight is stored in a form only if that suits all its readers, in every program."""

    laid_out: set[Moved]
    merged: set[Columns]
    constants: set[Hashable]
    padded: set[Hashable]
    """Tables with an odd number of rows, which the builder would copy to pad them on each call."""


def agreement(programs: Sequence[Program], every_constant: bool) -> tuple[list[Uses], Agreement]:
    bodies = [program.graph.body for program in programs]
    uses = [*map(Uses, bodies)]
    if overlapping := _stored_twice(uses):
        uses = [Uses(body, overlapping) for body in bodies]
    counts = Counter(key for each in uses for key in {*each.constants.values()})
    for program, each in zip(programs, uses):
        if len(program.bounds.profiles) > 1:  # each may get a matrix in a layout of its own
            counts.update(key for read, key in each.constants.items() if read.swapped)
    return uses, _agreed(
        uses, {key for key, count in counts.items() if count > 1 or every_constant}
    )


def _agreed(uses: Sequence[Uses], constants: set[Hashable]) -> Agreement:
    forms, groups = defaultdict[Recipe, set[Moved]](set), defaultdict[str, set[Columns]](set)
    for each in uses:
        for reader, read in each.reads:
            if form := each.forms.get(read):
                forms[form.base].add(form)
                for key in form.base.sources():
                    groups[key].add(each.columns.get(reader, ()))
    candidates = {columns for each in uses for columns in each.columns.values()}
    return Agreement(
        {form for alike in forms.values() if len(alike) == 1 for form in alike},
        {
            columns
            for columns in candidates
            if all(groups[key] == {columns} for form, _ in columns for key in form.base.sources())
        },
        constants,
        _padded(uses),
    )


def _padded(uses: Sequence[Uses]) -> set[Hashable]:
    shapes = defaultdict[Hashable, set[Shape | None]](set)
    for each in uses:
        for reader, read in each.reads:
            if key := each.key(read):
                shapes[key].add(None if reader in each.columns else table_shape(reader, read))
    return {
        key
        for key, (shape, *others) in shapes.items()
        if shape and not others and shape[0] % 2 == 1 and bounds(shape[0]).lo >= _FEWEST_PADDED
    }


def table_shape(reader: Op | None, read: Read) -> Shape | None:
    """Its rows and their width, if further rows would do the reader no harm."""
    x = read.value
    if read.swapped and {*x.shape[:-2]} <= {1}:
        return x.shape[:-3:-1]
    is_indexed = reader and reader.kind == o.Gather(0) and x is not reader.operands[1]
    return x.shape if is_indexed and x.rank == 2 else None
