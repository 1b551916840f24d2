"""Matrix products, and the layers built from them."""

import numpy as np

from conversions.simulator.layers.reduction import softmax_along
from conversions.simulator.layers.registry import simulates
from conversions.simulator.nodes import Node, SimulationError
from conversions.simulator.numerics import Array, Kernel, widened


def _for_blas(x: Array) -> Array:
    """NumPy multiplies a matrix that is in neither row nor column order in a slow loop."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


def _product(lhs: Array, rhs: Array) -> Array:
    return np.asarray(_for_blas(lhs) @ _for_blas(rhs))


@simulates("MATRIX_MULTIPLY")
def matrix_multiply(node: Node) -> Kernel:
    left, right = node.layer.op0.name, node.layer.op1.name
    vector_axes = (-2,) * (left == "VECTOR") + (-1,) * (right == "VECTOR")

    def matrix(x: Array, operation: str, vector_axis: int) -> Array:
        if operation == "VECTOR":
            return np.expand_dims(x, vector_axis)
        return x.mT if operation == "TRANSPOSE" else x

    def run(lhs: Array, rhs: Array) -> Array:
        return _product(matrix(lhs, left, -2), matrix(rhs, right, -1)).squeeze(vector_axes)

    return widened(run)


@simulates("EINSUM")
def einsum(node: Node) -> Kernel:
    equation = node.layer.equation
    return widened(lambda *operands: np.einsum(equation, *operands, optimize=True))


@simulates("ATTENTION_INPUT")
def attention(node: Node) -> Kernel:
    """All of the attention; its output layer only passes the result on. Nothing is scaled."""
    settings = node.layer.attention
    normalize = settings.norm_op.name == "SOFTMAX"
    if hasattr(settings, "causal_kind"):
        causal = settings.causal_kind.name
    else:
        causal = "UPPER_LEFT" if settings.causal else "NONE"
    if any(node.inputs[4:]):
        raise SimulationError("packed, length-limited and quantized attention are not simulated")

    def run(query: Array, key: Array, value: Array, mask: Array | None = None, *_: None) -> Array:
        sharing = query.shape[1] // key.shape[1]
        if sharing != 1:
            key, value = key.repeat(sharing, 1), value.repeat(sharing, 1)
        scores = _product(query, key.mT)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + mask
        if causal != "NONE":
            rows, columns = scores.shape[-2:]
            offset = columns - rows if causal == "LOWER_RIGHT" else 0
            scores = np.where(np.tri(rows, columns, offset, np.bool_), scores, -np.inf)
        return _product(softmax_along(scores, -1) if normalize else scores, value)

    return widened(run)


@simulates("ROTARY_EMBEDDING")
def rotary_embedding(node: Node) -> Kernel:
    interleaved, rotated = node.layer.interleaved, node.layer.rotary_embedding_dim

    def run(x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        if positions is not None:
            if positions.size and positions.min() < 0:
                raise SimulationError("a position is negative")
            cos, sin = cos[positions], sin[positions]
        cos, sin, size = cos[:, None], sin[:, None], rotated or x.shape[-1]
        if interleaved:
            real, imaginary = np.s_[..., 0:size:2], np.s_[..., 1:size:2]
        else:
            real, imaginary = np.s_[..., : size // 2], np.s_[..., size // 2 : size]
        result = x.copy()
        result[real] = x[real] * cos - x[imaginary] * sin
        result[imaginary] = x[real] * sin + x[imaginary] * cos
        return result

    return widened(run)
