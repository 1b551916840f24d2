"""From the ops that the user wrote to the canonical ones, with a formula for every dimension."""

from plan.simplify.lowering import (  # noqa: F401 (each registers its ops)
    calls,
    contraction,
    control,
    elementwise,
    indexing,
    layout,
    reduction,
    shapes,
)
from plan.simplify.lowering.lowering import Lowering

__all__ = ["Lowering"]
