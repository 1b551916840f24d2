"""Decides which inputs and outputs are state, and which of several entries' are the same state."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hlo2trt.errors import InvalidOptionsError
from hlo2trt_plan.entries.ports import Port, listed, select
from hlo2trt_plan.graph.module import Annotations, Carried, Module
from hlo2trt_plan.graph.types import UNKNOWN, TensorType


@dataclass
class Side:
    """One program's part in the state."""

    entries: list[str]
    module: Module
    inputs: list[Port]
    outputs: list[Port]
    reads: dict[str, Port] = field(default_factory=dict)
    writes: dict[str, Port] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def said_of(self, port: Port) -> Annotations:
        return self._annotations[port.index]

    def __post_init__(self) -> None:
        self._annotations = [self.module.annotations[at] for at in self.module.inputs]

    def write(self, name: str, output: Port) -> None:
        if self.writes.setdefault(name, output) != output:
            raise InvalidOptionsError(
                f"The state {name} is given two outputs of {self.entries[0]}."
            )

    @property
    def free_outputs(self) -> list[Port]:
        taken = {port.index for port in self.writes.values()}
        return [port for port in self.outputs if port.index not in taken]


def assign_state(sides: Sequence[Side], asked: Sequence[str]) -> None:
    """Fills in each module's `state`."""
    for side in sides:
        for port in (port for port in side.inputs if side.said_of(port).of_global):
            side.reads[port.dotted] = port
            if port.dotted in side.module.stores:
                side.write(port.dotted, side.outputs[side.module.stores[port.dotted]])
    for pair in (word for word in asked if word != "donated"):
        _add_pair(sides, *(part.strip() for part in pair.split("=")))
    if "donated" in asked:
        for side in sides:
            _add_donated(side)
        if not any(side.said_of(port).is_donated for side in sides for port in side.inputs):
            raise InvalidOptionsError(
                "state is `donated`, but no input is. Export with jax.jit's donate_argnums, "
                "or give pairs, as in1=out0."
            )
    if len(sides) > 1:
        _share(sides)
    _require_agreement(sides)
    for side in sides:
        side.module.state = [
            Carried(
                name, *(x[name].index if name in x else None for x in (side.reads, side.writes))
            )
            for name in side.reads | side.writes
        ]


def _name(port: Port) -> str:
    return port.dotted if port.path and port.name == port.numbered else port.name


def _add_pair(sides: Sequence[Side], before: str, after: str) -> None:
    entry, _, result = after.rpartition(":")
    read = [select(side.inputs, before) for side in sides]
    is_numbered = any(port.numbered == before for ports in read for port in ports.values())
    if not any(read):
        raise InvalidOptionsError(
            f"state names the input {before[:200]}; the inputs are: {listed(sides[-1].inputs)}."
        )
    is_written = False
    for side, own in zip(sides, read):
        outputs = select(side.outputs, result) if entry in ("", *side.entries) else {}
        inputs = own or ({} if is_numbered and not entry else next(filter(None, read)))
        if outputs and inputs and _are_alike(inputs, outputs):
            is_written = True
            for rest, port in inputs.items():
                side.write(_name(port), outputs[rest])
        elif outputs and (own or entry):
            raise InvalidOptionsError(
                f"state pairs {before[:200]} with {result[:200]} of {side.entries[0]}, which "
                "differ in structure or type."
                + " To mean one entry's output, write ENTRY:OUTPUT."
                * (len(sides) > 1)
            )
        elif is_numbered:
            continue
        side.reads |= {_name(port): port for port in own.values()}
    if not is_written:
        raise InvalidOptionsError(
            f"state names the output {after[:200]}, but there is none such that is like "
            f"{before[:200]}; the outputs are: {listed(sides[-1].outputs)}."
        )


def _add_donated(side: Side) -> None:
    """JAX gives a donated buffer to the first result of its type, so structure counts for more."""
    marked = [port for port in side.inputs if side.said_of(port).is_donated]
    roots = {port.path[0] for port in marked if port.path}
    dropped = [x for x in side.inputs if side.said_of(x).is_unused and roots & {*x.path[:1]}]
    donated = [port for port in marked + dropped if _name(port) not in side.writes]
    for root, leaves in _by_root(donated).items():
        for rest, output in (_same_structure(root, leaves, side) or {}).items():
            side.write(_name(leaves[rest]), output)
    left = [port for port in marked if _name(port) not in side.writes]
    left.sort(key=lambda port: side.said_of(port).aliases is None)
    choices = {port: [x for x in side.free_outputs if _fit(port.type, x.type)] for port in left}
    for port in left:
        if not (alike := [x for x in choices[port] if x in side.free_outputs]):
            raise InvalidOptionsError(
                f"{_name(port)} is donated, but {side.entries[0]} has no result of its type to "
                "replace it. Give the state as pairs, as in1=out0."
            )
        aliased = [x for x in alike if x.index == side.said_of(port).aliases]
        side.write(_name(port), (aliased or alike)[0])
    side.reads |= {_name(port): port for port in donated if _name(port) in side.writes}
    if guessed := [_name(port) for port in left if len(choices[port]) > 1]:
        pairs = ", ".join(f"{name}={side.writes[name].name}" for name in guessed[:4])
        side.warnings.append(
            f"Several results of {side.entries[0]} have the type of a donated argument, so the "
            f"state is taken to be {pairs}{', ...' * (len(guessed) > 4)}. "
            "Give it as pairs to settle that."
        )


