"""Evaluates a TensorRT network definition in NumPy. See docs/simulator.md."""

from hlo2trt_conversions.simulator.machine import Machine, simulate
from hlo2trt_conversions.simulator.nodes import SimulationError, read
from hlo2trt_conversions.simulator.storing import restored, stored

__all__ = ["Machine", "SimulationError", "read", "restored", "simulate", "stored"]
