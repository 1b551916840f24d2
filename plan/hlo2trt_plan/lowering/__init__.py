"""From the ops that the user wrote to the canonical ones, with a formula for every dimension."""

from hlo2trt_plan.lowering import (  # noqa: F401 (each registers its ops)
    calls,
    contraction,
    control,
    custom_calls,
    elementwise,
    indexing,
    layout,
    ragged,
    reduction,
    shapes,
)
from hlo2trt_plan.lowering.lowering import Lowering

__all__ = ["Lowering"]
