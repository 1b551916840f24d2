"""A module with its options and weights: what every entry of the compiler starts from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hlo2trt.options import Options
from hlo2trt.report import Argument
from plan.analysis.bounds import dim_names
from plan.graph.module import Module
from plan.graph.ssa import Region, Value
from plan.graph.types import UNKNOWN
from plan.limits import Limits
from plan.program import inputs_of
from plan.stablehlo import reader
from plan.weights import bind_weights


@dataclass
class Source:
    module: Module
    options: Options
    limits: Limits = Limits()
    name: str = "module"


def read(
    module: Path,
    options: Options,
    *,
    scratch: Path,
    name: str = "module",
    weights: Path | None = None,
    limits: Limits = Limits(),
) -> Source:
    found = reader.read(module, scratch=scratch, name=name, entry=options.entry, limits=limits)
    if weights:
        bind_weights(found, weights, limits)
    return Source(found, options, limits, name)


def signature(source: Source) -> list[Argument]:
    inputs = inputs_of(source.module, source.options)
    return [
        Argument(
            name=each.name,
            dtype=each.type.dtype.name,
            shape=[
                size if isinstance(size, int) and size != UNKNOWN else None
                for size in each.type.shape
            ],
            dim_names=names,
            bounded=UNKNOWN not in each.type.shape or bool(each.annotations.shape_bounds),
        )
        for each, names in zip(inputs, dim_names(inputs, source.options))
    ]


def fingerprint(source: Source) -> str:
    """Of every op, edge, attribute and weight, but of no location."""
    module, digest = source.module, hashlib.sha256()
    numbers: dict[Value, int] = {}

    def parts(item: Any) -> Iterator[Any]:
        if isinstance(item, Region):
            yield from parts((item.arguments, len(item.ops)))
            for op in item.ops:
                yield from parts((op.name, op.operands, op.attrs, op.regions, op.results))
            yield from parts(item.results)
        elif isinstance(item, Value):
            yield (
                numbers[item]
                if item in numbers
                else (numbers.setdefault(item, len(numbers)), item.type)
            )
        elif isinstance(item, dict | tuple | list):
            yield len(item)
            for inner in item.items() if isinstance(item, dict) else item:
                yield from parts(inner)
        elif isinstance(item, np.ndarray):
            yield item.dtype, item.shape, any(item.strides)
            yield np.ascontiguousarray(item if any(item.strides) else item.flat[:1])
        else:
            yield item

    whole = module.entry, module.devices, module.annotations, module.bound, module.functions
    for part in parts(whole):
        is_data = isinstance(part, np.ndarray)
        digest.update(part.reshape(-1).view(np.uint8).data if is_data else f"{part!a};".encode())
    return digest.hexdigest()
