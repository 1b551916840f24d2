"""Layers that compute each element from the elements at the same place."""

from collections.abc import Callable

import numpy as np
from scipy.special import erf  # type: ignore[import-untyped,unused-ignore]

from conversions.simulator.layers.registry import simulates
from conversions.simulator.nodes import Node, SimulationError
from conversions.simulator.numerics import DTYPES, Array, Kernel, convert, is_integer, widened


def _check_division(lhs: Array, rhs: Array) -> None:
    lhs, rhs = np.broadcast_arrays(lhs, rhs)
    if not rhs.all():
        raise SimulationError("integer division by zero")
    if ((rhs == -1) & (lhs == np.iinfo(lhs.dtype).min)).any():
        raise SimulationError("integer division of the smallest value by -1")


def _divide(lhs: Array, rhs: Array) -> Array:
    if not is_integer(lhs.dtype):
        return np.asarray(lhs / rhs)
    _check_division(lhs, rhs)
    return np.asarray((lhs - np.fmod(lhs, rhs)) // rhs)


def _floor_divide(lhs: Array, rhs: Array) -> Array:
    if not is_integer(lhs.dtype):
        return np.asarray(np.floor(lhs / rhs))
    _check_division(lhs, rhs)
    return np.asarray(lhs // rhs)


_BINARY: dict[str, Kernel] = {
    "SUM": widened(np.add),
    "SUB": widened(np.subtract),
    "PROD": widened(np.multiply),
    "DIV": widened(_divide),
    "FLOOR_DIV": widened(_floor_divide),
    # C's pow, in doubles. np.power would take a square root for 0.5, which differs at -inf.
    "POW": widened(np.float_power),
    "MIN": widened(np.fmin),
    "MAX": widened(np.fmax),
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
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
    "ROUND": np.rint,
    "ERF": erf,
    # Documented as 1, -1 or 0: neither NaN nor -0 is promised to survive.
    "SIGN": lambda x: (x > 0).astype(x.dtype) - (x < 0),
}
_PREDICATES: dict[str, Kernel] = {"NOT": np.logical_not, "ISINF": np.isinf, "ISNAN": np.isnan}

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, alpha, beta: np.fmax(x, 0),
    "CLIP": lambda x, alpha, beta: np.fmax(alpha, np.fmin(beta, x)),
    "SIGMOID": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, alpha, beta: np.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * x),
    "ELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0),
    "HARD_SIGMOID": lambda x, alpha, beta: np.fmax(0, np.fmin(1, alpha * x + beta)),
    "SCALED_TANH": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "THRESHOLDED_RELU": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "GELU_ERF": lambda x, alpha, beta: 0.5 * x * (1 + erf(x * 0.5**0.5)),
    "GELU_TANH": lambda x, alpha, beta: (
        0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
    ),
}


def _check_alike(lhs: Array, rhs: Array) -> None:
    """NumPy would promote types and ranks; TensorRT does neither."""
    if lhs.dtype != rhs.dtype or lhs.ndim != rhs.ndim:
        raise SimulationError(
            f"operands {lhs.dtype}{list(lhs.shape)} and {rhs.dtype}{list(rhs.shape)} "
            "differ in type or rank"
        )


@simulates("ELEMENTWISE")
def elementwise(node: Node) -> Kernel:
    operation = _BINARY[node.layer.op.name]

    def run(lhs: Array, rhs: Array) -> object:
        _check_alike(lhs, rhs)
        return operation(lhs, rhs)

    return run


@simulates("UNARY")
def unary(node: Node) -> Kernel:
    name = node.layer.op.name
    return _PREDICATES.get(name) or widened(_UNARY[name])


@simulates("ACTIVATION")
def activation(node: Node) -> Kernel:
    function, alpha, beta = _ACTIVATIONS[node.layer.type.name], node.layer.alpha, node.layer.beta
    return widened(lambda x: function(x, alpha, beta))


@simulates("PARAMETRIC_RELU")
def parametric_relu(node: Node) -> Kernel:
    return widened(lambda x, slope: np.where(x >= 0, x, slope * x))


@simulates("SELECT")
def select(node: Node) -> Kernel:
    def run(condition: Array, then: Array, otherwise: Array) -> Array:
        _check_alike(then, otherwise)
        return np.where(condition, then, otherwise)

    return run


@simulates("CAST")
def cast(node: Node) -> Kernel:
    dtype = DTYPES[node.layer.to_type.name]
    return lambda x: convert(x, dtype)


@simulates("IDENTITY", "CONDITIONAL_INPUT", "ATTENTION_OUTPUT")
def identity(node: Node) -> Kernel:
    return lambda x: x


@simulates("ASSERTION")
def assertion(node: Node) -> Kernel:
    message = node.layer.message

    def run(condition: Array) -> tuple[()]:
        if not condition.all():
            raise SimulationError(f"assertion failed: {message}")
        return ()

    return run
