"""Runs bundles. JAX, TensorRT and CUDA are imported only for a segment that needs them."""

from hlo2trt.runner.loading import load
from hlo2trt.runner.model import Model
from hlo2trt.runner.nesting import Outputs
from hlo2trt.runner.session import Session
from hlo2trt.runner.walk import Executor

__all__ = ["Executor", "Model", "Outputs", "Session", "load"]
