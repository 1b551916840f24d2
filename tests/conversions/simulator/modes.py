"""Names the ways in which a network uses each layer type, and reads what the manual says of them.

A converter's test holds the manual true with `assert not undocumented(trt, network)`.
"""

import re
from functools import cache
from pathlib import Path

from hlo2trt_conversions.simulator.layers.products import causal_kind
from hlo2trt_conversions.simulator.nodes import read

MANUAL = Path(__file__).parents[3] / "docs" / "simulator.md"


def calibrated():
    """The modes that a passing ONNX case uses. The calibration test holds this list exact."""
    return _column(0)


def uncalibrated():
    return _column(1)


def undocumented(trt, network):
    return modes(trt, network) - calibrated() - uncalibrated()


@cache
def _column(number):
    rows = re.findall(r"^\| `([A-Z_]+)` \|(.*)\|(.*)\|$", MANUAL.read_text(), re.MULTILINE)
    return {(kind, mode) for kind, *cells in rows for mode in re.findall(r"[\w+]+", cells[number])}


def modes(trt, network):
    """The (layer type, mode) pairs of a network. A layer has one for each feature that it uses."""
    return {
        (node.kind, mode)
        for node in read(trt, network, {}).nodes
        for mode in list(_features(node)) or ["any"]
    }


def _features(node):
    layer = node.layer

    def flags(**conditions):
        return (name for name, holds in conditions.items() if holds)

    match node.kind:
        case "ELEMENTWISE" | "UNARY" | "REDUCE":
            yield layer.op.name
        case "ACTIVATION":
            yield layer.type.name
        case "TRIP_LIMIT" | "LOOP_OUTPUT":
            yield layer.kind.name
        case "ITERATOR":
            yield "reverse" if layer.reverse else "forward"
        case "FILL":
            yield layer.operation.name
        case "SLICE" | "SCATTER":
            yield layer.mode.name
        case "GATHER":
            yield layer.mode.name + ("+batch" if layer.num_elementwise_dims else "")
        case "TOPK":
            yield layer.op.name
            yield from flags(dynamic_k=node.input(1))
        case "CUMULATIVE":
            yield layer.op.name
            yield from flags(exclusive=layer.exclusive, reverse=layer.reverse)
        case "MATRIX_MULTIPLY":
            yield from (layer.op0.name, layer.op1.name)
        case "NORMALIZATION":
            version = "v2" if getattr(layer, "is_v2", False) else "v1"
            yield version + ("+groups" if layer.num_groups > 1 else "")
        case "CONVOLUTION" | "DECONVOLUTION":
            yield from (layer.padding_mode.name, f"{len(layer.stride_nd)}d")
            yield "tensor_kernel" if node.input(1) else "weights"
            yield from flags(
                groups=layer.num_groups > 1,
                dilation=max(layer.dilation_nd) > 1,
                bias=node.input(2) or getattr(layer.bias, "size", 0),
            )
        case "POOLING":
            yield from (layer.type.name, layer.padding_mode.name, f"{len(layer.stride_nd)}d")
            if layer.type.name != "MAX":
                yield from flags(counts_padding=not layer.average_count_excludes_padding)
        case "RESIZE":
            yield from (layer.resize_mode.name, layer.coordinate_transformation.name)
            if layer.resize_mode.name == "NEAREST":
                yield layer.nearest_rounding.name
        case "QUANTIZE" | "DEQUANTIZE":
            stored = node.outputs[0] if node.kind == "QUANTIZE" else node.operand(0)
            yield stored.handle.dtype.name
            scale = node.operand(1).shape
            yield "tensor" if set(scale) <= {1} else "axis" if len(scale) == 1 else "block"
        case "ATTENTION_INPUT":
            yield layer.attention.norm_op.name
            if node.input(3):
                yield "boolean_mask" if node.operand(3).dtype == bool else "additive_mask"
            yield from {causal_kind(layer.attention)} - {"NONE"}
            yield from flags(grouped_query=node.operand(0).shape[1] != node.operand(1).shape[1])
            yield from flags(lengths=node.input(6))
