"""Custom calls: those of JAX, XLA and MLIR-TensorRT, the solvers', and the user's own."""

import re
from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import I32, UNKNOWN
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.lowering import defined_calls, scaled
from hlo2trt_plan.lowering.calls import require_one_device
from hlo2trt_plan.lowering.elementwise import random_bits
from hlo2trt_plan.lowering.lowering import LOWERINGS, Lower, Lowering, lowers
from hlo2trt_plan.lowering.reduction import largest, largest_by_sorting, windowed
from hlo2trt_plan.lowering.solvers.calls import LIBRARIES, routine_of
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import at_least

_ANNOTATIONS = re.compile(
    r"Sharding|LayoutConstraint|annotate_device_placement|xla\.sdy\.FuncResultSharding"
    r"|SPMD(FullToShard|ShardToFull)Shape|xla\.sdy\.(GlobalToLocal|LocalToGlobal)Shape"
)
_MATHEMATICS = re.compile(r"mhlo\.(a?(sin|cos|tan)h?|erfc?|erf_inv|lgamma|digamma|cbrt)")
_SCALED: dict[str, tuple[Lower, tuple[int, ...]]] = {
    "tensorrt.quantize": (scaled.quantize, (2,)),
    "tensorrt.dequantize": (scaled.dequantize, (2,)),
    "tensorrt.dynamic_quantize": (scaled.dynamic_quantize, (2,)),
    "__op$block_scaled_dot": (scaled.block_scaled_dot, (4, 5)),
}


@lowers("custom_call")
def custom_call(at: Lowering, op: Written, *operands: Value) -> Value | Sequence[Value]:
    target = op.attrs["call_target_name"]
    if target in at.module.custom_calls:
        return defined_calls.call(at, op, operands)
    attrs = op.attrs.get("mhlo.attributes") or op.attrs.get("mhlo.backend_config") or {}
    count, called = len(op.results), op.attrs.get("called_computations", ())
    match target, operands:
        case "shape_assertion", (test, *details):
            at.require(at.sizes(test)[0], _message(op.attrs.get("error_message", ""), details))
            return []
        case _, (x,) if _MATHEMATICS.fullmatch(target) and count == 1:
            return _function(at, op, target.removeprefix("mhlo."), x)
        case "mhlo.topk", (x,) if "k" in attrs and x.rank:
            return largest(at, x, attrs["k"], smallest=not attrs.get("largest", True))
        case "TopK", (x,) if count == 2 and x.rank == op.result.rank > 0:
            return _first_by(at, op, x, called)
        case "stablehlo.dynamic_top_k", (x, k):
            return largest(at, x, at.sizes(k)[0])
        case "stablehlo.dynamic_rng_bit_generator", (state, shape):
            return random_bits(at, op, state, at.sizes(shape))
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
        case _ if target in _SCALED:
            lower, counts = _SCALED[target]
            if len(operands) not in counts or not count:
                raise at.invalid(f"gives @{target} the wrong number of operands or results")
            return lower(at, op, *operands)
    if _ANNOTATIONS.fullmatch(target):
        if "Shape" in target:
            require_one_device(at, op)
        return operands
    if not LIBRARIES.fullmatch(target):
        raise at.refuse(
            f"neither TensorRT nor XLA knows what @{target[:100]} computes. "
            "Define it in the option custom_calls"
        )
    types = defined_calls.result_types(at, op, operands)
    kind = o.CustomCall(target, types, op.attrs["printed"], routine_of(op, operands, types))
    return active.get().emit(kind, operands)


def _function(at: Lowering, op: Written, name: str, x: Value) -> Value | Sequence[Value]:
    name = {"sin": "sine", "cos": "cosine"}.get(name, name)
    name = f"chlo.{name}" if f"chlo.{name}" in LOWERINGS else f"stablehlo.{name}"
    return LOWERINGS[name](at, Written(name, op.operands, [op.result.type], {}, (), op.origin), x)


def _first_by(at: Lowering, op: Written, x: Value, called: Sequence[str]) -> Sequence[Value]:
    """XLA's TopK. Its comparator takes two values, and may take their places too."""
    k, axis = op.result.shape[-1], x.rank - 1
    if k == UNKNOWN:
        raise at.refuse("its results have dynamic sizes that nothing gives")
    if not called:
        return largest(at, x, k)
    at.require(at_least(x.shape[-1], k), f"top-k needs at least {k} elements, not {x.shape[-1]}")
    comparator = at.function(called[0])
    count = len(comparator.arguments)
    comes_first = emit.comparing([x.dtype, I32], lambda *xs: at.inline(comparator, xs[:count]))
    places = emit.broadcast(emit.iota(x.shape[axis], I32), x.shape)
    found = [emit.narrow(y, axis, 0, k) for y in emit.sort([x, places], axis, comes_first)]
    return emit.top_k(x, k) if found == largest_by_sorting(x, k) else found


def _message(template: str, details: Sequence[Value]) -> str:
    """JAX's message without its pointers to further reading, and with formulas for its blanks."""
    formulas = [(emit.known_sizes(detail) or ("?",))[0] for detail in details]
    text = re.split(r" Using the following| Obtained dimension| Please see", template)[0]
    return re.sub(r"\{(\d)\}", lambda blank: str([*formulas, *"?" * 10][int(blank[1])]), text)
