"""Builds a segment's engine, and finds the op to blame when the builder rejects it."""

import bisect
from dataclasses import replace
from pathlib import Path
from typing import Any

from hlo2trt.options import Options
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.segmentation.segments import engine_can_take


class Rejection(Exception):
    """The builder gave no engine, or logged an error, after which it may build a wrong one."""


def build(
    planned: Planned, conversion: Conversion, options: Options, timing_cache: Path | None = None
) -> Any:
    """The serialized engine, as a buffer."""
    backend, segment = conversion.net.backend, conversion.segment
    if planned.program.highest_precision:
        options = options.model_copy(update={"tf32": False})
    config = backend.config(options, planned.boundaries.segment_profiles(segment), [*segment.host])
    engine = backend.build(conversion.net.definition, config, timing_cache, options.record_kernels)
    if (errors := backend.take_errors()) or engine is None:
        raise Rejection(errors or "it gave no reason")
    return engine


def first_rejected(planned: Planned, conversion: Conversion, options: Options) -> Op:
    """The last op of the shortest start of the segment that does not build."""
    segment = conversion.segment

    def is_rejected(count: int) -> bool:
        ops = segment.ops[:count]
        read = {value for op in ops for value in op.inputs}
        ends = [x for op in ops for x in op.results if x not in read and x.array is None]
        outputs = {f"end:{x.serial}": x for x in ends if engine_can_take(x)}
        outputs |= {
            n: x for n, x in segment.outputs.items() if n in segment.aliases and x.op in ops
        }
        inputs = {name: x for name, x in segment.inputs.items() if not segment.host.get(name)}
        start = replace(segment, ops=ops, inputs=inputs, outputs=outputs, host={})
        attempt = Conversion(
            conversion.net.backend,
            start,
            conversion.facts,
            conversion.by_definition,
            copies_loop_starts=conversion.net.copies_loop_starts,
        )
        try:
            return bool(attempt.run()) or bool(outputs and not build(planned, attempt, options))
        except Rejection:
            return True

    counts = range(1, len(segment.ops))
    return segment.ops[bisect.bisect_left(counts, True, key=is_rejected)]
