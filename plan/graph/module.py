"""A module as read: its functions in the ops and types that the user wrote."""

from dataclasses import dataclass, field

from hlo2trt.options import Bounds
from plan.graph.ssa import Region
from plan.graph.types import Array


@dataclass
class Annotations:
    """What the module says about one argument of its entry function."""

    name: str | None = None
    shape_bounds: Bounds | None = None
    value_bounds: Bounds | None = None
    dim_names: dict[int, str] = field(default_factory=dict)


@dataclass
class Module:
    functions: dict[str, Region]
    entry: str
    annotations: list[Annotations]
    """One for each argument of the entry function."""
    devices: int = 1
    bound: dict[int, Array] = field(default_factory=dict)
    """Arguments that are constants instead of inputs, by position."""
    text: str | None = None

    @property
    def main(self) -> Region:
        return self.functions[self.entry]

    @property
    def inputs(self) -> list[int]:
        """The positions of the arguments that callers pass."""
        return [i for i in range(len(self.main.arguments)) if i not in self.bound]
