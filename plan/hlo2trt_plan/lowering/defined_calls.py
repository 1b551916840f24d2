"""Custom calls that the options define, by a function or by a TensorRT plugin."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hlo2trt.options import Plugin
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import UNKNOWN, TensorType
from hlo2trt_plan.lowering.lowering import Lowering
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active


def call(at: Lowering, op: Written, operands: Sequence[Value]) -> Sequence[Value]:
    target = op.attrs["call_target_name"]
    (definition, names), settings = at.module.custom_calls[target], _settings(op)
    if missing := [name for name in names if name not in settings]:
        raise at.invalid(f"has no attribute {missing[0]} to pass to the definition of @{target}")
    _require_same_meaning(at, target, {k: x for k, x in settings.items() if k not in names})
    shaping = np.ravel(op.attrs.get("indices_of_shape_operands", [])).tolist()
    given = [x for position, x in enumerate(operands) if position not in shaping]
    passed = {name: settings[name] for name in names}
    if isinstance(definition, Plugin):
        fields = tuple(
            (name, x if isinstance(x, str) else (*np.ravel(x).tolist(),))
            for name, x in (definition.fields | passed).items()
        )
        identity = definition.name, definition.version, definition.namespace
        return active.get().emit(o.Plugin(*identity, fields, result_types(at, op, operands)), given)

    if definition.entry not in definition.functions:
        raise at.invalid(f"is defined by {definition.entry}, which the module does not have")
    function, count = definition.main, len(given)
    given += [_constant(at, name, x) for name, x in passed.items()]
    for position, parameter in enumerate(function.arguments[count : len(given)], count):
        given[position] = emit.convert(given[position], parameter.dtype)
    if not (_fit(given, function.arguments) and _fit(op.results, function.results)):
        raise at.invalid(
            f"calls @{target[:100]} as {_spelt(given, op.results)}, "
            f"but its definition is {_spelt(function.arguments, function.results)}"
        )
    caller, at.module = at.module, definition
    results = at.inline(function, given)
    at.module = caller
    return results


def result_types(at: Lowering, op: Written, operands: Sequence[Value]) -> tuple[TensorType, ...]:
    """Of a call that nothing here looks into."""
    shapes = [result.shape for result in op.results]
    if (positions := op.attrs.get("indices_of_shape_operands")) is not None:
        shapes = [at.sizes(operands[position]) for position in positions.tolist()]
    if any(UNKNOWN in shape for shape in shapes):
        raise at.refuse("its results have dynamic sizes that nothing gives")
    return tuple(TensorType(shape, result.dtype) for shape, result in zip(shapes, op.results))


def _settings(op: Written) -> Mapping[str, Any]:
    given = op.attrs.get("mhlo.backend_config") or op.attrs.get("backend_config") or {}
    return given if isinstance(given, dict) else {"backend_config": given}


def _require_same_meaning(at: Lowering, target: str, unseen: Mapping[str, Any]) -> None:
    """One definition cannot stand for calls that differ in what it is not told."""
    first = at.unseen_settings.setdefault(target, unseen)
    for name in sorted(first.keys() | unseen.keys()):
        if not np.array_equal(first.get(name, ()), unseen.get(name, ())):
            raise at.refuse(
                f"the calls of @{target[:100]} differ in {name[:100]}, which its definition is "
                "not given. List it under `attributes`"
            )


def _constant(at: Lowering, name: str, setting: Any) -> Value:
    if np.asarray(setting).dtype.kind in "OU":
        raise at.refuse(f"its attribute {name} is no number, so no function can take it")
    return emit.constant(setting)


def _fit(ours: Sequence[Value], theirs: Sequence[Value]) -> bool:
    return [(x.dtype, x.rank) for x in ours] == [(x.dtype, x.rank) for x in theirs]


def _spelt(*sides: Sequence[Value]) -> str:
    return " -> ".join(f"({', '.join(str(x.type) for x in side)})" for side in sides)
