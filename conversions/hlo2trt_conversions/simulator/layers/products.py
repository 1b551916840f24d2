"""Matrix products, and attention. They multiply in full f32: TF32 is not modelled."""

import math

import numpy as np

from hlo2trt_conversions.simulator.layers.reductions import softmax_along
from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, narrowing

_LENGTHS = 6
"""The attention layer's input that `key_value_lengths` sets."""


def _for_blas(x: Array) -> Array:
    """NumPy multiplies a matrix that is in neither row nor column order in a slow loop."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


def _product(lhs: Array, rhs: Array) -> Array:
    if lhs.ndim == rhs.ndim > 2 and {*rhs.shape[:-2]} == {1}:  # one product, not one for each batch
        rows = lhs.reshape(math.prod(lhs.shape[:-1]), lhs.shape[-1])
        return _product(rows, rhs.reshape(rhs.shape[-2:])).reshape(*lhs.shape[:-1], rhs.shape[-1])
    return np.asarray(_for_blas(lhs) @ _for_blas(rhs))


@simulates("MATRIX_MULTIPLY")
def matrix_multiply(node: Node) -> Kernel:
    left, right = node.layer.op0.name, node.layer.op1.name
    vector_axes = (-2,) * (left == "VECTOR") + (-1,) * (right == "VECTOR")

    def run(a: Array, b: Array) -> Array:
        a = a[..., None, :] if left == "VECTOR" else a.mT if left == "TRANSPOSE" else a
        b = b[..., None] if right == "VECTOR" else b.mT if right == "TRANSPOSE" else b
        return np.squeeze(_product(a, b), vector_axes)

    return narrowing(run, node.operand(0).dtype)


@simulates("EINSUM")
def einsum(node: Node) -> Kernel:
    equation = node.layer.equation
    return narrowing(lambda *xs: np.einsum(equation, *xs, optimize=True), node.operand(0).dtype)


@simulates("ATTENTION_INPUT")
def attention(node: Node) -> Kernel:
    """The whole computation; the output layer only hands it on. Nothing scales the scores."""
    settings = node.layer.attention
    if any(node.inputs[4:_LENGTHS]):
        raise SimulationError("quantized and packed attention are not simulated")
    normalizes, causal = settings.norm_op.name == "SOFTMAX", causal_kind(settings)
    if node.input(_LENGTHS) and causal != "NONE":
        raise SimulationError("TensorRT does not say where a causal mask ends if keys have lengths")

    def attend(query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        key, value = (each.repeat(query.shape[1] // each.shape[1], 1) for each in (key, value))
        scores = _product(query, key.mT)
        if causal != "NONE":
            rows, columns = scores.shape[-2:]
            mask = np.tri(rows, columns, columns - rows if causal == "LOWER_RIGHT" else 0, bool)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        return _product(softmax_along(scores, -1) if normalizes else scores, value)

    rounded = narrowing(attend, node.operand(0).dtype)

    def run(
        query: Array, key: Array, value: Array, mask: Array | None = None, *rest: Array
    ) -> Array:
        if not node.input(_LENGTHS):
            return np.asarray(rounded(query, key, value, mask))
        rows = []
        for row, end in zip(range(len(query)), rest[_LENGTHS - 4].tolist(), strict=True):
            if not 0 < end <= key.shape[2]:
                raise SimulationError(f"a length of {end} is not within {key.shape[2]} keys")
            own = None if mask is None else mask[[row % len(mask)], ..., :end]
            rows.append(rounded(query[[row]], key[[row], :, :end], value[[row], :, :end], own))
        return np.concatenate(rows)

    return run


def causal_kind(settings: object) -> str:
    """TensorRT 10 has only a flag."""
    if hasattr(settings, "causal_kind"):
        return str(settings.causal_kind.name)
    return "UPPER_LEFT" if getattr(settings, "causal", False) else "NONE"


@simulates("ATTENTION_OUTPUT")
def attention_output(node: Node) -> Kernel:
    return lambda result: result


@simulates("ROTARY_EMBEDDING")
def rotary_embedding(node: Node) -> Kernel:
    interleaved, rotated = node.layer.interleaved, node.layer.rotary_embedding_dim

    def run(x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        if positions is not None:
            if positions.size and positions.min() < 0:
                raise SimulationError("a position is negative")
            cos, sin = cos[positions], sin[positions]
        cos, sin, size = cos[:, None], sin[:, None], rotated or x.shape[-1]
        places = np.arange(size)
        real, imaginary = places.reshape(-1, 2).T if interleaved else places.reshape(2, -1)
        result = x.copy()
        result[..., real] = x[..., real] * cos - x[..., imaginary] * sin
        result[..., imaginary] = x[..., real] * sin + x[..., imaginary] * cos
        return result

    return narrowing(run, node.operand(0).dtype)
