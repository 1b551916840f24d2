"""What an engine launches, read from the list that TensorRT for RTX logs as it builds."""

from conversions.kernels.report import of_build, of_network

__all__ = ["of_build", "of_network"]
