"""Which function of which module each entry is, and the options that apply to it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import EntryOptions, Options
from hlo2trt.weights.files import Array
from hlo2trt_plan.analysis.bounds import Input, axis_names
from hlo2trt_plan.entries import ports
from hlo2trt_plan.entries.ports import Port
from hlo2trt_plan.entries.state import Side, assign_state
from hlo2trt_plan.entries.weights import bind_weights, can_stay_outside
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import UNKNOWN

Read = Callable[[int, str | None, str | None], Module]
"""From an upload's index, the function that must be the entry, and one that may."""

_MAPPINGS = "dims", "dim_names", "value_bounds", "thresholds", "input_names", "output_names"


@dataclass
class Chosen:
    """One program. Entries that differ in nothing but their bounds are its profiles."""

    upload: int
    side: Side
    options: Options
    """With only what applies to it, and its names as lists."""
    profiles: dict[str, list[int]]
    """Those of each of its entries."""


def choose(
    files: Sequence[str], read: Read, options: Options, weights: Mapping[str, Array]
) -> list[Chosen]:
    groups: dict[str, tuple[int, Module, dict[str, EntryOptions]]] = {}
    for name, (upload, own) in _entries([*map(entry_name, files)], options).items():
        function = own.function or options.entry
        module = read(
            upload, function, name if name in options.entries and not own.module else None
        )
        rest = own.model_dump(exclude={"module", "function", "profiles", "dims"})
        group = groups.setdefault(repr((upload, module.entry, rest)), (upload, module, {}))
        group[2][name or entry_name(module.entry + ".")] = own
    modules = [module for _, module, _ in groups.values()]
    warnings = bind_weights(modules, weights)
    if keeps_weights_outside(options, sum(len(x) for *_, x in groups.values())):
        for module in modules if not options.quantize else ():  # which reads their values
            module.opaque = {at for at in module.keys if can_stay_outside(module.bound[at])}

    used = {option: set[str]() for option in (*_MAPPINGS, "profiles")}
    chosen = []
    for upload, module, entries in groups.values():
        side = _side(module, entries, options, used)
        narrowed = _narrowed(side, entries, options, used if len(groups) > 1 else None)
        chosen.append(Chosen(upload, side, narrowed, _profiles(narrowed, entries)))
    chosen[0].side.warnings += warnings
    _require_use(options, used, chosen)
    assign_state([each.side for each in chosen], options.state)
    return chosen


def keeps_weights_outside(options: Options, entries: int) -> bool:
    """Even of one engine, the builder stores many weights once for each profile."""
    by_need = entries > 1 or options.simulatable
    return by_need if options.weight_storage == "auto" else options.weight_storage == "bundle"


def entry_name(file: str) -> str:
    name = PurePosixPath(file.replace("\\", "/")).name.removesuffix(".gz").removesuffix(".zst")
    stem = name.rpartition(".")[0] or name
    return re.sub(r"^[.-]|[^\w.-]", "_", stem, flags=re.ASCII)[:64] or "main"


def _entries(modules: Sequence[str], options: Options) -> dict[str, tuple[int, EntryOptions]]:
    """A lone module's lone entry has no name yet: it takes its function's."""
    if repeated := [name for name in modules if modules.count(name) > 1]:
        raise InvalidOptionsError(f"Two modules are called {repeated[0]}. Rename one of the files.")
    if len(modules) == 1 and not options.entries:
        return {"": (0, EntryOptions())}
    found = {}
    for name, own in options.entries.items():
        module = own.module or (modules[0] if len(modules) == 1 else name)
        module = module if module in modules else entry_name(module)
        if module not in modules:
            raise InvalidOptionsError(
                f"The entry {name} needs a `module`, which is one of: {', '.join(modules)}."
            )
        is_its_name = module == name and len(modules) > 1
        found[name] = (
            modules.index(module),
            own.model_copy(update={"module": module} if is_its_name else {}),
        )
    for index, name in enumerate(modules):
        if index not in (upload for upload, _ in found.values()):
            if name in found:
                raise InvalidOptionsError(f"No entry uses the module {name}.")
            found[name] = index, EntryOptions()
    return dict(sorted(found.items(), key=lambda item: item[1][0]))


