"""Joins the programs' manifests and plans into the bundle's, and writes what they share."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hlo2trt.errors import InvalidOptionsError, UnsupportedError
from hlo2trt.manifest import (
    Entry,
    Manifest,
    Segment,
    State,
    Stored,
    Weights,
    WeightSource,
    WeightTensor,
)
from hlo2trt.recipes import Recipe
from hlo2trt.report import Plan
from hlo2trt.weights import safetensors, storing
from hlo2trt_conversions import simulator
from hlo2trt_conversions.driver import digests, targets
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.sharing.weights import Store


def joined_manifest(parts: Sequence[Manifest]) -> Manifest:
    segments, entries, states = list[Segment](), dict[str, Entry](), dict[str, State]()
    for part in parts:
        own = [*range(len(segments), len(segments) + len(part.segments))]
        entries |= {
            name: x.model_copy(update={"segments": own}) for name, x in part.entries.items()
        }
        segments += part.segments
        read = {use.state for entry in part.entries.values() for use in entry.state if use.input}
        states |= {x.name: x for x in part.state if x.name in read or x.name not in states}
    options = parts[0].options | {"tf32": any(part.options["tf32"] for part in parts)}
    changes = {"segments": segments, "entries": entries, "state": [*states.values()]}
    version = max(part.format_version for part in parts)
    target = targets.joined([part.target for part in parts])
    return parts[0].model_copy(
        update=changes | {"options": options, "format_version": version, "target": target}
    )


def joined_plan(parts: Sequence[Plan], manifest: Manifest, store: Store) -> Plan:
    def each_once(field: str) -> list[object]:
        return [*{str(x): x for part in parts for x in getattr(part, field)}.values()]

    changes = {field: each_once(field) for field in ("departures", "notes", "warnings")}
    return parts[0].model_copy(
        update={
            **changes,
            "segments": [segment for part in parts for segment in part.segments],
            "module": "".join(part.module for part in parts),
            "graphs": {x: "".join(part.graphs[x] for part in parts) for x in parts[0].graphs},
            "entries": manifest.entries,
            "state": manifest.state,
            "weight_bytes": sum(array.nbytes for array in store.arrays.values()) or None,
        }
    )


def write_file(data: memoryview, spec: Segment | Stored, folder: Path) -> None:
    with ThreadPoolExecutor(1) as aside:
        written = aside.submit((folder / spec.file).write_bytes, data)
        spec.sha256, spec.bytes = hashlib.sha256(data).hexdigest(), written.result()


def write_network(conversion: Conversion, spec: Segment, folder: Path) -> None:
    net = conversion.net
    content = simulator.stored(simulator.read(net.trt, net.definition, net.weights))
    net.backend.take_errors()  # of attributes that a layer does not have set
    spec.network = Stored(file=f"{Path(spec.file).stem}.network.json", sha256="", bytes=0)
    write_file(memoryview(content), spec.network, folder)


def write_weights(source: Source, store: Store, manifest: Manifest, folder: Path) -> None:
    arrays, recipes, initial = dict(store.arrays), dict(store.recipes), _initial_values(source)
    for state in (state for state in manifest.state if state.name in initial):
        state.initial, (array, key) = f"initial:{state.name}", initial[state.name]
        arrays[state.initial] = array
        recipes |= {state.initial: Recipe(op="weight", text=key)} if key else {}
    if not arrays:
        return
    tensors = [
        WeightTensor(name=name, dtype=x.dtype.name, shape=[*x.shape], recipe=recipes.get(name))
        for name, x in sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    ]
    with (folder / (name := "weights.safetensors")).open("wb") as file:
        sha256, length = storing.write(file, tensors, lambda tensor: arrays[tensor.name])
    manifest.weights = Weights(
        file=name, sha256=sha256, bytes=length, tensors=tensors, sources=_sources(source)
    )


def _initial_values(source: Source) -> dict[str, tuple[Array, str | None]]:
    """Of the states that do not start as zeros, with the key of any that is a weight."""
    found: dict[str, tuple[Array, str | None]] = {}
    for side in (each.side for each in source.every):
        for name, port in side.reads.items():
            if (held := side.said_of(port).of_global) and held.value is not None:
                if (
                    found.setdefault(name, (held.value, held.key))[0].tobytes()
                    != held.value.tobytes()
                ):
                    raise InvalidOptionsError(f"The modules give the global {name} two values.")
    found = {name: (x, key) for name, (x, key) in found.items() if key or x.tobytes().strip(b"\0")}
    if odd := [name for name, (x, _) in found.items() if x.dtype.name not in safetensors.CODES]:
        raise UnsupportedError(f"The global {odd[0]} has a type that a bundle cannot store.")
    return found


def _sources(source: Source) -> list[WeightSource]:
    found = {
        key: WeightSource(key=key, argument=name, dtype=x.dtype.name, shape=[*x.shape])
        for name, (x, key) in _initial_values(source).items()
        if key
    }
    for module in (each.module for each in source.every):
        for at, key in module.keys.items():
            array, is_fixed = module.bound[at], at not in module.opaque
            if key not in found or is_fixed:
                found[key] = WeightSource(
                    key=key,
                    argument=module.argument_name(at),
                    dtype=array.dtype.name,
                    shape=[*array.shape],
                    sha256=storing.digest_of(array) if is_fixed else None,
                )
    return [found[key] for key in digests.from_files(source) if key in found]
