"""Says which of the fallback's custom calls a runner may be unable to run."""

from collections.abc import Iterator, Sequence

from jaxlib.cpu import _lapack

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.lowering.solvers.definitions import is_spelt_out
from hlo2trt_plan.segmentation.segments import Segment


def warnings(segments: Sequence[Segment]) -> list[str]:
    return [*dict.fromkeys(x for each in segments if each.in_fallback for x in _of(each.ops))]


def _of(ops: Sequence[Op]) -> Iterator[str]:
    every = (inner.result.made_by(o.CustomCall) for op in ops for inner in op.walk())
    calls = [call for call in every if call and not is_spelt_out(call)]
    on_cpu = any(call.kind.target.startswith("lapack_") for call in calls)
    for call in calls:
        target = call.kind.target
        if target in _lapack.registrations():
            continue
        if not target.startswith("cu") or not target.endswith("_ffi"):
            fault = "is not in today's JAX, so a runner cannot run it. Export the module again"
        elif on_cpu:
            fault = "needs a GPU and shares its segment with LAPACK, so a runner cannot run it"
        else:
            fault = "runs only where the runner's JAX has CUDA. Export for `cpu` to run it anywhere"
        yield str(call.origin.cause(f"@{target[:100]} {fault}."))
