"""Classic TensorRT's plugins, for the custom calls that the options map to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor, carrier
from hlo2trt_conversions.ops.registry import converts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import Array, TensorType
from hlo2trt_plan.stablehlo import strings

_NUMBERS = "FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64"


@converts(o.Plugin)
def plugin(net: Network, op: Op[o.Plugin], *operands: Tensor) -> list[ITensor]:
    trt, kind = net.trt, op.kind
    creator = trt.get_plugin_registry().get_creator(kind.plugin, kind.version, kind.namespace)
    if creator is None:
        raise Refusal(f"no library of the operator's has version {kind.version} of {kind.plugin}")
    types = {field.name: field.type for field in creator.field_names}
    data = field_data(kind.fields, {name: type.name for name, type in types.items()})
    fields = trt.PluginFieldCollection([trt.PluginField(k, x, types[k]) for k, x in data.items()])
    is_v3 = isinstance(creator, trt.IPluginCreatorV3One)
    made = creator.create_plugin(kind.plugin, fields, *[trt.TensorRTPhase.BUILD] * is_v3)
    if made is None:
        raise Refusal(f"the plugin {kind.plugin} does not take those fields")
    net.keep(made, data)
    layer = net.layer("plugin_v3" if is_v3 else "plugin_v2", [*operands], *[[]] * is_v3, made)
    outputs = [*map(layer.get_output, range(layer.num_outputs))]
    if len(outputs) != len(kind.types) or not all(_fits(net, *x) for x in zip(outputs, kind.types)):
        raise Refusal(f"the plugin {kind.plugin} gives other types than the call declares")
    return outputs


def field_data(given: Sequence[tuple[str, Any]], types: Mapping[str, str]) -> dict[str, Array]:
    """Each value in the type that the plugin declares for its field."""
    data: dict[str, Array] = {}
    for name, value in given:
        if name not in types:
            raise Refusal(f"the plugin has no field {name}, only {', '.join(types) or 'none'}")
        if isinstance(value, str) and types[name] == "CHAR":
            data[name] = np.frombuffer(strings.original(value) + b"\0", np.uint8)
        elif not isinstance(value, str) and types[name] in _NUMBERS:
            data[name] = np.array(value).astype(types[name].lower())
        if name not in data or (types[name][0] == "I" and data[name].tolist() != [*value]):
            raise Refusal(f"the plugin's field {name} is {types[name]}, so cannot hold {value}")
    return data


def _fits(net: Network, made: ITensor, type: TensorType) -> bool:
    sizes = tuple(made.shape)
    return (made.dtype, len(sizes)) == (net.type(carrier(type.dtype)), len(type.shape)) and all(
        size in (-1, wanted) for size, wanted in zip(sizes, type.shape) if isinstance(wanted, int)
    )
