"""Makes near misses of a module: copies that are valid, and differ from it in one place."""

import itertools
import random
from functools import partial

import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

_SIBLINGS = [
    ["add", "subtract", "multiply", "divide", "maximum", "minimum"],
    ["exponential", "log", "tanh", "logistic", "sqrt", "rsqrt", "negate", "abs"],
    ["round_nearest_even", "round_nearest_afz", "floor"],
    ["and", "or", "xor"],
]
_DIRECTIONS = ["LT", "LE", "EQ", "NE", "GE", "GT"]
_FREE_OF_ORDER = {"add", "multiply", "maximum", "minimum", "and", "or", "xor"}
_CONTEXT = mlir.make_ir_context()


def near_misses(text, kind, seed):
    """Each with what was changed, in a seeded order."""
    with _CONTEXT, ir.Location.unknown():
        text = str(_inlined(text))
        module = ir.Module.parse(text)
        places = [
            (i, j) for i, op in enumerate(_ops(module)) for j, _ in enumerate(KINDS[kind](op))
        ]
    random.Random(seed).shuffle(places)
    for index, choice in places:
        with _CONTEXT, ir.Location.unknown():
            module = ir.Module.parse(text)
            op = _ops(module)[index]
            how, change = [*KINDS[kind](op)][choice]
            story = f"{how} in {str(op).splitlines()[0]}"
            with ir.InsertionPoint(op):
                change()
            changed = str(module) if _is_valid(module) else text
        if changed != text:
            yield story, changed


def _inlined(text):
    module = ir.Module.parse(text)
    PassManager.parse("builtin.module(inline{default-pipeline=''})").run(module.operation)
    return module


def _is_valid(module):
    try:
        return module.operation.verify()
    except ir.MLIRError:
        return False


def _ops(module):
    """Not those of reducers, where most changes make the result depend on XLA's order.

    Nor those that define a CHLO function, which is known by its name.
    """
    functions = [f for f in module.body if not f.name.value.startswith("chlo.")]
    return [op.operation for function in functions for op in function.body.blocks[0]]


def _name(op):
    return op.name.removeprefix("stablehlo.")


def _replace(op, index, make):
    return lambda: op.operands.__setitem__(index, make(op.operands[index]))


def _constants(op):
    if any(_name(use.owner.operation) == "reduce_window" for x in op.results for use in x.uses):
        return  # a scan's initial value, which XLA adds once and the spec also pads with
    for index, operand in enumerate(op.operands):
        if isinstance(operand, ir.OpResult) and _name(operand.owner.operation) == "constant":
            for how, array in _other_numbers(_array(operand.owner.attributes["value"])):
                yield how, _replace(op, index, partial(_constant, array))


def _array(attribute):
    type = ir.RankedTensorType(attribute.type)
    wide = str(type.element_type) in ("i4", "bf16", "f8E4M3FN")
    if wide:  # NumPy cannot read these
        f32 = ir.RankedTensorType.get(type.shape, ir.F32Type.get())
        text = f"""func.func @main() -> {f32} {{
          %0 = stablehlo.constant {attribute}
          %1 = stablehlo.convert %0 : ({type}) -> {f32}
          return %1 : {f32} }}"""
        (attribute,) = stablehlo.eval_module(ir.Module.parse(text), [])
    return np.array(ir.DenseElementsAttr(attribute)).reshape(type.shape)


def _other_numbers(array):
    if array.dtype == bool:
        ways = {"not": np.logical_not}
    elif array.dtype.kind in "iu":
        ways = {"1 more": lambda x: x + 1, "1 less": lambda x: x - 1, "negated": np.negative}
    else:
        ways = {
            "0.01% more": lambda x: x * 1.0001,
            "0.0001 more": lambda x: x + 1e-4,
            "doubled": lambda x: x * 2,
            "negated": np.negative,
            "0": np.zeros_like,
            "3": lambda x: np.full_like(x, 3),
        }
    for how, way in ways.items():
        for where in ["all", "first", "last"] if array.size > 1 else ["all"]:
            line, part = array.flatten(), {"all": np.s_[:], "first": np.s_[:1], "last": np.s_[-1:]}
            with np.errstate(over="ignore"):
                line[part[where]] = way(line[part[where]])
            if not np.array_equal(line, array.ravel()):
                yield f"{where} of {array.ravel()[:3]} made {how}", line.reshape(array.shape)


def _constant(array, like):
    made = mlir.ir_constant(array)
    return made if made.type == like.type else stablehlo.convert(like.type, made)


