"""Which integer inputs decide a size by their values.

It reads the module as written, so it needs no bounds and touches no weight. Small tensors are
followed element by element, since a slice from `start` to `start + 4` has a size of its own.
"""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hlo2trt_plan.analysis import elements
from hlo2trt_plan.graph.module import Module, Written, written
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import BOOL, UNKNOWN, Array, is_integer
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.sizes.expressions import Dim, static, symbols, variable

Inputs = frozenset[int]
_ALL, _NONE, _FIRST = slice(None), slice(0), slice(1)
_SIZES = {
    **dict.fromkeys(["dynamic_iota", "empty"], _ALL),
    **dict.fromkeys(["dynamic_broadcast_in_dim", "dynamic_reshape", "reshape"], slice(1, None)),
    **dict.fromkeys(["set_dimension_size", "dynamic_top_k"], slice(1, None)),
    **dict.fromkeys(["dynamic_pad", "dynamic_gather", "dynamic_conv", "rng"], slice(2, None)),
    "dynamic_rng_bit_generator": slice(1, None),
    "dynamic_reduce_window": slice(-5, None),
    "dynamic_approx_top_k": slice(-1, None),
    "real_dynamic_slice": slice(3, None),
}
"""The operands that give an op's sizes."""
_ONLY_IF_DYNAMIC = {"dynamic_iota", "dynamic_broadcast_in_dim", "dynamic_reshape", "reshape", "rng"}
_VALUES = {
    **dict.fromkeys([*_SIZES, "gather", "dynamic_slice", "extract", "get_extent"], _FIRST),
    **dict.fromkeys(["get_dimension_size", "shape_of", "dim", "dynamic_iota", "empty"], _NONE),
    "dynamic_update_slice": slice(2),
    "scatter": slice(None, None, 2),
    "select": slice(1, None),
}
"""The operands whose values reach the result, where not all do: the rest only choose."""
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(["add", "addi"], operator.add),
    **dict.fromkeys(["subtract", "subi"], operator.sub),
    **dict.fromkeys(["multiply", "muli"], operator.mul),
}
_COPIES = {"convert", "index_cast", "extsi", "trunci", "cast", "reshape", "from_elements"}
_GROWING = {"concatenate", "pad", "dynamic_pad"}
_LONGEST_FORMULA = 200
_VERIFIED = {"stablehlo", "chlo", "func", "arith", "tensor", "sdy"}
"""Dialects whose ops the parser has found to be well formed."""
_OF_SHAPE = {f"shape.{x}" for x in ("shape_of", "dim", "get_extent", "assuming", "const_size")}
"""That dialect admits ops that it does not know."""
_AS_CUSTOM_CALLS = {
    f"stablehlo.dynamic_{name}"
    for name in ("top_k", "approx_top_k", "reduce_window", "rng_bit_generator")
}


def deciding_inputs(module: Module, limits: Limits = Limits()) -> Inputs:
    """Their indices among the inputs. Only one of fixed shape can have `value_bounds`."""
    flow = _Flow(limits)
    for index, position in enumerate(module.inputs):
        argument = module.main.arguments[position]
        if is_integer(argument.dtype) and UNKNOWN not in argument.shape:
            flow.known[argument] = flow.unknown(argument, frozenset([index]))
    if flow.known:
        flow.run(module, module.main, [*map(flow.of, module.main.arguments)])
    return flow.deciding


