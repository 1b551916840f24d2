"""What each type of layer computes. Importing a family registers its layer types."""

from hlo2trt_conversions.simulator.layers import (  # noqa: F401
    indexing,
    layout,
    pointwise,
    products,
    quantization,
    reductions,
    resize,
    windows,
)
from hlo2trt_conversions.simulator.layers.registry import prepare

__all__ = ["prepare"]
