"""Finds the codes that a value is dequantized from, whatever casts and moves lie between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import (
    F8,
    F32,
    HALVES,
    I8,
    DType,
    bit_width,
    full_range,
    is_integer,
)
from hlo2trt_plan.precision.quantized.unpacking import ops_behind
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import Factor, followed, leaves
from hlo2trt_plan.simplify.layout import unbroadcast
from hlo2trt_plan.sizes.expressions import bounds, product, static

_MOST_STEPS = 24
FLOATS = F32, *HALVES
_STEPS = "bias", "scale", "zero"
"""From the value inward. Each may be left out."""
_STEPS_OF: dict[type[o.Kind], Sequence[str]] = {
    o.Add: ["bias"],
    o.Multiply: ["scale"],
    o.Divide: ["scale"],
    o.Subtract: ["zero"],
}


@dataclass(frozen=True)
class Affine:
    """`(codes - zero) * scale + bias`. The last three have a number for each of some equal blocks.

    The codes are integers of at most 8 bits, fp8, or something made from constant integers.
    """

    codes: Value
    zero: Value | None = None
    scale: Value | None = None
    bias: Value | None = None
    rounded_to: frozenset[DType] = field(default=frozenset(), compare=False)
    """The half types that the module rounds to on the way."""

    @property
    def terms(self) -> dict[str, Value]:
        return {name: x for name in _STEPS if (x := getattr(self, name))}


def affine(x: Value, steps: Sequence[str] = _STEPS, room: int = _MOST_STEPS) -> Affine | None:
    is_constant = is_integer(x.dtype) and ops_behind(x)
    if x.dtype == F8 or (is_integer(x.dtype) and bit_width(x.dtype) <= 8 and not is_constant):
        return Affine(x)
    if not room or not (x.dtype in FLOATS or is_integer(x.dtype)):
        return None
    if x.op and not is_constant and (found := _through(x.op, steps, room - 1)):
        rounds = x.dtype in HALVES and found.terms
        return replace(found, rounded_to=found.rounded_to | {x.dtype}) if rounds else found
    if packed_bits(x) >= 1:
        return Affine(x)
    fits = is_integer(x.dtype) and not is_constant and emit.range_of(x).within(full_range(I8))
    return Affine(emit.convert(x, I8)) if fits else None


def is_large(x: Value) -> bool:
    return static(x.shape) is not None and bounds(x.type.size).hi > emit.SMALL


def is_unscaled(x: Value) -> bool:
    return bool((found := affine(x)) and not found.scale and not found.bias)


def packed_bits(x: Value) -> float:
    """How many bits of constant integers there are for each element of `x`, if it is constant."""
    constants = (op.result.array for op in ops_behind(x) or ())
    arrays = [array for array in constants if array is not None and is_integer(array.dtype)]
    size = product(x.shape)
    bits = sum(array.size * bit_width(array.dtype) for array in arrays)
    return bits / size if isinstance(size, int) and size else 0


def _through(op: Op, steps: Sequence[str], room: int) -> Affine | None:
    if op.is_a(o.Reshape, o.Transpose):
        inner = affine(op.operands[0], steps, room)
        return inner and _moved(inner, op)
    if op.is_a(o.Convert):
        return affine(op.operands[0], steps, room) if _keeps_integers(op) else None
    if op.is_a(o.Dequantize):
        return Affine(op.operands[0], scale=op.operands[1]) if "scale" in steps else None
    name = next((x for x in _STEPS_OF.get(type(op.kind), ()) if x in steps), None)
    if not name or (is_integer(op.result.dtype) and not (name == "zero" and _keeps_integers(op))):
        return None
    for x, term in [op.operands, op.operands[::-1]][: 1 + op.is_a(o.Commutative)]:
        later = steps[steps.index(name) + 1 :]
        if x.shape == op.result.shape and (inner := affine(x, later, room)):
            term = 1 / emit.convert(term, F32) if op.is_a(o.Divide) else term
            return replace(inner, **{name: unbroadcast(term)})  # type: ignore[arg-type]
    return None


def _keeps_integers(op: Op) -> bool:
    """Whether a conversion or a difference neither truncates nor wraps."""
    if not is_integer(op.result.dtype):
        return True
    if not is_integer(op.operands[0].dtype):
        return False
    first, *others = map(emit.range_of, op.operands)
    return (first - others[0] if others else first).within(full_range(op.result.dtype))


def _moved(found: Affine, move: Op) -> Affine | None:
    terms = {
        name: emit.op(move.kind, x) if move.is_a(o.Transpose) else _reshaped(x, move)
        for name, x in found.terms.items()
    }
    if not all(terms.values()):
        return None
    return replace(found, codes=emit.op(move.kind, found.codes), **terms)  # type: ignore[arg-type]


def _reshaped(blocks: Value, reshape: Op) -> Value | None:
    """An axis is its blocks, then the places in a block. Places that come first are spelt out."""
    layout, counting = [], []
    for count, size in zip(blocks.shape, reshape.operands[0].shape):
        if count not in (1, size) and not static((count, size)):
            return None
        outer, inner = ([Factor(n)] if n != 1 else [] for n in (count, size // count))
        layout.append(outer + inner)
        counting += outer
    if (target := followed(layout, [reshape])) is None:
        return None
    varying, axes = leaves(counting), [leaves(axis) for axis in target]
    for axis in axes:
        while axis and axis[-1] not in varying:
            axis.pop()
    kept = leaves(*axes)
    spread = emit.reshape(blocks, [x.size if x in varying else 1 for x in kept])
    spread = emit.broadcast(spread, [x.size for x in kept])
    return emit.reshape(spread, [product(x.size for x in axis) for axis in axes])
