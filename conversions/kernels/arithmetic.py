"""Counts an op's arithmetic. A multiplication with its addition is two operations."""

import math

from plan.analysis.expressions import Dim, product
from plan.graph import names as n
from plan.graph.ssa import Op

PRODUCTS = {n.MATMUL, n.CONVOLUTION, n.BIASED_CONVOLUTION, n.ATTENTION}
_FREE = n.MOVES | {n.CONVERT, n.PAD, n.CONCATENATE, n.GATHER, n.COPY, n.WHILE, n.CASE}


def flops(op: Op) -> Dim:
    """Exact for products; for anything else, one for each element."""
    if op.name == n.MATMUL:
        return 2 * op.result.type.size * op.operands[0].shape[-1]
    if op.name == n.ATTENTION:
        q, k, v = op.operands[:3]
        return 2 * product(q.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1])
    if op.name in PRODUCTS:
        x, kernel = op.operands[:2]
        # A transposed convolution applies its kernel once for each element that it reads.
        places = (x if math.prod(op.attrs["input_dilations"]) > 1 else op.result).shape[2:]
        return 2 * x.shape[0] * product(places) * kernel.type.size
    if op.name in _FREE or not op.operands:
        return 0
    return (op.result if op.name in n.ELEMENTWISE else op.operands[0]).type.size
