"""Enlarging by whole factors: nearest from gathers, linear from products with its weights."""

import numpy as np

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import BF16, F16, F32, Array
from plan.simplify import emit
from plan.simplify.builder import Rules

rules = Rules()
_FLOATS = (F32, F16, BF16)


def linear_weights(old: int, new: int) -> Array:
    """[old, new], with half-pixel centres and repeated edges."""
    places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.asarray(np.maximum(0, 1 - abs(places - np.arange(old)[:, None])))


def _resized(x: Value, axis: int, size: int, mode: str) -> Value:
    shape, earlier = emit.replaced(x.shape, axis, size), x.made_by(n.RESIZE)
    if (
        earlier
        and earlier.attrs["mode"] == mode
        and earlier.operands[0].shape[axis] == x.shape[axis]
    ):
        x = earlier.operands[0]
    return emit.op(n.RESIZE, [x], shape, mode=mode)


@rules.on(n.GATHER)
def nearest(op: Op, x: Value, indices: Value) -> Value | None:
    axis, wanted = op.attrs["axis"], indices.array
    old = x.shape[axis]
    if wanted is None or wanted.ndim != 1 or not isinstance(old, int) or x.dtype not in _FLOATS:
        return None
    factor = wanted.size // old
    if factor < 2 or not np.array_equal(wanted, np.repeat(np.arange(old), factor)):
        return None
    return _resized(x, axis, wanted.size, "nearest")


@rules.on(n.MATMUL)
def linear(op: Op, a: Value, b: Value) -> Value | None:
    for x, matrix, axis in ((a, b.array, a.rank - 1), (b, a.array, a.rank - 2)):
        if matrix is None or x.dtype != F32 or matrix.size != np.prod(matrix.shape[-2:]):
            continue
        weights = matrix.reshape(matrix.shape[-2:])
        old, new = (weights := weights if x is a else weights.T).shape
        if new > old and new % old == 0 and weights[0, 0] == 1:
            if np.allclose(weights, linear_weights(old, new), rtol=0, atol=1e-6):
                return _resized(x, axis, new, "linear")
    return None
