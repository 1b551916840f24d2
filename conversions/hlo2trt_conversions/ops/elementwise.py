"""Elementwise layers and activations. The emulations have already dealt with every edge case."""

from dataclasses import replace

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Tensor, carrier
from hlo2trt_conversions.ops.quantization import widen_quantized
from hlo2trt_conversions.ops.registry import converts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op

_Layers = dict[type[o.Kind], str]
_BINARY: _Layers = {
    o.Add: "SUM",
    o.Subtract: "SUB",
    o.Multiply: "PROD",
    o.Divide: "DIV",
    o.Maximum: "MAX",
    o.Minimum: "MIN",
    o.Power: "POW",
    o.And: "AND",
    o.Or: "OR",
    o.Xor: "XOR",
}
_UNARY: _Layers = {
    o.Abs: "ABS",
    o.Negate: "NEG",
    o.Sign: "SIGN",
    o.Not: "NOT",
    o.Exp: "EXP",
    o.Log: "LOG",
    o.Sqrt: "SQRT",
    o.Floor: "FLOOR",
    o.Ceil: "CEIL",
    o.Round: "ROUND",
    o.IsNan: "ISNAN",
    o.Sine: "SIN",
    o.Cosine: "COS",
    o.Tan: "TAN",
    o.Erf: "ERF",
    o.Asin: "ASIN",
    o.Acos: "ACOS",
    o.Atan: "ATAN",
    o.Cosh: "COSH",
}
_ACTIVATIONS: _Layers = {o.Tanh: "TANH", o.Logistic: "SIGMOID", o.Relu: "RELU"}
_COMPARISONS = {"LT": "LESS", "GT": "GREATER", "EQ": "EQUAL"}


@converts(*_BINARY)
def binary(net: Network, op: Op, a: Tensor, b: Tensor) -> ITensor:
    return net.binary(_BINARY[type(op.kind)], a, b)


@converts(*_UNARY)
def unary(net: Network, op: Op, x: Tensor) -> ITensor:
    return net.unary(_UNARY[type(op.kind)], x)


@converts(o.Rsqrt)
def rsqrt(net: Network, op: Op, x: Tensor) -> ITensor:
    return net.unary("RECIP", net.unary("SQRT", x))


@converts(o.Compare)
def compare(net: Network, op: Op[o.Compare], a: Tensor, b: Tensor) -> ITensor:
    return net.binary(_COMPARISONS[op.kind.direction], a, b)


@converts(o.Select)
def select(net: Network, op: Op, test: Tensor, if_true: Tensor, if_false: Tensor) -> ITensor:
    if if_true.shape == if_false.shape == op.result.shape and net.get(if_true) is net.get(if_false):
        return net.get(if_true)  # a select between equal tensors crashes the builder
    return net.add("select", test, if_true, if_false)


@converts(o.Convert)
def convert(net: Network, op: Op, x: Tensor) -> Tensor | ITensor:
    dtype = op.result.dtype
    if widened := widen_quantized(net, x, dtype):
        return widened
    if carrier(dtype) == carrier(x.dtype):
        return (
            replace(x, dtype=dtype)
            if x.shuffle
            else Tensor(x.shape, dtype, make=lambda: net.get(x))
        )
    return net.cast(net.get(x), carrier(dtype))


def _activate(net: Network, kind: str, x: Tensor, **settings: float) -> ITensor:
    return net.add("activation", x, getattr(net.trt.ActivationType, kind), **settings)


@converts(*_ACTIVATIONS)
def activation(net: Network, op: Op, x: Tensor) -> ITensor:
    return _activate(net, _ACTIVATIONS[type(op.kind)], x)


@converts(o.Clip)
def clip(net: Network, op: Op[o.Clip], x: Tensor) -> ITensor:
    return _activate(net, "CLIP", x, alpha=op.kind.low, beta=op.kind.high)


@converts(o.Gelu)
def gelu(net: Network, op: Op[o.Gelu], x: Tensor) -> ITensor:
    return _activate(net, "GELU_TANH" if op.kind.approximate else "GELU_ERF", x)
