"""What converters pass around, and the TensorRT types that carry StableHLO's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from hlo2trt_plan.graph.types import (
    BF16,
    BOOL,
    F4,
    F8,
    F16,
    F32,
    I4,
    I8,
    I32,
    I64,
    U8,
    Array,
    DType,
)
from hlo2trt_plan.segmentation.boundaries import engine_dtype
from hlo2trt_plan.sizes.expressions import Shape

ITensor: TypeAlias = Any

TRT_NAMES = {
    F32: "FLOAT",
    F16: "HALF",
    BF16: "BF16",
    I32: "INT32",
    I64: "INT64",
    BOOL: "BOOL",
    I8: "INT8",
    U8: "UINT8",
    F8: "FP8",
    I4: "INT4",
    F4: "FP4",
}


class Refusal(Exception):
    """TensorRT cannot take an op. The text says why, as a clause."""


def carrier(dtype: DType) -> DType:
    """The type that layers compute in. An unsigned 64-bit integer is carried bit for bit."""
    return I32 if dtype in (I8, U8) else engine_dtype(dtype)


@dataclass(frozen=True)
class Shuffle:
    """Transposes and a reshape that one layer can still do together."""

    source: Tensor
    first: tuple[int, ...] | None = None
    shape: Shape | None = None
    second: tuple[int, ...] | None = None


@dataclass(eq=False)
class Tensor:
    """A tensor of the network. One that is given as `make` costs no layer until it is read."""

    shape: Shape
    dtype: DType
    made: ITensor | None = None
    """In the carrier type or, for inputs and quantized values, in the narrow type itself."""
    make: Callable[[], ITensor] | None = None
    array: Array | None = None
    name: str | None = None
    shuffle: Shuffle | None = None
    depth: int = 0
    """How many branches `made` lies within."""

    @property
    def rank(self) -> int:
        return len(self.shape)
