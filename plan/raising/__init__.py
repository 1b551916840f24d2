"""Finds the patterns that TensorRT has layers for, in whichever way an exporter spelled them."""

from plan.raising import activations, attention, norms, quantization, reductions, resize
from plan.simplify.builder import Rules

PATTERNS = Rules(
    *(module.rules for module in (reductions, norms, quantization, activations, attention, resize))
)