class _Flow:
    def __init__(self, limits: Limits) -> None:
        self.deciding: Inputs = frozenset()
        self.known: dict[Value, Array] = {}
        """A formula for each element of a small tensor, and one for all of any other."""
        self._inputs: dict[str, Inputs] = {}
        """Those that each variable of the formulas depends on."""
        self._ops_left, self._depth_left = limits.ops, limits.nesting

    def unknown(self, value: Value, inputs: Inputs = frozenset()) -> Array:
        found = np.empty(_shape(value), object)
        for place in np.ndindex(found.shape):
            self._inputs[name := f"v{len(self._inputs)}"] = inputs
            found[place] = variable(name, -(2**63), 2**63)
        return found

    def of(self, value: Value) -> Array:
        if value not in self.known:
            constant: Any = _attribute(value.op, "value", "constant", "const_size")
            is_number = isinstance(constant, int | np.ndarray) and is_integer(value.dtype)
            self.known[value] = (
                np.broadcast_to(constant, _shape(value)).astype(object)
                if is_number and _is_small(value)
                else self.unknown(value)
            )
        return self.known[value]

    def inputs(self, formulas: Iterable[Array]) -> Inputs:
        items: list[Dim] = [item for each in formulas for item in np.ravel(each)]
        return frozenset[int]().union(*(self._inputs[x.text] for x in symbols(items)))

    def inputs_of(self, values: Iterable[Value]) -> Inputs:
        return self.inputs(self.known[x] for x in values if x in self.known)

    def run(self, module: Module, region: Region, arguments: Sequence[Array]) -> list[Array]:
        """Stops short in a module that is past the limits, which its build will report."""
        self._bind(region.arguments, arguments)
        self._ops_left -= len(region.ops) + 1
        self._depth_left -= 1
        for op in written(region) if min(self._ops_left, self._depth_left) >= 0 else ():
            for result in op.results:  # from another call of this function
                self.known.pop(result, None)
            if op.regions or self.inputs_of(op.operands):
                self._bind(op.results, self._results(module, op))
        self._depth_left += 1
        return [*map(self.of, region.results)]

    def _bind(self, values: Sequence[Value], formulas: Sequence[Array]) -> None:
        for value, found in zip(values, formulas):
            fits = found.shape == _shape(value)
            self.known[value] = found if fits else self.unknown(value, self.inputs([found]))

    def _results(self, module: Module, op: Written) -> Sequence[Array]:
        name, target = _name(op), _attribute(op, "call_target_name", "custom_call")
        callee = _attribute(op, "callee", "call") or _attribute(op, "decomposition", "composite")
        if isinstance(definition := module.custom_calls.get(target, [None])[0], Module):
            module, callee = definition, definition.entry
        if callee in module.functions:
            return self.run(module, module.functions[callee], [*map(self.of, op.operands)])
        if name == "while":
            return self._loop(module, op)
        if name in ("if", "case"):
            branches = [self.run(module, region, []) for region in op.regions]
            return [*map(self.unknown, op.results, map(self.inputs, zip(*branches)))]
        if name in ("assuming", "manual_computation", "named_computation"):
            return self.run(module, op.regions[0], [*map(self.of, op.operands)])
        self.deciding |= self._sizing(op)
        if name in ("reduce", "sort", "optimization_barrier"):
            own = (op.operands[index :: len(op.results)] for index in range(len(op.results)))
            return [*map(self.unknown, op.results, map(self.inputs_of, own))]
        if (exact := self._formulas(op)) is not None:
            return [exact]
        return [self.unknown(x, self._reaching(op, x)) for x in op.results]

    def _sizing(self, op: Written) -> Inputs:
        name, is_dynamic = _name(op), any(UNKNOWN in x.shape for x in op.results)
        if name in _ONLY_IF_DYNAMIC and not is_dynamic:
            return frozenset()
        listed = _attribute(op, "indices_of_shape_operands", "custom_call")
        listed = listed.ravel().tolist() if isinstance(listed, np.ndarray) else listed
        shaping = [x for x in listed if isinstance(x, int)] if isinstance(listed, Sequence) else []
        sizes = [x for position, x in enumerate(op.operands) if position in shaping]
        found = self.inputs_of([*sizes, *op.operands[_SIZES.get(name, _NONE)]])
        if name == "real_dynamic_slice":
            start, limit = (np.ravel(self.of(x)) for x in op.operands[1:3])
            spans = zip(start, limit, op.result.shape)
            found |= self.inputs(end - begin for begin, end, size in spans if size == UNKNOWN)
        return found

    def _formulas(self, op: Written) -> Array | None:
        name = _name(op)
        if not op.results or not all(_is_followed(x) for x in (*op.operands, *op.results)):
            return None
        operands, shape = [*map(self.of, op.operands)], _shape(op.result)
        if name in _ARITHMETIC:
            found = np.array(_ARITHMETIC[name](*operands), object)
            return found if all(len(str(x)) < _LONGEST_FORMULA for x in found.flat) else None
        if name in _COPIES and sum(x.size for x in operands) == op.result.type.size:
            return np.concatenate([x.ravel() for x in operands]).reshape(shape)
        if name == "concatenate":
            return np.concatenate(operands, op.attrs["dimension"])
        if name == "broadcast_in_dim" and operands[0].size == 1:
            return np.full(shape, operands[0].item(), object)
        if name == "slice":
            ends = (op.attrs[key] for key in ("start_indices", "limit_indices", "strides"))
            return np.array(operands[0][tuple(map(slice, *ends))], object)
        return None

    def _reaching(self, op: Written, result: Value) -> Inputs:
        """A test passes on what it compares only to a loop, whose trips that may limit."""
        if result.dtype == BOOL:
            is_limit = not re.search(r"\b(EQ|NE)\b", str(op.attrs.get("comparison_direction")))
            return self.inputs_of(op.operands if is_limit and _is_small(result) else ())
        if not (is_integer(result.dtype) or _is_small(result)):
            return frozenset()
        operands = op.operands[_VALUES.get(_name(op), _ALL)]
        return self.inputs_of(x for x in operands if x.dtype != BOOL)

    def _loop(self, module: Module, op: Written) -> list[Array]:
        condition, body = op.regions
        start = [*map(self.of, op.operands)]
        carried = [i for i, x in enumerate(body.results) if x is not body.arguments[i]]
        found = {i: self.inputs([start[i]]) for i in carried}
        while True:
            state = [
                self.unknown(op.results[i], found[i]) if i in found else x
                for i, x in enumerate(start)
            ]
            trips = self.inputs(self.run(module, condition, state))
            after = self.run(module, body, state)
            grown = {
                i: found[i] | self.inputs([after[i]]) | (trips if _counts(body, i) else found[i])
                for i in carried
            }
            if grown == found:
                break
            found = grown
        if any(_grows(body, i) for i in carried):
            self.deciding |= trips
        return state


