"""A segment as StableHLO, for XLA to run. Raised ops are written out by their definitions."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from hlo2trt.errors import UnsupportedError
from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import MLIR_NAME
from hlo2trt_plan.lowering.solvers.definitions import WHERE_XLA_HAS_NONE
from hlo2trt_plan.raising.definitions import DEFINITIONS
from hlo2trt_plan.segmentation.segments import Segment
from hlo2trt_plan.simplify.expansion import expand
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.stablehlo import writer
from hlo2trt_plan.stablehlo.context import new_context

_DEFINED = Rules(DEFINITIONS, WHERE_XLA_HAS_NONE)
_contexts = WeakKeyDictionary[Facts, Any]()
"""One for all the segments of a graph, as making it takes longer than writing most of them."""


def artifact(segment: Segment, facts: Facts) -> bytes:
    def define(op: Op) -> tuple[Region, Sequence[Value]] | None:
        found = expand(op, _DEFINED, facts)
        return (found.region, found.operands) if found else None

    for op in (inner for outer in segment.ops for inner in outer.walk()):
        for name in (MLIR_NAME[x.dtype] for x in op.operands + op.results):
            if name.startswith("f6E"):
                fault = f"{op.origin.op} would run in XLA, but XLA has no {name}."
                raise UnsupportedError.because(op.origin.cause(fault))
    if facts not in _contexts:
        _contexts[facts] = new_context()
    return writer.artifact(segment, define, _contexts[facts])
