"""The report of a build's kernels: where each came from, what it costs, and advice."""

from hlo2trt_conversions.driver.kernels.advice import warnings_in
from hlo2trt_conversions.driver.kernels.report import of_build, of_network

__all__ = ["of_build", "of_network", "warnings_in"]
