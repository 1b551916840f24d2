"""What several rewrites demand, and what they admit to."""

import ml_dtypes
import numpy as np

from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F64, Array, is_float
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.layout import unbroadcast

_UNNOTICED = 2.0**-13


def is_wide_float(x: Value) -> bool:
    """A pattern may skip a rounding to such a type, as XLA may. A coarser one is quantization."""
    return is_float(x.dtype) and x.dtype.itemsize >= 2


def numbers(constant: Value) -> Array:
    """NaN for a value that is no constant, which passes no test."""
    return np.asarray(unbroadcast(constant).array, F64)


def adds_safely(first: Value, second: Value, sign: int = 1) -> bool:
    """Whether `x + first + sign * second` may add the two constants first.

    Not if they are large and cancel, as that is how a program rounds `x` on purpose.
    """
    a, info = numbers(first), ml_dtypes.finfo(first.dtype)
    with np.errstate(all="ignore"):
        total = abs(a + sign * numbers(second))
    keeps_digits = (abs(a) * float(info.eps) <= _UNNOTICED) | (total >= abs(a) / 4)
    return bool(((total <= float(info.max)) & keeps_digits).all())


def scales_safely(scale: Value, bias: Value, factors: Array) -> bool:
    """Whether `(x * scale + bias) * factors` may multiply the constants first.

    Nothing may overflow. A bias may underflow, as the module's own result would by as much.
    """
    info, old = ml_dtypes.finfo(scale.dtype), numbers(scale)
    with np.errstate(all="ignore"):
        new, shift = abs(old * factors), abs(numbers(bias) * factors)
    keeps_digits = (new >= float(info.smallest_normal)) | (old == 0) | (factors == 0) | (old == 1)
    return bool((keeps_digits & (np.maximum(new, shift) <= float(info.max))).all())


def note_nan(layer: str) -> None:
    active.get().depart(f"TensorRT's {layer} layer may treat NaN and infinity differently.")
