"""Runs samples through a plan and judges the outputs. See docs/check.md."""

from conversions.checking.checker import Checker
from conversions.checking.gates import is_asked_for, require_known_outputs
from conversions.checking.running import Arrays, in_xla, run_sample, simulated
from conversions.checking.samples import Sample, random_samples

__all__ = [
    "Arrays",
    "Checker",
    "Sample",
    "in_xla",
    "is_asked_for",
    "random_samples",
    "require_known_outputs",
    "run_sample",
    "simulated",
]
