"""Reads a network's layers and tensors into plain records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from hlo2trt.errors import Error
from hlo2trt_conversions.simulator.numerics import DTYPES, Array, DType


class SimulationError(Error):
    """The network is malformed, or does something for which TensorRT promises no result."""

    code, status, title = "simulation_failed", 422, "The network could not be simulated"


# The layer types whose class is not simply I<Type>Layer.
_CLASSES = {
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
    "ELEMENTWISE": "IElementWiseLayer",
    "KV_CACHE_UPDATE": "IKVCacheUpdateLayer",
    "LRN": "ILRNLayer",
    "NMS": "INMSLayer",
    "PARAMETRIC_RELU": "IParametricReLULayer",
    "SOFTMAX": "ISoftMaxLayer",
    "TOPK": "ITopKLayer",
}


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    handle: Any = None
    """The ITensor; None for a loop's own counter."""
    producer: "Node | None" = None
    consumers: list["Node"] = field(default_factory=list)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.handle.dtype.name]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """As TensorRT infers it, with -1 for a dynamic size; None where it cannot tell."""
        try:
            return tuple(self.handle.shape)
        except (RuntimeError, ValueError, TypeError):
            return None


@dataclass(eq=False, slots=True)
class Node:
    index: int
    kind: str
    """The name of its LayerType."""
    layer: Any
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    side_table: Mapping[str, Array]

    def __str__(self) -> str:
        return f"{self.kind} layer '{self.layer.name}'"

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def attribute(self, name: str, position: int) -> Any:
        """None if the input at `position` replaces it: TensorRT warns if it is read then."""
        return None if self.input(position) else getattr(self.layer, name)

    def operand(self, position: int) -> Tensor:
        tensor = self.input(position)
        if tensor is None:
            raise SimulationError(f"{self} has no input {position}.")
        return tensor

    def weights(self, attribute: str, key: str) -> Array:
        """A weights attribute, flat. TensorRT does not show bf16, fp8 or int4 ones."""
        held = getattr(self.layer, attribute)
        if isinstance(held, np.ndarray):
            return held
        if held is None or held.size == 0:
            return np.empty(0, self.outputs[0].dtype)
        if key not in self.side_table:
            raise SimulationError(f"its weights are opaque, and '{key}' is not in the side table")
        given = self.side_table[key]
        if given.dtype != DTYPES[held.dtype.name] or given.size != held.size:
            raise SimulationError(
                f"the side table's '{key}' is {given.size} of {given.dtype}, "
                f"but the layer holds {held.size} of {held.dtype.name}"
            )
        return given.reshape(-1)


@dataclass
class Definition:
    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]


def linked(node: Node) -> Node:
    for operand in filter(None, node.inputs):
        operand.consumers.append(node)
    for result in node.outputs:
        result.producer = node
    return node


def read(trt: ModuleType, network: Any, side_table: Mapping[str, Array]) -> Definition:
    tensors: dict[str, Tensor] = {}

    def tensor(handle: Any) -> Tensor:
        name = handle.name
        if name not in tensors:
            tensors[name] = Tensor(name, handle)
        return tensors[name]

    nodes = []
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        kind = trt.ILayer.type.fget(layer).name  # Pooling and activation layers shadow `type`.
        class_name = _CLASSES.get(kind, f"I{kind.title().replace('_', '')}Layer")
        layer.__class__ = getattr(trt, class_name, trt.ILayer)
        handles = map(layer.get_input, range(layer.num_inputs))
        inputs = [None if handle is None else tensor(handle) for handle in handles]
        outputs = [tensor(layer.get_output(each)) for each in range(layer.num_outputs)]
        nodes.append(linked(Node(index, kind, layer, inputs, outputs, side_table)))
    return Definition(
        inputs=[tensor(network.get_input(each)) for each in range(network.num_inputs)],
        outputs=[tensor(network.get_output(each)) for each in range(network.num_outputs)],
        nodes=nodes,
    )
