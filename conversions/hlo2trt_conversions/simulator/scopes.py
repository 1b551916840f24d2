"""Finds which layers are live, and which loop or conditional each lies in.

TensorRT records only the boundary layers. As in its builder, a layer is inside a construct when it
depends on one of the construct's entries; anything else is computed once, outside.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from hlo2trt_conversions.simulator.nodes import Definition, Node, SimulationError

_LOOP_BOUNDARIES = {"RECURRENCE", "ITERATOR", "TRIP_LIMIT", "LOOP_OUTPUT"}
_CONDITIONAL_BOUNDARIES = {"CONDITIONAL_INPUT", "CONDITION", "CONDITIONAL_OUTPUT"}
ENTRIES = {"RECURRENCE", "ITERATOR", "CONDITIONAL_INPUT"}
EXITS = {"LOOP_OUTPUT", "CONDITIONAL_OUTPUT"}
CONTROLS = {"TRIP_LIMIT", "CONDITION"}


@dataclass(eq=False)
class Construct:
    """A loop or a conditional."""

    is_loop: bool
    name: str
    boundary: list[Node] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{'loop' if self.is_loop else 'conditional'} '{self.name}'"

    @property
    def index(self) -> int:
        return self.boundary[0].index

    def layers(self, *kinds: str) -> list[Node]:
        return [node for node in self.boundary if node.kind in kinds]


Unit = Node | Construct
Scope = Construct | None


class Scopes:
    def __init__(self, definition: Definition) -> None:
        self.owner = _group_boundaries(definition.nodes)
        constructs = list(dict.fromkeys(self.owner.values()))

        around: dict[Unit, list[Construct]] = defaultdict(list)
        for construct in constructs:
            for unit in self._members(construct):
                around[unit].append(construct)
        depth = {construct: len(around.get(construct, ())) for construct in constructs}
        self._parent = {unit: max(outer, key=depth.__getitem__) for unit, outer in around.items()}
        for construct in constructs:
            parent = self.parent(construct)
            if parent is not None and depth[parent] >= depth[construct]:
                raise SimulationError(f"{construct} and {parent} are not properly nested.")

        assertions = [node for node in definition.nodes if node.kind == "ASSERTION"]
        self.effects: dict[Scope, list[Unit]] = defaultdict(list)
        """What each scope must run though nothing reads it: assertions, and what holds them."""
        for assertion in assertions:
            effect: Unit | None = assertion
            while effect is not None:
                self.effects[self.parent(effect)].append(effect)
                effect = self.parent(effect)

        roots = [tensor.producer for tensor in definition.outputs if tensor.producer]
        live = self._live(roots + assertions)
        for construct in constructs:
            construct.boundary = [node for node in construct.boundary if node in live]

    def parent(self, unit: Unit) -> Scope:
        return self._parent.get(unit)

    def _members(self, construct: Construct) -> set[Unit]:
        members: set[Unit] = set()
        pending = construct.layers(*ENTRIES)
        while pending:
            for tensor in pending.pop().outputs:
                for consumer in tensor.consumers:
                    unit: Unit = self.owner.get(consumer, consumer)
                    if unit is not construct and unit not in members:
                        members.add(unit)
                        pending += unit.boundary if isinstance(unit, Construct) else [unit]
        return members

    def _live(self, pending: list[Node]) -> set[Node]:
        live: set[Node] = set()
        while pending:
            node = pending.pop()
            if node not in live:
                live.add(node)
                pending += [each.producer for each in node.inputs if each and each.producer]
                if node in self.owner:
                    pending += self.owner[node].layers(*CONTROLS)
        return live


def _group_boundaries(nodes: list[Node]) -> dict[Node, Construct]:
    by_handle: dict[object, Construct] = {}
    owner = {}
    for node in nodes:
        is_loop = node.kind in _LOOP_BOUNDARIES
        if is_loop or node.kind in _CONDITIONAL_BOUNDARIES:
            handle = node.layer.loop if is_loop else node.layer.conditional
            owner[node] = by_handle.setdefault(handle, Construct(is_loop, handle.name))
            owner[node].boundary.append(node)
    return owner
