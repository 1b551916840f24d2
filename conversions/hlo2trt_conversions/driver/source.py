"""A module with its options and weights: what every entry of the compiler starts from."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hlo2trt.options import Options
from hlo2trt.report import Argument
from hlo2trt_plan.analysis.bounds import dim_names
from hlo2trt_plan.graph.module import Module, Written, written
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import UNKNOWN, Array
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.pipeline import inputs_of
from hlo2trt_plan.stablehlo import reader, wire
from hlo2trt_plan.weights import bind_weights


@dataclass
class Source:
    module: Module
    options: Options
    data: memoryview
    """The upload without its compression, for the check's reference."""
    form: wire.Form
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
    path = wire.decompressed(module, scratch, limits.decompressed_bytes)
    inner = Path(tempfile.mkdtemp(dir=scratch))  # for a module that is compressed twice
    found = reader.read(path, scratch=inner, name=name, entry=options.entry, limits=limits)
    if weights:
        bind_weights(found, weights, limits)
    path = next(inner.iterdir(), path)
    return Source(found, options, np.memmap(path, mode="r").data, wire.form_of(path), limits, name)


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
    """Of every op, edge, attribute and weight, but of no location.

    It runs beside the build, so it takes the GIL seldom: for one walk, then once for each array.
    """
    module, spelled = source.module, cache(ascii)
    numbers: dict[Value, int] = {}
    arrays: list[Array] = []

    def defined(values: Sequence[Value]) -> list[str]:
        for value in values:
            numbers[value] = len(numbers)
        return [spelled(value.type) for value in values]

    def used(values: Sequence[Value]) -> list[int]:
        return [numbers[value] for value in values]

    def described(op: Written) -> Any:
        return op.name, used(op.operands), plain(op.attrs), plain(op.regions), defined(op.results)

    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(inner) for key, inner in item.items()}
        if isinstance(item, tuple | list):
            return [*map(plain, item)]
        if isinstance(item, Region):
            return defined(item.arguments), [*map(described, written(item))], used(item.results)
        if isinstance(item, np.ndarray):
            arrays.append(item if any(item.strides) else item.flat[:1])
            return spelled(item.dtype), item.shape, any(item.strides)
        return item

    whole = module.entry, module.devices, module.annotations, module.bound, module.functions
    digest = hashlib.sha256(ascii(plain(whole)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
