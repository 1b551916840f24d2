"""Calls of every kind: functions, composites, custom calls, and ops that talk to other devices."""

import re
from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, F64, HALVES, UNKNOWN, TensorType
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.lowering.elementwise import chlo_function, random_bits
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.lowering.reduction import largest, largest_by_sorting, windowed
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import bounds

_ANNOTATIONS = re.compile(
    r"Sharding|LayoutConstraint|annotate_device_placement|xla\.sdy\.FuncResultSharding"
    r"|SPMD(FullToShard|ShardToFull)Shape|xla\.sdy\.(GlobalToLocal|LocalToGlobal)Shape"
)
_SOLVERS = re.compile(r"(lapack|blas|cusolver|cublas|cusparse)_\w+|cu_lu_pivots_to_permutation")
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
        _require_one_device(at, op)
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


@lowers("custom_call")
def custom_call(at: Lowering, op: Written, *operands: Value) -> Value | Sequence[Value]:
    target = op.attrs["call_target_name"]
    attrs = op.attrs.get("mhlo.attributes") or op.attrs.get("mhlo.backend_config") or {}
    count, called = len(op.results), op.attrs.get("called_computations", ())
    match target, operands:
        case "shape_assertion", (test, *details):
            at.require(at.sizes(test)[0], _message(at, op.attrs.get("error_message", ""), details))
            return []
        case "mhlo.erf" | "mhlo.asin" | "mhlo.acos" | "mhlo.cosh", (x,):
            return emit.elementwise(o.KINDS[target.replace("mhlo", "chlo")](), x)
        case "mhlo.tan", (x,):
            return emit.elementwise(o.Tan(), x)
        case "mhlo.topk", (x,) if attrs.get("largest", True) and "k" in attrs:
            return largest(at, x, attrs["k"])
        case "stablehlo.dynamic_top_k", (x, k):
            return largest(at, x, at.sizes(k)[0])
        case "stablehlo.dynamic_rng_bit_generator", (state, shape):
            return random_bits(op, state, at.sizes(shape))
        case "stablehlo.dynamic_reduce_window", _ if len(operands) == 2 * count + 5 and called:
            sizes, strides, spread, dilations, amounts = map(at.sizes, operands[2 * count :])
            window = Window(sizes, strides, dilations, amounts[::2], amounts[1::2])
            return windowed(at, op, operands, at.function(called[0]), window, spread)
        case "ApproxTopK" | "stablehlo.dynamic_approx_top_k", _ if called and attrs:
            axis, comes_first = attrs["reduction_dim"], at.scalar_region(at.function(called[0]))
            kept = op.results[0].shape[axis]
            kept = kept if kept != UNKNOWN else at.sizes(operands[2 * count])[0]
            ordered = emit.sort(operands[:count], axis, comes_first)
            return [emit.narrow(y, axis, 0, kept) for y in ordered]
    if _ANNOTATIONS.fullmatch(target):
        if "Shape" in target:
            _require_one_device(at, op)
        return operands
    if not _SOLVERS.fullmatch(target):
        raise at.refuse(f"neither TensorRT nor XLA knows what @{target[:100]} computes")
    return _solver(at, op, operands)


def _solver(at: Lowering, op: Written, operands: Sequence[Value]) -> Sequence[Value]:
    shapes = [result.shape for result in op.results]
    if (positions := op.attrs.get("indices_of_shape_operands")) is not None:
        shapes = [at.sizes(operands[position]) for position in positions.tolist()]
    if any(UNKNOWN in shape for shape in shapes):
        raise at.refuse("its results have dynamic sizes that nothing gives")
    types = [TensorType(shape, result.dtype) for shape, result in zip(shapes, op.results)]
    kind = o.CustomCall(op.attrs["call_target_name"], tuple(types), op.attrs["printed"])
    return active.get().emit(kind, operands)


def _message(at: Lowering, template: str, details: Sequence[Value]) -> str:
    """JAX's message without its pointers to further reading, and with formulas for its blanks."""
    formulas = [(emit.known_sizes(detail) or ("?",))[0] for detail in details]
    text = re.split(r" Using the following| Obtained dimension| Please see", template)[0]
    return re.sub(r"\{(\d)\}", lambda blank: str([*formulas, *"?" * 10][int(blank[1])]), text)


def _require_one_device(at: Lowering, op: Written) -> None:
    groups = op.attrs.get("replica_groups", op.attrs.get("source_target_pairs"))
    if at.module.devices > 1 or (hasattr(groups, "any") and (groups > 0).any()):
        raise at.refuse("the program spans several devices. Export it for one")


@lowers(*COLLECTIVES, "cross-replica-sum")
def collective(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    _require_one_device(at, op)
    return [emit.convert(x, result.dtype) for x, result in zip(operands, op.results)]


@lowers("collective_permute")
def collective_permute(at: Lowering, op: Written, x: Value) -> Value:
    _require_one_device(at, op)
    return x if op.attrs["source_target_pairs"].size else emit.full(x.shape, 0, x.dtype)


@lowers("replica_id", "partition_id")
def device_id(at: Lowering, op: Written) -> Value:
    _require_one_device(at, op)
    return emit.full((), 0, op.result.dtype)


@lowers(*HOST_TRANSFERS)
def host_transfer(at: Lowering, op: Written, *operands: Value) -> Value:
    raise at.refuse("an engine exchanges data only through its inputs and outputs")
