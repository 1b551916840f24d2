"""Calls of functions and composites, and ops that talk to other devices."""

from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, F64, HALVES
from hlo2trt_plan.lowering.elementwise import chlo_function
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.lowering.reduction import largest_by_sorting
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import bounds

COLLECTIVES = ("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "reduce_scatter")
HOST_TRANSFERS = ("infeed", "outfeed", "send", "recv")


@lowers("func.call")
def call(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    return at.call(op.attrs["callee"], operands)


@lowers("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier")
def unchanged(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    return operands


@lowers("async_start", "async_done")
def asynchronous(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    return at.inline(op.regions[0], operands) if op.regions else operands


@lowers("sdy.sharding_group")
def sharding_group(at: Lowering, op: Written, x: Value) -> Sequence[Value]:
    return []


@lowers("sdy.manual_computation", "sdy.named_computation")
def on_each_device(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    if op.name == "sdy.manual_computation":
        require_one_device(at, op)
    return at.inline(op.regions[0], operands)


@lowers("composite")
def composite(at: Lowering, op: Written, *operands: Value) -> Value | Sequence[Value]:
    """It means its decomposition. Its name only says which definition to compare that with."""
    results = at.call(op.attrs["decomposition"], operands)
    kind = o.KINDS.get(op.attrs["name"])
    if not kind or len(operands) != 1 or (x := operands[0]).dtype.kind == "c":
        return results
    if kind is o.TopK and len(results) == 2 and x.rank == results[0].rank > 0:
        k = results[0].shape[-1]
        if bounds(x.shape[-1] - k).lo >= 0 and results == largest_by_sorting(x, k):
            return emit.top_k(x, k)
    if issubclass(kind, o.Chlo) and x.dtype in (*HALVES, F32, F64):
        if results == [chlo_function(kind.name, [x], x.dtype)]:
            return emit.op(kind(), x)
    return results


def require_one_device(at: Lowering, op: Written) -> None:
    groups = op.attrs.get("replica_groups", op.attrs.get("source_target_pairs"))
    if at.module.devices > 1 or (hasattr(groups, "any") and (groups > 0).any()):
        raise at.refuse("the program spans several devices. Export it for one")


@lowers(*COLLECTIVES, "cross-replica-sum")
def collective(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    require_one_device(at, op)
    return [emit.convert(x, result.dtype) for x, result in zip(operands, op.results)]


@lowers("collective_permute")
def collective_permute(at: Lowering, op: Written, x: Value) -> Value:
    require_one_device(at, op)
    return x if op.attrs["source_target_pairs"].size else emit.full(x.shape, 0, x.dtype)


@lowers("replica_id", "partition_id")
def device_id(at: Lowering, op: Written) -> Value:
    require_one_device(at, op)
    return emit.full((), 0, op.result.dtype)


@lowers(*HOST_TRANSFERS)
def host_transfer(at: Lowering, op: Written, *operands: Value) -> Value:
    raise at.refuse("an engine exchanges data only through its inputs and outputs")
