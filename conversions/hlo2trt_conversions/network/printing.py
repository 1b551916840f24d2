"""A network as text for people: each layer, with the type and shape that TensorRT infers."""

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import TRT_NAMES, ITensor
from hlo2trt_plan.graph.types import TensorType

_DTYPES = {name: dtype for dtype, name in TRT_NAMES.items()}


def network_as_text(net: Network, name: str) -> str:
    network = net.definition
    inputs = [*map(network.get_input, range(network.num_inputs))]
    outputs = [*map(network.get_output, range(network.num_outputs))]
    names = {x.name: f"%{x.name}" for x in inputs + outputs}

    def named(x: ITensor | None) -> str:
        return "-" if x is None else names.setdefault(x.name, f"%{len(names)}")

    def line(index: int) -> str:
        layer = network.get_layer(index)
        results = [*map(layer.get_output, range(layer.num_outputs))]
        operands = ", ".join(named(layer.get_input(i)) for i in range(layer.num_inputs))
        call = f"{net.layer_type(index).name} {operands}".rstrip()
        if results:
            call = f"{', '.join(map(named, results))} = {call} : {' '.join(map(_type, results))}"
        return f"  {call}  // {layer.name}"

    head = f"network @{name}({', '.join(f'{named(x)}: {_type(x)}' for x in inputs)}) {{"
    layers = map(line, range(network.num_layers))
    return "\n".join([head, *layers, f"  return {', '.join(map(named, outputs))}", "}\n"])


def _type(x: ITensor) -> str:
    return str(TensorType(tuple(x.shape), _DTYPES[x.dtype.name]))
