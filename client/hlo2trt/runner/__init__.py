"""Runs bundles. JAX, TensorRT and CUDA are imported only for a segment that needs them."""

from hlo2trt.runner.loading import load
from hlo2trt.runner.model import Executor, Model

__all__ = ["Executor", "Model", "load"]
