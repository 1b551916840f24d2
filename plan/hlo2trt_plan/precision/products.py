"""Decides which products run in half precision, and says why the others stay f32."""

from collections.abc import Sequence
from dataclasses import replace

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F16, F32, HALVES, MLIR_NAME, DType
from hlo2trt_plan.precision import attention
from hlo2trt_plan.precision.flow import Flow
from hlo2trt_plan.precision.keeping import Keeping
from hlo2trt_plan.precision.quantized.affine import is_large, is_unscaled
from hlo2trt_plan.precision.rounding import Rounding, exact_half, is_exact
from hlo2trt_plan.precision.scaling import scaled_matmul
from hlo2trt_plan.raising.scores import Attention
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import bounds

_SHALLOW = 16
"""A product of fewer terms gains nothing from tensor cores."""
_MOST_COLOURS = 4


class Products:
    """Each method gives None for an op that stays as it is. A result may be in half precision."""

    def __init__(
        self, half: DType | None, flow: Flow, keeping: Keeping, rounding: Rounding
    ) -> None:
        """`half` is the type that the options ask for."""
        self._half, self._flow, self._keeping, self._rounding = half, flow, keeping, rounding

    def convert(self, op: Op, operands: Sequence[Value]) -> Value | None:
        if isinstance(op.kind, o.Attention):
            return self._attention(op, Attention.of(op.kind, operands))
        if op.result.dtype != F32:
            return None
        if is_large(operands[1]) and all(map(is_unscaled, operands)):
            return None  # They will multiply as 8 bits, and their sums would overflow f16.
        if op.is_a(o.BiasedConvolution):
            x, kernel, scale, bias = operands
            operands = x, kernel * scale, emit.full(scale.shape, 1, F32), bias
        if self._half:
            half = self._asked(op, operands)
            return self._rounded(op, operands, half) if half else None
        half = exact_half(*operands)
        if half and self._flow.rounded_to(op.result) == half and not self._keeping.reason(op):
            return self._rounded(op, operands, half)
        return self._widening(op, operands, half) if half else None

    def _asked(self, op: Op, operands: Sequence[Value]) -> DType | None:
        """The type that the options round the operands to, unless something forbids it."""
        half, reason = exact_half(*operands) or self._half, self._keeping.reason(op)
        assert half
        if not all(self._rounding.fits(half, x) for x in operands):
            reason = f"its weights are outside the range of {MLIR_NAME[half]}"
        elif op.is_a(o.MatMul) and op.result in self._flow.angles:
            is_shallow = bounds(operands[0].shape[-1]).hi < _SHALLOW
            reason = "it computes angles" if is_shallow else reason
        if reason:
            _stays(op, reason)
            return None
        active.get().depart(f"The operands are rounded to {half}, as the options ask.")
        return half

    def _rounded(self, op: Op, operands: Sequence[Value], half: DType) -> Value:
        halves = [self._rounding.to(half, x) for x in operands]
        if isinstance(op.kind, o.BiasedConvolution) and _reads_an_image(op.kind, operands[0]):
            plain = emit.op(op.kind.plain, *halves[:2])
            return emit.convert(emit.convert(plain, F32) + operands[3], half)
        kind = replace(op.kind, widens=False) if isinstance(op.kind, o.MatMul) else op.kind
        return emit.op(kind, *halves)

    def _widening(self, op: Op, operands: Sequence[Value], half: DType) -> Value | None:
        """Half-precision operands and an f32 result, as `preferred_element_type` gives."""
        reason = self._keeping.reason(op)
        if not (isinstance(op.kind, o.MatMul) and op.kind.widens):
            reason = reason or f"the module asks for f32; {attention.ADVICE}"
        elif reader := self._flow.magnifiers.get(op.result):
            reason = reason or f"{reader.name} needs its result unrounded; {attention.ADVICE}"
        if reason:
            _stays(op, reason)
            return None
        active.get().depart(
            f"The sums are f32, but the result is rounded to the precision of {MLIR_NAME[half]}: "
            "TensorRT has no half-precision product that gives f32. `precision = HIGHEST` or "
            "keep_fp32 makes it an f32 product."
        )
        a, b = (self._rounding.to(half, x) for x in operands)
        return scaled_matmul(a, b) if half == F16 else emit.matmul(a, b)

    def _attention(self, op: Op, found: Attention) -> Value | None:
        if found.scores in HALVES and found.v.dtype == found.scores:
            return attention.fused(found)
        if self._half:
            early = (step.operand for step in found.query_steps)
            if not (half := self._asked(op, [found.q, found.k, found.v, *early])):
                return None
            found = attention.with_small_scores(found) if half == F16 else found
            found = replace(found, scores=half)
        elif not (half := exact_half(found.q, found.k)):
            return None
        elif not is_exact(found.v, half) or half not in (
            op.result.dtype,
            self._flow.rounded_to(op.result),
        ):
            _stays(op, f"its values or its result are not {MLIR_NAME[half]}; {attention.ADVICE}")
            return None
        elif reason := self._keeping.reason(op):
            _stays(op, reason)
            return None
        q, k, v = (self._rounding.to(half, x) for x in (found.q, found.k, found.v))
        rounded = [
            step._replace(dtype=half, operand=self._rounding.to(half, step.operand))
            for step in found.query_steps
        ]
        return attention.fused(replace(found, q=q, k=k, v=v, query_steps=rounded))


def _reads_an_image(kind: o.Convolving, image: Value) -> bool:
    """Its bias stays f32: rounded, it shifts every pixel alike, and all later layers amplify that.

    Deeper in a network, an f32 bias would cost kernels.
    """
    is_plain = kind.groups == max(kind.input_dilations) == 1 and {*kind.window.sizes} != {1}
    return is_plain and image.rank == 4 and bounds(image.shape[1]).hi <= _MOST_COLOURS


def _stays(op: Op, reason: str) -> None:
    subject = "Attention is not fused, and" if op.is_a(o.Attention) else "The product"
    active.get().note(f"{subject} stays f32: {reason}.")
