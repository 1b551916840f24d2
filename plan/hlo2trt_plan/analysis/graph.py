"""A graph together with what is known about it."""

from dataclasses import dataclass, field

from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Region, Value


@dataclass(eq=False)
class Graph:
    """A whole program in canonical ops, every dimension a number or an expression."""

    body: Region
    facts: Facts
    measured: dict[str, tuple[Value, int]] = field(default_factory=dict)
    """The variables whose value is an element of a tensor: which tensor, and which element."""
    watched: dict[Value, Value] = field(default_factory=dict)
    """For values of an earlier graph, the ones here that should equal them."""
    departures: dict[tuple[Origin, str], None] = field(default_factory=dict)
    """An ordered set of the places where results may differ from the StableHLO spec."""
    notes: dict[tuple[Origin, str], None] = field(default_factory=dict)
    """Likewise of those that were left in a slower form, and why."""
