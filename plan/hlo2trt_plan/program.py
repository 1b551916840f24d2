"""The optimised graph, with what segmentation and the check need to know of it."""

from dataclasses import dataclass, field

from hlo2trt.quantization import Quantization
from hlo2trt_plan.analysis.bounds import InputBounds
from hlo2trt_plan.analysis.equalities import Requirement
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Carried
from hlo2trt_plan.graph.types import Array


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
    state: list[Carried] = field(default_factory=list)
    held: dict[str, o.Layout] = field(default_factory=dict)
    """The inputs and outputs that the graph has in another layout than the module."""
    aliases: dict[str, str] = field(default_factory=dict)
    """For each output that may be written in place, the input that it overwrites."""
    weights: dict[str, Array] = field(default_factory=dict)
    """The graph's last arguments, which the bundle stores."""
    quantization: Quantization | None = None
    """Of all the build's programs."""
    warnings: list[str] = field(default_factory=list)

    @property
    def is_quantized(self) -> bool:
        return bool(self.quantization and any(x.weights for x in self.quantization.layers))

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.bounds.inputs]

    @property
    def argument_names(self) -> list[str]:
        return [*self.input_names, *self.weights]
