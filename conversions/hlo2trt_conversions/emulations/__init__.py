"""Ops that TensorRT has no exact layer for, rewritten in the graph into ops that have one.

A rule gives None for an op that is already simple enough. What it emits is emulated in its turn.
"""

from hlo2trt_conversions.emulations import (
    bits,
    conversions,
    floats,
    integers,
    linear_algebra,
    mathematics,
    random,
    reductions,
    scatter,
    sorting,
    windows,
)
from hlo2trt_plan.lowering.solvers.definitions import SOLVERS
from hlo2trt_plan.simplify.rules import Rules

EMULATIONS = Rules(
    *(family.rules for family in (conversions, integers, bits, floats, mathematics, random)),
    *(family.rules for family in (reductions, windows, sorting, scatter, linear_algebra)),
    SOLVERS,
)
