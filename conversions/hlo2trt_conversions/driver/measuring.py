"""Runs samples through a program that is still in f32, to see how large its values get."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from hlo2trt_conversions.driver import checking, planning
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, Array
from hlo2trt_plan.precision.keeping import Peaks
from hlo2trt_plan.program import Program
from hlo2trt_plan.segmentation.segments import with_copies


def peaks(
    source: Source, samples: Sequence[Callable[[], checking.Arrays]], program: Program
) -> Peaks:
    backend = backends.backend(source.options.backend)
    planned = planning.plan(with_copies(program), backend, source.options)
    seen = defaultdict[tuple[Conversion, str], float](float)

    def observe(conversion: Conversion, name: str, array: Array) -> None:
        if array.dtype == F32:
            seen[conversion, name] = max(seen[conversion, name], _peak(array))

    for index, load in enumerate(samples):
        checking.run_sample(checking.simulated(source, planned, observe), program, index, load())

    found: dict[Value | Op, float] = {}
    for part in (part for part in planned.parts if isinstance(part, Conversion)):
        scores = 0.0
        for value, tensor in part.tensors.items():  # what an op is made of comes just before it
            if tensor.made is not None:
                found[value] = max(found.get(value, 0), seen[part, tensor.made.name])
            if (product := value.made_by(o.MatMul)) and product.kind.in_attention:
                scores = max(scores, found.get(value, 0))
            elif attention := value.made_by(o.Attention):
                found[attention], scores = scores, 0.0
    for op in program.graph.body.walk():
        if op.is_a(o.Move):  # it may have no layer of its own
            found.setdefault(op.result, found.get(op.operands[0], 0))
    return found


def _peak(array: Array) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))
