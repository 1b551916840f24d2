"""An entry's inputs and outputs: what each is called, and what a user's word for some means."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import Names
from hlo2trt.weights.files import dotted, path_of
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import TensorType

_LONGEST_NAME = 128


@dataclass(frozen=True)
class Port:
    index: int
    numbered: str
    """`in0`, `out1`."""
    name: str
    path: tuple[str | int, ...]
    """Empty if the module does not tell."""
    type: TensorType

    @property
    def dotted(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def own_name(self) -> str:
        """The module's, without a leading `result` where a word follows."""
        is_keyed = self.path[:1] == ("result",) and [*map(type, self.path[1:2])] == [str]
        return self.dotted.removeprefix("result." * (is_keyed and self.numbered[0] == "o"))


def ports_of(module: Module, *, by_module: bool) -> tuple[list[Port], list[Port]]:
    """Globals have their own names whatever `by_module` says."""
    inputs, outputs, named = [], [], list[Port]()
    for index, position in enumerate(module.inputs):
        said, type = module.annotations[position], module.main.arguments[position].type
        path = (said.name or "",) if said.of_global else _argument_path(said.name or "")
        inputs.append(Port(index, f"in{index}", f"in{index}", path, type))
        named += inputs[-1:] * (by_module or bool(said.of_global))
    stored = {index: name for name, index in module.stores.items()}
    for index, (result, name) in enumerate(zip(module.main.results, module.result_names)):
        path = (stored[index], "next") if index in stored else tuple(path_of(name or ""))
        outputs.append(Port(index, f"out{index}", f"out{index}", path, result.type))
        named += outputs[-1:] * (by_module or index in stored)
    taken = {_legal(port.dotted) for port in inputs}
    names = {
        port.numbered: _legal(port.dotted if _legal(port.own_name) in taken else port.own_name)
        for port in named
    }
    counts = Counter([*names.values(), *(port.numbered for port in inputs + outputs)])
    usable = {numbered: name for numbered, name in names.items() if name and counts[name] == 1}
    inputs, outputs = (
        [replace(port, name=usable.get(port.numbered, port.name)) for port in ports]
        for ports in (inputs, outputs)
    )
    return inputs, outputs


def _argument_path(name: str) -> tuple[str | int, ...]:
    """Each of a function's `*args` and `**kwargs` is an argument of its own."""
    match path_of(name):
        case ["args", int(position), *rest]:
            return f"arg{position}", *rest
        case ["kwargs", str(keyword), *rest]:
            return keyword, *rest
        case path:
            return tuple(path)


def _legal(name: str) -> str:
    name = re.sub(r"^(?=[\d.])|[^\w.]", "_", name, flags=re.ASCII)
    return name if len(name) <= _LONGEST_NAME else ""


def select(ports: Sequence[Port], word: str) -> dict[str, Port]:
    """The one that it names, or else all below it, by the rest of their paths, as `.0.k`."""
    if exact := [port for port in ports if word in (port.name, port.numbered)]:
        return {"": min(exact, key=lambda port: port.name != word)}
    start, found = dotted(word), {}
    for port in ports:
        for spelling in (port.name, port.dotted, port.own_name):
            if f"{spelling}.".startswith(f"{start}.") and start:
                found[spelling.removeprefix(start)] = port
                break
    return found


def renamed(ports: Sequence[Port], given: Names | None, option: str) -> list[Port]:
    """A mapping's words that name no port are passed over."""
    if isinstance(given, Mapping):
        names = {
            port.index: _legal(new + rest) or port.name
            for word, new in given.items()
            for rest, port in select(ports, word).items()
        }
        return [replace(port, name=names.get(port.index, port.name)) for port in ports]
    if given is not None and len(given) != len(ports):
        raise InvalidOptionsError(
            f"{option} has {len(given)} names, but the module has {len(ports)} "
            f"{option.removesuffix('_names')}s."
        )
    return [replace(port, name=name) for port, name in zip(ports, given)] if given else [*ports]


def listed(ports: Sequence[Port]) -> str:
    """For an error."""
    words = [f"{x.name} ({x.dotted})" if x.path and x.dotted != x.name else x.name for x in ports]
    return ", ".join(words[:12]) + ", ..." * (len(words) > 12) or "none"
