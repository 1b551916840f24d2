"""Evaluates a TensorRT network definition in NumPy. See docs/simulator.md."""

from hlo2trt_conversions.simulator.machine import simulate
from hlo2trt_conversions.simulator.nodes import SimulationError

__all__ = ["SimulationError", "simulate"]
