"""Tensor types. Element types are NumPy's, with ml_dtypes for the small ones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from hlo2trt_plan.sizes.expressions import Dim, Shape, product
from hlo2trt_plan.sizes.intervals import BOOLEAN, Interval

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

LARGEST_RANK = 8
"""Of a tensor in an engine."""
UNKNOWN = -1
"""A `?` in a module as read. Lowering replaces each with an expression."""

BY_MLIR_NAME: dict[str, DType] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{
        f"f{layout}": np.dtype(f"float{layout[0]}_{layout[1:].lower()}")
        for layout in (
            *("4E2M1FN", "6E2M3FN", "6E3M2FN", "8E3M4", "8E4M3", "8E4M3FN", "8E4M3FNUZ"),
            *("8E4M3B11FNUZ", "8E5M2", "8E5M2FNUZ", "8E8M0FNU"),
        )
    },
    "complex<f32>": np.dtype(np.complex64),
    "complex<f64>": np.dtype(np.complex128),
}
MLIR_NAME = {dtype: name for name, dtype in BY_MLIR_NAME.items()}

BOOL, I4, I8, I32, I64 = (BY_MLIR_NAME[name] for name in ("i1", "i4", "i8", "i32", "i64"))
U8, U32, U64 = (BY_MLIR_NAME[name] for name in ("ui8", "ui32", "ui64"))
F8, F16, BF16, F32, F64 = (BY_MLIR_NAME[n] for n in ("f8E4M3FN", "f16", "bf16", "f32", "f64"))
F4 = BY_MLIR_NAME["f4E2M1FN"]
HALVES = (F16, BF16)
C64, C128 = (BY_MLIR_NAME[f"complex<{part}>"] for part in ("f32", "f64"))

_INTEGERS = {dtype for dtype, name in MLIR_NAME.items() if name[0] in "iu" and name != "i1"}
_FLOATS = {dtype for dtype, name in MLIR_NAME.items() if name[0] in "fb"}


def is_integer(dtype: DType) -> bool:
    return dtype in _INTEGERS


def is_whole(dtype: DType) -> bool:
    """An integer or a boolean."""
    return dtype in _INTEGERS or dtype == BOOL


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_small_float(dtype: DType) -> bool:
    """Of 8 bits or fewer."""
    return dtype.itemsize == 1 and dtype in _FLOATS


def is_unsigned(dtype: DType) -> bool:
    return MLIR_NAME[dtype][0] == "u"


@cache
def bit_width(dtype: DType) -> int:
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if is_float(dtype) else dtype.itemsize * 8


def integer_type(bits: int, *, signed: bool) -> DType:
    return BY_MLIR_NAME[f"i{bits}" if signed else f"ui{bits}"]


@cache
def full_range(dtype: DType) -> Interval:
    if dtype == BOOL:
        return BOOLEAN
    info = ml_dtypes.iinfo(dtype)
    return Interval(int(info.min), int(info.max))


def holds_exactly(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is also a value of `wide`."""
    if is_whole(narrow):
        if is_float(wide):
            return bool(full_range(narrow).magnitude <= 2 ** (ml_dtypes.finfo(wide).nmant + 1))
        return is_whole(wide) and full_range(narrow).within(full_range(wide))
    return is_float(narrow) and wide in (F32, F64) and wide.itemsize >= narrow.itemsize


@dataclass(frozen=True)
class Quantization:
    """The parameters of a `quant.uniform` type; one of each unless there is an axis."""

    expressed: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    storage_range: Interval


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None
    """Only in a module as read; `dtype` is then the storage type."""

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def __str__(self) -> str:
        sizes = ("?" if size == UNKNOWN else str(size) for size in self.shape)
        return f"{MLIR_NAME[self.dtype]}[{', '.join(sizes)}]"
