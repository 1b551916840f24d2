"""The optimised graph, with what segmentation and the check need to know of it."""

from dataclasses import dataclass, field

from hlo2trt_plan.analysis.bounds import InputBounds
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.analysis.graph import Graph


@dataclass
class Program:
    graph: Graph
    reference: Graph
    """Before any pass that may change a result."""
    bounds: InputBounds
    requirements: list[Requirement]
    output_names: list[str]
    highest_precision: bool
    is_narrowed: bool = False
    """Whether its f64 has become f32."""
    printed: dict[str, str] = field(default_factory=dict)
    """The graph as text after each stage that the options name."""

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.bounds.inputs]
