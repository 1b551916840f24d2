"""Elementwise layers and activations. The emulations have already dealt with every edge case."""

from dataclasses import replace

from conversions.network import Network
from conversions.ops.quantization import widen_quantized
from conversions.ops.registry import converts
from conversions.tensors import ITensor, Tensor, carrier
from plan.graph import names as n
from plan.graph.ssa import Op

_BINARY = {
    n.ADD: "SUM",
    n.SUBTRACT: "SUB",
    n.MULTIPLY: "PROD",
    n.DIVIDE: "DIV",
    n.MAXIMUM: "MAX",
    n.MINIMUM: "MIN",
    n.POWER: "POW",
    n.AND: "AND",
    n.OR: "OR",
    n.XOR: "XOR",
}
_UNARY = {
    n.ABS: "ABS",
    n.NEGATE: "NEG",
    n.SIGN: "SIGN",
    n.NOT: "NOT",
    n.EXP: "EXP",
    n.LOG: "LOG",
    n.SQRT: "SQRT",
    n.FLOOR: "FLOOR",
    n.CEIL: "CEIL",
    n.ROUND: "ROUND",
    n.IS_NAN: "ISNAN",
    "stablehlo.sine": "SIN",
    "stablehlo.cosine": "COS",
    "stablehlo.tan": "TAN",
    **{name: name.removeprefix("chlo.").upper() for name in n.KEPT_CHLO},
}
_ACTIVATIONS = {n.TANH: "TANH", n.LOGISTIC: "SIGMOID", n.RELU: "RELU"}
_COMPARISONS = {"LT": "LESS", "GT": "GREATER", "EQ": "EQUAL"}


@converts(*_BINARY)
def binary(net: Network, op: Op, a: Tensor, b: Tensor) -> ITensor:
    return net.binary(_BINARY[op.name], a, b)


@converts(*_UNARY)
def unary(net: Network, op: Op, x: Tensor) -> ITensor:
    return net.unary(_UNARY[op.name], x)


@converts(n.RSQRT)
def rsqrt(net: Network, op: Op, x: Tensor) -> ITensor:
    return net.unary("RECIP", net.unary("SQRT", x))


@converts(n.COMPARE)
def compare(net: Network, op: Op, a: Tensor, b: Tensor) -> ITensor:
    return net.binary(_COMPARISONS[op.attrs["direction"]], a, b)


@converts(n.SELECT)
def select(net: Network, op: Op, test: Tensor, if_true: Tensor, if_false: Tensor) -> ITensor:
    if if_true.shape == if_false.shape == op.result.shape and net.get(if_true) is net.get(if_false):
        return net.get(if_true)  # a select between equal tensors crashes the builder
    return net.add("select", test, if_true, if_false)


@converts(n.CONVERT)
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
    return _activate(net, _ACTIVATIONS[op.name], x)


@converts(n.CLIP)
def clip(net: Network, op: Op, x: Tensor) -> ITensor:
    return _activate(net, "CLIP", x, alpha=op.attrs["low"], beta=op.attrs["high"])


@converts(n.GELU)
def gelu(net: Network, op: Op, x: Tensor) -> ITensor:
    return _activate(net, "GELU_TANH" if op.attrs["approximate"] else "GELU_ERF", x)
