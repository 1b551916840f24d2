"""The limit on folded constants. What the plan leaves unfolded, TensorRT's builder folds itself."""

import math

from hlo2trt.errors import LimitExceededError
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.sizes.expressions import static

_MOST_FROM_AN_IOTA = 2**24
"""The builder leaves more elements to the engine, as those of a long causal mask."""
_VARYING = o.Weight, o.Sizes, o.Rng, o.Dequantize
_NEVER_STORED = o.Constant, o.Iota, o.Move, o.Pad


def require_foldable(body: Region, limits: Limits) -> None:
    from_iota: dict[Value, bool] = {}
    """Of each value that constants alone decide."""
    for op in body.walk():
        if op.is_a(*_VARYING) or not all(x in from_iota for x in op.inputs):
            continue
        counts = op.is_a(o.Iota) or any(from_iota[x] for x in op.inputs)
        for result in op.results:
            if (shape := static(result.shape)) is None:
                continue
            size = math.prod(shape)
            if not (counts and size > _MOST_FROM_AN_IOTA):
                from_iota[result] = counts
                if not op.is_a(*_NEVER_STORED):
                    _require_room(op, size * result.dtype.itemsize, limits.folded_bytes)


def _require_room(op: Op, needed: int, most: int) -> None:
    if needed > most:
        raise LimitExceededError.because(
            op.origin.cause(
                f"{op.origin.op} folds to a constant of {needed:,} bytes; "
                f"the limit is {most:,} (HLO2TRT_MAX_FOLDED_BYTES)."
            )
        )
