"""TensorRT's types in NumPy, and how values move between them."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Kernel = Callable[..., Any]
"""Takes a layer's inputs, with None for those left unset; returns an array or a tuple of them."""

DTYPES: dict[str, DType] = {
    "FLOAT": np.dtype(np.float32),
    "HALF": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "FP8": np.dtype(ml_dtypes.float8_e4m3fn),
    "FP4": np.dtype(ml_dtypes.float4_e2m1fn),
    "E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "INT64": np.dtype(np.int64),
    "INT32": np.dtype(np.int32),
    "INT8": np.dtype(np.int8),
    "INT4": np.dtype(ml_dtypes.int4),
    "UINT8": np.dtype(np.uint8),
    "BOOL": np.dtype(np.bool_),
}
_WRAPPING = {DTYPES["INT32"], DTYPES["INT64"]}
_INTEGERS = _WRAPPING | {DTYPES["INT8"], DTYPES["INT4"], DTYPES["UINT8"]}
_NATIVE = _WRAPPING | {DTYPES["FLOAT"], DTYPES["BOOL"]}


def is_integer(dtype: DType) -> bool:
    return dtype in _INTEGERS


def garbage(dtype: DType) -> Array:
    """Stands for an undefined value: not zero, not a limit of the type, and always the same."""
    if dtype == DTYPES["INT4"]:
        return np.array(5, dtype)
    if dtype == DTYPES["BOOL"]:
        return np.array(True)
    return np.frombuffer(b"\x5a" * dtype.itemsize, dtype).reshape(())


def convert(value: Array, dtype: DType) -> Array:
    """A cast. Floats truncate to integers; what does not fit is garbage, but i64 wraps to i32."""
    value = np.asarray(value)
    if value.dtype == dtype:
        return value
    if not is_integer(dtype) or value.dtype == np.bool_:
        return value.astype(dtype)
    if is_integer(value.dtype) and dtype in _WRAPPING:
        return value.astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    whole = np.trunc(value.astype(np.float64))
    fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
    return np.where(fits, whole.astype(dtype), garbage(dtype))


def widen(value: Array) -> Array:
    """The value in the type that it is computed in: i32 or f32 for anything narrower."""
    if value.dtype in _NATIVE:
        return value
    return value.astype(np.int32 if is_integer(value.dtype) else np.float32)


def narrowing(kernel: Kernel, dtype: DType) -> Kernel:
    """Runs `kernel` on widened operands, then rounds once to `dtype`. A comparison stays bool."""
    if dtype in _NATIVE:
        return kernel

    def run(*operands: Array | None) -> Array:
        result = np.asarray(kernel(*(None if each is None else widen(each) for each in operands)))
        return result if result.dtype == np.bool_ else convert(result, dtype)

    return run
