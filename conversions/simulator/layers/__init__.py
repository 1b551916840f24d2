"""What each type of layer computes. Importing a family registers its layer types."""

from conversions.simulator.layers import (  # noqa: F401
    indexing,
    layout,
    pointwise,
    products,
    quantization,
    reductions,
    resize,
    windows,
)
from conversions.simulator.layers.registry import prepare

__all__ = ["prepare"]