def _name(op: Written) -> str:
    """Without its dialect; empty if its name says nothing of its operands and regions."""
    is_spelled_so = op.name == "stablehlo.custom_call" and op.origin.target in _AS_CUSTOM_CALLS
    dialect, _, name = (str(op.origin.target) if is_spelled_so else op.name).partition(".")
    return name if dialect in _VERIFIED or op.name in _OF_SHAPE else ""


def _attribute(op: Op | None, key: str, *owners: str) -> Any:
    """On other ops than its `owners`, an attribute of that name may hold anything."""
    return op.attrs.get(key) if isinstance(op, Written) and _name(op) in owners else None


def _is_small(value: Value) -> bool:
    return UNKNOWN not in value.shape and elements.is_small(value)


def _shape(value: Value) -> tuple[int, ...]:
    return static(value.shape) or () if _is_small(value) else ()


def _is_followed(value: Value) -> bool:
    return is_integer(value.dtype) and _is_small(value)


def _counts(body: Region, index: int) -> bool:
    return _is_followed(body.results[index])


def _grows(body: Region, index: int) -> bool:
    """Whether each trip lengthens that carried value."""
    op = body.results[index].op
    while isinstance(op, Written) and _name(op) in ("cast", "convert"):
        op = op.operands[0].op
    return (
        isinstance(op, Written)
        and _name(op) in _GROWING
        and UNKNOWN in op.result.shape
        and body.arguments[index] in op.operands
    )
