"""Runs samples through a plan and judges the outputs. See docs/check.md."""

from hlo2trt_conversions.driver.checking.checker import Checker
from hlo2trt_conversions.driver.checking.gates import is_asked_for, require_known_outputs
from hlo2trt_conversions.driver.checking.routing import Loaders, routed
from hlo2trt_conversions.driver.checking.running import Arrays, in_xla, run_sample, simulated
from hlo2trt_conversions.driver.checking.samples import Sample, random_samples
from hlo2trt_conversions.driver.checking.screening import screen

__all__ = [
    "Arrays",
    "Checker",
    "Loaders",
    "Sample",
    "in_xla",
    "is_asked_for",
    "random_samples",
    "require_known_outputs",
    "routed",
    "run_sample",
    "screen",
    "simulated",
]