def _side(
    module: Module, entries: Mapping[str, EntryOptions], options: Options, used: dict[str, set[str]]
) -> Side:
    own, named = next(iter(entries.values())), []
    found = ports.ports_of(module, by_module=options.names == "module")
    for option, before in zip(("input_names", "output_names"), found):
        given = getattr(own, option)
        if given is not None:
            _require_known(option, given, _known_words(given, before), before)
        else:
            given = getattr(options, option)
            used[option] |= _known_words(given, before)
        named.append(ports.renamed(before, given, option))
    return Side([*entries], module, named[0], named[1])


def _known_words(given: Any, among: Sequence[Port]) -> set[str]:
    return (
        {word for word in given if ports.select(among, word)} if isinstance(given, dict) else set()
    )


def _require_known(option: str, given: Any, known: Collection[str], among: Sequence[Port]) -> None:
    if isinstance(given, dict) and (unknown := [word for word in given if word not in known]):
        raise InvalidOptionsError(
            f"{option} names {unknown[0][:200]}, which no entry has. "
            f"There are: {ports.listed(among)}."
        )


def _narrowed(
    side: Side,
    entries: Mapping[str, EntryOptions],
    options: Options,
    used: dict[str, set[str]] | None,
) -> Options:
    """With `used`, there are other programs, and what this one lacks is left to them."""

    def kept(option: str, given: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
        if used is None:
            return {**given}
        used[option].update(given.keys() & {*names})
        return {name: value for name, value in given.items() if name in names}

    own, inputs = next(iter(entries.values())), [port.name for port in side.inputs]
    dynamic = [port.name for port in side.inputs if UNKNOWN in port.type.shape]
    if used is not None:
        used["dim_names"].update(inputs)
        used["profiles"].update(inputs)
    changes: dict[str, Any] = {
        "input_names": inputs,
        "output_names": [port.name for port in side.outputs],
        "dim_names": kept("dim_names", options.dim_names, dynamic) | own.dim_names,
        "value_bounds": kept("value_bounds", options.value_bounds, inputs) | own.value_bounds,
    }
    changes["thresholds"] = kept("thresholds", options.thresholds, ["*", *changes["output_names"]])
    declared = [Input(port.name, port.type, side.said_of(port)) for port in side.inputs]
    axes = axis_names(declared, options.model_copy(update=changes)) if used else ()
    dims = kept("dims", options.dims, axes)
    profiles = [kept("profiles", profile, dynamic) for profile in options.profiles]
    if used is not None:
        profiles = [x for at, x in enumerate(profiles) if x not in profiles[:at]]
    changes["entries"] = {
        name: EntryOptions(dims=dims | each.dims, profiles=each.profiles or profiles)
        for name, each in entries.items()
    }
    changes["dims"] = {
        x: span for each in changes["entries"].values() for x, span in each.dims.items()
    }
    return options.model_copy(update=changes | {"profiles": profiles})


def _profiles(options: Options, entries: Collection[str]) -> dict[str, list[int]]:
    found, count = {}, 0
    for name in entries:
        own = len(options.entries[name].profiles) or 1
        found[name], count = [*range(count, count + own)], count + own
    return found


def _require_use(options: Options, used: Mapping[str, set[str]], chosen: Sequence[Chosen]) -> None:
    """A lone program's bounds and thresholds are checked where they are applied."""
    side = chosen[-1].side
    _require_known("input_names", options.input_names, used["input_names"], side.inputs)
    _require_known("output_names", options.output_names, used["output_names"], side.outputs)
    given = {option: getattr(options, option) for option in _MAPPINGS[:4]}
    given["profiles"] = [name for profile in options.profiles for name in profile]
    for option, names in given.items() if len(chosen) > 1 else ():
        if unknown := [name for name in names if name not in used[option]]:
            raise InvalidOptionsError(f"{option} names {unknown[0][:200]}, which no entry has.")
