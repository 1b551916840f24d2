"""Layers that treat each element alone."""

from collections.abc import Callable

import numpy as np
from scipy.special import erf, expit

from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, convert, is_integer, narrowing


def _check_divisor(a: Array, b: Array) -> None:
    if not b.all() and a.size:
        raise SimulationError("an integer is divided by zero")


def _divide_integers(a: Array, b: Array) -> Array:
    _check_divisor(a, b)
    floor = a // b
    return np.where((floor < 0) & (floor * b != a), floor + 1, floor)


def _through_f32(kernel: Kernel, a: Array, b: Array) -> Array:
    """Exact only below 2**24."""
    return convert(kernel(a.astype(np.float32), b.astype(np.float32)), a.dtype)


def _floor_divide_integers(a: Array, b: Array) -> Array:
    """As reported from a GPU, where 18542495 modulo 32 came out as -1."""
    _check_divisor(a, b)
    return _through_f32(_BINARY["FLOOR_DIV"], a, b)


def _integer_power(a: Array, b: Array) -> Array:
    if (b < 0).any():
        raise SimulationError("an integer is raised to a negative power")
    return _through_f32(np.power, a, b)


_BINARY: dict[str, Kernel] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": np.divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b),
    "POW": np.power,
    "MAX": np.fmax,  # TensorRT does not promise to propagate NaN.
    "MIN": np.fmin,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}
_INTEGER_BINARY = _BINARY | {
    "DIV": _divide_integers,
    "FLOOR_DIV": _floor_divide_integers,
    "POW": _integer_power,
}

_UNARY: dict[str, Kernel] = {
    "EXP": np.exp,
    "LOG": np.log,
    "SQRT": np.sqrt,
    "RECIP": np.reciprocal,
    "ABS": np.abs,
    "NEG": np.negative,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "ERF": erf,
    "NOT": np.logical_not,
    "SIGN": lambda x: (x > 0).astype(x.dtype) - (x < 0),  # Keeps neither NaN nor -0.
    "ROUND": np.rint,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, a, b: np.fmax(x, 0),
    "SIGMOID": lambda x, a, b: expit(x),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(b * x, 0),
    "CLIP": lambda x, a, b: np.fmax(a, np.fmin(b, x)),
    "HARD_SIGMOID": lambda x, a, b: np.fmax(0, np.fmin(1, a * x + b)),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: 0.5 * x * (1 + erf(0.5**0.5 * x)),
    "GELU_TANH": lambda x, a, b: (
        0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (0.044715 * x * x * x + x)))
    ),
}


@simulates("ELEMENTWISE")
def elementwise(node: Node) -> Kernel:
    dtype, other = node.operand(0).dtype, node.operand(1).dtype
    if dtype != other:
        raise SimulationError(f"its operands are {dtype} and {other}")
    table = _INTEGER_BINARY if is_integer(dtype) else _BINARY
    return narrowing(table[node.layer.op.name], dtype)


@simulates("UNARY")
def unary(node: Node) -> Kernel:
    return narrowing(_UNARY[node.layer.op.name], node.operand(0).dtype)


@simulates("ACTIVATION")
def activation(node: Node) -> Kernel:
    function, alpha, beta = _ACTIVATIONS[node.layer.type.name], node.layer.alpha, node.layer.beta
    return narrowing(lambda x: function(x, alpha, beta), node.operand(0).dtype)


@simulates("PARAMETRIC_RELU")
def parametric_relu(node: Node) -> Kernel:
    return narrowing(lambda x, slope: np.where(x >= 0, x, slope * x), node.operand(0).dtype)


@simulates("SELECT")
def select(node: Node) -> Kernel:
    return np.where


@simulates("CAST")
def cast(node: Node) -> Kernel:
    dtype = node.outputs[0].dtype
    return lambda x: convert(x, dtype)


@simulates("IDENTITY", "CONDITIONAL_INPUT")
def identity(node: Node) -> Kernel:
    return lambda x: x


@simulates("ASSERTION")
def assertion(node: Node) -> Kernel:
    message = node.layer.message

    def run(condition: Array) -> tuple[()]:
        if not condition.all():
            raise SimulationError(f"the assertion failed: {message}")
        return ()

    return run
