"""Finds the patterns that TensorRT has layers for.

Each rewrite is an identity of real numbers that holds at every size, under its precondition. It may
skip the module's roundings between the ops that it joins, as XLA may, but it adds no coarser one.
"""

from hlo2trt_plan.raising import (
    activations,
    attention,
    indices,
    norms,
    quantization,
    reductions,
    resize,
)
from hlo2trt_plan.simplify.rules import Rules

_FAMILIES = reductions, indices, norms, quantization, activations, attention, resize
PATTERNS = Rules(*(family.rules for family in _FAMILIES))
