"""Runs samples through a program that is still in f32, to see how large its values get."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from conversions import backends, checking, planning
from conversions.conversion import Conversion
from conversions.source import Source
from plan.graph import ops as o
from plan.graph.ssa import Op, Value
from plan.graph.types import F32, Array
from plan.precision.keeping import Peaks
from plan.program import Program
from plan.segmentation.segments import with_copies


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
