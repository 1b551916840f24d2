"""The digests of a source: the manifest's, and the fingerprint that the service caches by.

They are computed once, beside the build, and take the GIL seldom: for one walk, then once for each
array.
"""

import hashlib
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hlo2trt.figures import Digests
from hlo2trt.weights import hashing
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph.module import Annotations, Global, Module, Written, written
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import BOOL, Array, is_integer

_LARGEST_TABLE_OF_INDICES = 4096
_hashing = threading.Lock()


def start(source: Source) -> None:
    """Hashes on another thread, so that `of` need not wait."""
    threading.Thread(target=of, args=[source], daemon=True).start()


def of(source: Source) -> Digests:
    with _hashing:
        source.digests = source.digests or _digests(source)
        return source.digests


def fingerprint(source: Source) -> str:
    """Of every op, edge, attribute and weight, but of no location.

    It covers the digests, so they are true of any module that the cache answers for.
    """
    whole = [
        ([*map(_said, module.annotations)], sorted(module.bound), sorted(module.keys))
        + (module.result_names, module.stores, module.keys, each.side.entries) * each.needs_runner
        + (module.result_names,)
        * (each.asked.names == "module" or isinstance(each.asked.output_names, dict))
        for each in source.every
        for module in [each.module]
    ]
    return _sha256((of(source), whole))


def from_files(source: Source) -> dict[str, Array]:
    """The weight files' tensors by key, in the order of the arguments that take them."""
    found: dict[str, Array] = {}
    for module in (each.module for each in source.every):
        found |= {key: array for key, array in _given(module) if key}
    return found


def _digests(source: Source) -> Digests:
    weights: list[Array] = []
    graphs = [_graph(each.module, weights) for each in source.every]
    constants = hashing.joined(map(hashing.of_array, weights))
    return Digests(
        module=_sha256(graphs),
        weights=hashing.joined([constants, *map(hashing.of_array, from_files(source).values())]),
        constants=constants,
    )


def _given(module: Module) -> list[tuple[str | None, Array]]:
    """The values of arguments and of globals, each with its key if it came from a weight file."""
    found = []
    for at, said in enumerate(module.annotations):
        if at in module.bound:
            found.append((module.keys.get(at), module.bound[at]))
        elif said.of_global and said.of_global.value is not None:
            found.append((said.of_global.key, said.of_global.value))
    return found


def _graph(module: Module, weights: list[Array]) -> Any:
    """As plain values. Its weights are added to the list instead."""
    spelled = cache(ascii)
    numbers: dict[Value, int] = {}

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
            if is_weight := _is_weight(item):
                weights.append(item)
            values = item.flat[:1] if hashing.is_one_value(item) else item
            return spelled(item.dtype), item.shape, is_weight or values.tobytes()
        return item

    arguments = [
        (x.shape_bounds, x.value_bounds, x.dim_names, x.is_donated, x.aliases)
        for x in module.annotations
    ]
    own = [array for key, array in _given(module) if not key]
    return plain([module.entry, module.devices, arguments, module.stores, module.functions, own])


def _is_weight(array: Array) -> bool:
    """Scalars, sizes and small tables of indices belong to the module."""
    may_index = array.dtype == BOOL or (is_integer(array.dtype) and array.itemsize > 1)
    return array.size > _LARGEST_TABLE_OF_INDICES if may_index else bool(array.ndim)


def _said(annotations: Annotations) -> dict[str, Any]:
    """All that the module says of an argument, but for a global's value."""
    held: Global | None = annotations.of_global
    return vars(annotations) | {"of_global": held and vars(held) | {"value": held.value is None}}


def _sha256(plain: Any) -> str:
    return hashlib.sha256(ascii(plain).encode()).hexdigest()
