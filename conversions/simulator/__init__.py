"""Evaluates a TensorRT network definition in NumPy. See docs/simulator.md."""

from conversions.simulator.machine import simulate
from conversions.simulator.nodes import SimulationError

__all__ = ["SimulationError", "simulate"]