def _by_root(ports: Sequence[Port]) -> dict[str, dict[str, Port]]:
    trees = defaultdict[str, dict[str, Port]](dict)
    for port in (port for port in ports if port.path):
        trees[str(port.path[0])][port.dotted.removeprefix(str(port.path[0]))] = port
    return trees


def _same_structure(root: str, leaves: Mapping[str, Port], side: Side) -> dict[str, Port] | None:
    """The one part of the results that has just these leaves. A lone array needs the name too."""
    rest, free = next(iter(leaves)), side.free_outputs
    starts = {x.dotted.removesuffix(rest) for x in free if x.path and x.dotted.endswith(rest)}
    parts = {
        start: {
            x.dotted.removeprefix(start): x
            for x in side.outputs
            if f"{x.dotted}.".startswith(f"{start}.")
        }
        for start in starts
    }
    alike = {
        start: part
        for start, part in parts.items()
        if _are_alike(leaves, part) and all(x in free for x in part.values())
    }
    named = [part for start, part in alike.items() if start.endswith(f".{root}")]
    found = named or [*alike.values()] * bool(rest)
    return found[0] if len(found) == 1 else None


def _share(sides: Sequence[Side]) -> None:
    """State is matched by name, or in order if the modules give none."""
    nameless = [
        sorted((x for x in side.reads.values() if _name(x) == x.numbered), key=lambda x: x.index)
        for side in sides
    ]
    if len({len(ports) for ports in nameless if ports}) > 1 or (
        any(nameless) and any(side.reads and not ports for side, ports in zip(sides, nameless))
    ):
        raise InvalidOptionsError(
            "The entries' states have no names in common, and differ in number or in having names. "
            "Export with debug information, or name them with each entry's input_names."
        )
    if sum(map(bool, nameless)) > 1:
        for side, ports in zip(sides, nameless):
            names = {port.name: f"state{number}" for number, port in enumerate(ports)}
            side.reads, side.writes = (
                {names.get(name, name): x for name, x in each.items()}
                for each in (side.reads, side.writes)
            )
    known = {name: port for side in sides for name, port in side.reads.items()}
    for side in sides:
        for port in side.inputs:
            if _name(port) in known and _name(port) != port.numbered:
                side.reads.setdefault(_name(port), port)
        side.warnings += _add_fresh_results(side, known)
    for side in sides:
        others = {x for other in sides if other is not side for x in other.reads | other.writes}
        if others and side.reads and others.isdisjoint(side.reads | side.writes):
            side.warnings.append(
                f"{side.entries[0]} shares no state with another entry. If it should, give the "
                "arguments the same names."
            )


def _add_fresh_results(side: Side, known: Mapping[str, Port]) -> Iterator[str]:
    """An entry that starts a state, as a prefill does, may return it without reading any of it."""
    names, entry = {port: name for name, port in known.items()}, side.entries[0]
    read = {name for name, port in side.reads.items() if not side.said_of(port).is_unused}
    for root, leaves in _by_root([*names]).items():
        if any(names[port] in read or names[port] in side.writes for port in leaves.values()):
            continue
        if not (found := _same_structure(root, leaves, side)):
            if _could_be(leaves, side.free_outputs):
                yield (
                    f"{entry} returns arrays like the state {root}, but they do not replace it. "
                    f"If they should, give the state {root}={entry}:OUTPUT."
                )
            continue
        for rest, output in found.items():
            side.write(names[leaves[rest]], output)
        # JAX forgets the name of an argument that it drops.
        unused = [
            x for x in side.inputs if side.said_of(x).is_unused and x not in side.reads.values()
        ]
        for dropped in (x for x in _by_root(unused).values() if _are_alike(leaves, x)):
            side.reads = {names[leaves[rest]]: port for rest, port in dropped.items()} | side.reads
        if not any(isinstance(step, str) for x in found.values() for step in x.path[1:]):
            yield (
                f"{entry} returns a tuple like the state {root}, which is taken to replace it. "
                f"Give the state {root}={entry}:OUTPUT to settle that."
            )


def _could_be(leaves: Mapping[str, Port], outputs: Sequence[Port]) -> bool:
    return all(any(_fit(port.type, x.type) for x in outputs) for port in leaves.values())


def _require_agreement(sides: Sequence[Side]) -> None:
    first: dict[str, tuple[Side, Port]] = {}
    for side in sides:
        for name, port in side.reads.items():
            other, known = first.setdefault(name, (side, port))
            if known.type != port.type:
                raise InvalidOptionsError(
                    f"The state {name} is {known.type} in {other.entries[0]}, "
                    f"but {port.type} in {side.entries[0]}."
                )


def _are_alike(inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> bool:
    return inputs.keys() == outputs.keys() and all(
        _fit(port.type, outputs[rest].type) for rest, port in inputs.items()
    )


def _fit(state: TensorType, result: TensorType) -> bool:
    sizes = zip(state.shape, result.shape)
    same_kind = (state.dtype, len(state.shape)) == (result.dtype, len(result.shape))
    return same_kind and all(size in (other, UNKNOWN) for size, other in sizes)
