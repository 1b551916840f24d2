"""What arithmetic can tell of a float's sign and size, for no layer reads its bits."""

import numpy as np

from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.simplify import emit


def is_negative(x: Value) -> Value:
    """The sign bit, which -0 has too. No layer can see that of a NaN."""
    return (x < 0) | (1 / x < 0)


def with_sign_of(magnitude: Value, x: Value) -> Value:
    return emit.select(is_negative(x), -magnitude, magnitude)


def is_finite(x: Value) -> Value:
    return abs(x) < np.inf


def is_infinite(x: Value) -> Value:
    return abs(x).equals(np.inf)
