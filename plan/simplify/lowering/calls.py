"""Calls of every kind: functions, composites, custom calls, and ops that talk to other devices."""

import re
from collections.abc import Sequence

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import UNKNOWN, TensorType
from plan.graph.windows import Window
from plan.simplify import emit
from plan.simplify.builder import active
from plan.simplify.lowering.elementwise import random_bits
from plan.simplify.lowering.lowering import Lowering, lowers
from plan.simplify.lowering.reduction import largest, windowed

_ANNOTATIONS = re.compile(
    r"Sharding|LayoutConstraint|annotate_device_placement|xla\.sdy\.FuncResultSharding"
    r"|SPMD(FullToShard|ShardToFull)Shape|xla\.sdy\.(GlobalToLocal|LocalToGlobal)Shape"
)
_SOLVERS = re.compile(r"(lapack|blas|cusolver|cublas|cusparse)_\w+|cu_lu_pivots_to_permutation")
_Q_DQ = re.compile(r"tensorrt\.(pt|pc|block)_(q|dq)")
COLLECTIVES = ("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "reduce_scatter")
HOST_TRANSFERS = ("infeed", "outfeed", "send", "recv")


@lowers("func.call")
def call(at: Lowering, op: Op, *operands: Value) -> Sequence[Value]:
    return at.call(op.attrs["callee"], operands)


@lowers("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier")
def unchanged(at: Lowering, op: Op, *operands: Value) -> Sequence[Value]:
    return operands


@lowers("async_start", "async_done")
def asynchronous(at: Lowering, op: Op, *operands: Value) -> Sequence[Value]:
    return at.inline(op.regions[0], operands) if op.regions else operands


@lowers("sdy.sharding_group")
def sharding_group(at: Lowering, op: Op, x: Value) -> Sequence[Value]:
    return []


@lowers("sdy.manual_computation", "sdy.named_computation")
def on_each_device(at: Lowering, op: Op, *operands: Value) -> Sequence[Value]:
    if op.name == "sdy.manual_computation":
        _require_one_device(at, op)
    return at.inline(op.regions[0], operands)


@lowers("composite")
def composite(at: Lowering, op: Op, *operands: Value) -> Value | Sequence[Value]:
    name, attrs = op.attrs["name"], op.attrs.get("composite_attributes", {})
    if name == n.TOP_K and len(operands) == 1 and "k" in attrs and len(op.results) == 2:
        return largest(at, operands[0], attrs["k"])
    if name in (n.ERFC, *n.KEPT_CHLO) and len(operands) == 1 and operands[0].dtype.kind != "c":
        return emit.elementwise(name, *operands)
    if (match := _Q_DQ.fullmatch(name)) and len(operands) == 1 and "scale" in attrs:
        return _quantization(at, op, operands[0], *match.groups())
    return at.call(op.attrs["decomposition"], operands)


def _quantization(at: Lowering, op: Op, x: Value, grain: str, direction: str) -> Value:
    attrs = op.attrs["composite_attributes"]
    scale = emit.convert(
        emit.constant(attrs["scale"]), (x if direction == "q" else op.result).dtype
    )
    if grain == "pc":
        ones = (1,) * x.rank
        scale = emit.reshape(scale, emit.replaced(ones, attrs["axis"] % x.rank, scale.type.size))
    if scale.rank > x.rank or any(
        size % count != 0 for size, count in zip(x.shape[::-1], scale.shape[::-1])
    ):
        raise at.invalid(f"has a scale, {scale.type}, that does not divide {x.type}")
    name = n.QUANTIZE if direction == "q" else n.DEQUANTIZE
    return emit.op(name, [x, emit.with_rank(scale, x.rank)], x.shape, op.result.dtype)


@lowers("custom_call")
def custom_call(at: Lowering, op: Op, *operands: Value) -> Value | Sequence[Value]:
    target = op.attrs["call_target_name"]
    attrs = op.attrs.get("mhlo.attributes") or op.attrs.get("mhlo.backend_config") or {}
    count, called = len(op.results), op.attrs.get("called_computations", ())
    match target, operands:
        case "shape_assertion", (test, *details):
            at.require(at.sizes(test)[0], _message(at, op.attrs.get("error_message", ""), details))
            return []
        case "mhlo.erf" | "mhlo.asin" | "mhlo.acos" | "mhlo.cosh", (x,):
            return emit.elementwise(target.replace("mhlo", "chlo"), x)
        case "mhlo.tan", (x,):
            return emit.elementwise("stablehlo.tan", x)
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


def _solver(at: Lowering, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
    shapes = [result.shape for result in op.results]
    if (positions := op.attrs.get("indices_of_shape_operands")) is not None:
        shapes = [at.sizes(operands[position]) for position in positions.tolist()]
    if any(UNKNOWN in shape for shape in shapes):
        raise at.refuse("its results have dynamic sizes that nothing gives")
    types = [TensorType(shape, result.dtype) for shape, result in zip(shapes, op.results)]
    attrs = {"target": op.attrs["call_target_name"], "printed": op.attrs["printed"]}
    return active.get().emit(op.name, operands, types, attrs)


def _message(at: Lowering, template: str, details: Sequence[Value]) -> str:
    """JAX's message without its pointers to further reading, and with formulas for its blanks."""
    formulas = [(emit.known_sizes(detail) or ("?",))[0] for detail in details]
    text = re.split(r" Using the following| Obtained dimension| Please see", template)[0]
    return re.sub(r"\{(\d)\}", lambda blank: str([*formulas, *"?" * 10][int(blank[1])]), text)


def _require_one_device(at: Lowering, op: Op) -> None:
    groups = op.attrs.get("replica_groups", op.attrs.get("source_target_pairs"))
    if at.module.devices > 1 or (hasattr(groups, "any") and (groups > 0).any()):
        raise at.refuse("the program spans several devices. Export it for one")


@lowers(*COLLECTIVES, "cross-replica-sum")
def collective(at: Lowering, op: Op, *operands: Value) -> Sequence[Value]:
    _require_one_device(at, op)
    return [emit.convert(x, result.dtype) for x, result in zip(operands, op.results)]


@lowers("collective_permute")
def collective_permute(at: Lowering, op: Op, x: Value) -> Value:
    _require_one_device(at, op)
    return x if op.attrs["source_target_pairs"].size else emit.full(x.shape, 0, x.dtype)


@lowers("replica_id", "partition_id")
def device_id(at: Lowering, op: Op) -> Value:
    _require_one_device(at, op)
    return emit.full((), 0, op.result.dtype)


@lowers(*HOST_TRANSFERS)
def host_transfer(at: Lowering, op: Op, *operands: Value) -> Value:
    raise at.refuse("an engine exchanges data only through its inputs and outputs")
