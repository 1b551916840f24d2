"""Which GPUs the engines can run on, from the types that their networks hold.

For the default target, the builder drops the GPUs that lack a type. It says so only in its verbose
log, and the engine's own header goes on listing them.
"""

import re
from collections.abc import Sequence
from typing import Any

from hlo2trt import capabilities
from hlo2trt.manifest import Manifest, Target
from hlo2trt.options import Options
from hlo2trt.report import Plan
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.planning import Planned

_OF_TENSORS = {"BF16": "bf16", "INT4": "int4", "FP8": "fp8", "FP4": "fp4"}
_IN_ERRORS = {"b16": "bf16", "int4": "int4", "fp8_e4m3": "fp8", "fp4_e2m1": "fp4"}


def types_in(network: Any) -> set[str]:
    """Those that some GPUs lack. An input whose values no layer reads does not count."""
    every = map(network.get_layer, range(network.num_layers))
    layers = (layer for layer in every if layer.type.name != "SHAPE")
    tensors = [layer.get_input(at) for layer in layers for at in range(layer.num_inputs)]
    tensors += map(network.get_output, range(network.num_outputs))
    names = {dtype.name for dtype in {x.dtype for x in tensors if x is not None}}
    return {_OF_TENSORS[name] for name in names & _OF_TENSORS.keys()}


def of_program(planned: Planned, options: Options) -> list[int]:
    """The compute capabilities that all its engines run on; none for the whole default target."""
    asked = sorted(set(options.compute_capabilities))
    return asked or _left(_narrowing(set[str]().union(*_types(planned))))


def narrow(planned: Planned, manifest: Manifest, report: Plan) -> None:
    """Takes out of the default target the GPUs that cannot run the program, and warns of it."""
    if manifest.target.backend != "tensorrt-rtx":
        return
    each = _types(planned)
    types = set[str]().union(*each)
    if asked := manifest.target.compute_capabilities:
        # Only a dry run ends with such a network: a build goes on to plan around it.
        report.warnings += map(fallback_warning, filter(None, [capabilities.lack(types, asked)]))
    elif narrowing := _narrowing(types):
        for spec, own in zip(manifest.segments, each):
            spec.compute_capabilities = _left(_narrowing(own))
        manifest.target = _narrowed(manifest.target, narrowing)
        lost = [x for x in capabilities.DEFAULT if x not in _left(narrowing)]
        report.warnings.append(
            f"With {capabilities.listed(narrowing)} tensors, the engines run on compute "
            f"capabilities {capabilities.listed(_left(narrowing))}, "
            f"and not on {capabilities.listed(lost)}."
        )


def joined(targets: Sequence[Target]) -> Target:
    """What can run every one of a bundle's programs."""
    narrowing = sorted({each for target in targets for each in target.narrowed_by})
    return _narrowed(targets[0], narrowing) if narrowing else targets[0]


def lack_in(rejection: str, options: Options) -> str | None:
    """The builder's error as a clause, if it is that a GPU that was asked for lacks a type."""
    found = re.search(r"HW-specific datatypes: ([\w, ]+)", rejection)
    names = set(found[1].split(", ") if found else ())
    types = [_IN_ERRORS[name] for name in names & _IN_ERRORS.keys()]
    return capabilities.lack(types, options.compute_capabilities)


def fallback_warning(lack: str) -> str:
    return f"Some ops cannot run in TensorRT: {lack}."


def _types(planned: Planned) -> list[set[str]]:
    return [
        types_in(part.net.definition) if isinstance(part, Conversion) else set()
        for part in planned.parts
    ]


def _narrowing(types: set[str]) -> list[str]:
    return sorted(each for each in types if capabilities.lack([each], capabilities.DEFAULT))


def _left(narrowing: Sequence[str]) -> list[int]:
    return capabilities.having(narrowing) if narrowing else []


def _narrowed(target: Target, narrowing: list[str]) -> Target:
    changes = {"compute_capabilities": _left(narrowing), "narrowed_by": narrowing}
    return target.model_copy(update=changes)
