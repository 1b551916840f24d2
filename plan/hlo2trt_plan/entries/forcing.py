"""The ops that the option `force_fallback` names."""

import difflib
from collections.abc import Iterator, Sequence

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import Options
from hlo2trt_plan.graph.module import Module, Written
from hlo2trt_plan.graph.ops import KINDS
from hlo2trt_plan.lowering.lowering import LOWERINGS
from hlo2trt_plan.stablehlo import program_globals
from hlo2trt_plan.stablehlo.context import new_context


def forced_names(options: Options) -> list[str]:
    return [*map(_in_full, options.force_fallback)]


def require_real_ops(options: Options, modules: Sequence[Module]) -> None:
    """Each name is of an op that exists, or of something that one of the modules holds."""
    known = {*KINDS, *LOWERINGS, *program_globals.OPS}
    if unknown := [name for name in options.force_fallback if _in_full(name) not in known]:
        known.update(name for module in modules for name in _names_in(module))
        context = new_context()
        for name in unknown:
            if not (name in known or context.is_registered_operation(_in_full(name))):
                raise InvalidOptionsError(
                    f"force_fallback names {name[:200]!r}, which is no op. "
                    f"The nearest name is {_nearest(name[:200], known)}."
                )


def _in_full(name: str) -> str:
    return name if "." in name else f"stablehlo.{name}"


def _names_in(module: Module) -> Iterator[str]:
    """Of its ops, its composites and the targets of its custom calls."""
    defining = (x for x, _ in module.custom_calls.values() if isinstance(x, Module))
    bodies = (body for each in (module, *defining) for body in each.functions.values())
    for op in (op for body in bodies for op in body.walk() if isinstance(op, Written)):
        yield op.name
        if op.name == "stablehlo.composite":
            yield op.attrs["name"]
        elif op.name == "stablehlo.custom_call":
            yield op.attrs["call_target_name"]


def _nearest(name: str, known: set[str]) -> str:
    """The op counts for more than its dialect, which is StableHLO if none is given."""

    def likeness(other: str) -> list[float]:
        ours, theirs = (x.lower().rpartition(".")[::-2] for x in (_in_full(name), other))
        return [difflib.SequenceMatcher(None, a, b).ratio() for a, b in zip(ours, theirs)]

    return max(sorted(known), key=likeness)