def _axes(op):
    for name in op.attributes:
        attribute, put = op.attributes[name], partial(op.attributes.__setitem__, name)
        if isinstance(attribute, ir.DenseI64ArrayAttr) and name != "slice_sizes":  # 0 is undefined
            for numbers in _other_axes([*attribute]):
                yield f"{name} = {numbers}", partial(put, ir.DenseI64ArrayAttr.get(numbers))
        elif name == "padding":
            for numbers in _other_axes(np.array(attribute).ravel().tolist()):
                array = ir.DenseElementsAttr.get(np.reshape(numbers, (-1, 2)))
                yield f"{name} = {numbers}", partial(put, array)
        elif name.endswith("dimension"):
            for (number,) in _other_axes([attribute.value]):
                yield f"{name} = {number}", partial(put, ir.IntegerAttr.get(attribute.type, number))
    for index, operand in enumerate(op.operands):
        shape = operand.type.shape
        for a, b in itertools.combinations(range(len(shape)), 2):
            if shape[a] == shape[b] > 1 and not _is_repeated_number(operand):
                swap = partial(stablehlo.transpose, permutation=_swapped(range(len(shape)), a, b))
                yield f"axes {a} and {b} of operand {index} swapped", _replace(op, index, swap)


def _is_repeated_number(value):
    op = value.owner.operation if isinstance(value, ir.OpResult) else None
    return op and _name(op) == "broadcast_in_dim" and not op.operands[0].type.rank


def _other_axes(numbers):
    for at, step in itertools.product(range(len(numbers)), (-1, 1)):
        yield [*numbers[:at], numbers[at] + step, *numbers[at + 1 :]]
    for a, b in itertools.combinations(range(len(numbers)), 2):
        if numbers[a] != numbers[b]:
            yield _swapped(numbers, a, b)


def _swapped(items, a, b):
    items = [*items]
    items[a], items[b] = items[b], items[a]
    return items


def _types(op):
    for index, operand in enumerate(op.operands):
        own = str(operand.type.element_type)
        coarser = {"f": ["bf16", "f8E5M2", "i8"], "b": ["f8E5M2", "i8"], "i": ["ui2", "i1"]}
        for type in coarser.get(own[0], []) if own != "i1" else []:
            yield f"operand {index} through {type}", _replace(op, index, partial(_through, type))


def _through(type, x):
    coarse = ir.RankedTensorType.get(x.type.shape, ir.Type.parse(type))
    return stablehlo.convert(x.type, stablehlo.convert(coarse, x))


def _orders(op):
    def swap(a, b):
        op.operands[a], op.operands[b] = op.operands[b], op.operands[a]

    for a, b in itertools.combinations(range(len(op.operands)), 2):
        if op.operands[a].type == op.operands[b].type:
            yield f"operands {a} and {b} swapped", partial(swap, a, b)


def _operands(op):
    earlier = [*itertools.takewhile(lambda other: other.operation != op, op.block)]
    values = [*op.block.arguments, *(result for other in earlier for result in other.results)]
    for index, operand in enumerate(op.operands):
        alike = [x for x in values if x.type == operand.type and x != operand]
        for x in dict.fromkeys(alike[:2] + alike[-2:]):
            put = partial(op.operands.__setitem__, index, x)
            yield f"operand {index} made {x.get_name()}", put
        if operand.type.rank and not _is_repeated_number(operand):
            flip = partial(stablehlo.reverse, dimensions=[operand.type.rank - 1])
            yield f"operand {index} reversed", _replace(op, index, flip)


def _other_ops(op):
    def put(old, name):
        with ir.InsertionPoint(old):
            new = ir.Operation.create(f"stablehlo.{name}", [old.result.type], [*old.operands])
        old.result.replace_all_uses_with(new.result)

    body = [inner.operation for region in op.regions for inner in region.blocks[0]]
    target = body[0] if len(body) == 2 else op
    for family in _SIBLINGS:
        for name in family if _name(target) in family else ():
            if name != _name(target) and (target is op or name in _FREE_OF_ORDER):
                yield name, partial(put, target, name)
    for direction in _DIRECTIONS if _name(op) == "compare" else ():
        attribute = stablehlo.ComparisonDirectionAttr.get(direction)
        yield direction, partial(op.attributes.__setitem__, "comparison_direction", attribute)


KINDS = {
    "constant": _constants,
    "axis": _axes,
    "type": _types,
    "order": _orders,
    "operand": _operands,
    "op": _other_ops,
}
