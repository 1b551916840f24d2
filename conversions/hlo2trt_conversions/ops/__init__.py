"""One file for each family of ops that TensorRT has layers for, one function for each op."""

from hlo2trt_conversions.ops import (  # noqa: F401 (each registers its ops)
    contraction,
    control,
    elementwise,
    layout,
    nvfp4,
    plugins,
    quantization,
    reduction,
)
from hlo2trt_conversions.ops.registry import CONVERTERS

__all__ = ["CONVERTERS"]
