"""Patterns for what has several spellings."""

from collections.abc import Iterator

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import (
    Bindings,
    Pattern,
    binding,
    either,
    made,
    number,
    through,
    value,
)
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import F32, TensorType
from hlo2trt_plan.lowering.elementwise import chlo_function
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import building

_held, _low, _high = value("held"), number("low"), number("high")
_CLAMPS = either(
    made(o.Minimum, made(o.Maximum, _held, _low), _high),
    made(o.Maximum, made(o.Minimum, _held, _high), _low),
    made(o.Minimum, made(o.Relu, _held), _high),
)


def _clamps(x: Value) -> Iterator[tuple[Value, float, float]]:
    if clip := x.made_by(o.Clip):
        yield clip.operands[0], clip.kind.low, clip.kind.high
    for bound in _CLAMPS.matches(x, {}):
        low, high = bound.get("low", 0.0), bound["high"]
        if low <= high:
            yield bound["held"], low, high


def clamped(pattern: Pattern, limits: str | tuple[float, float]) -> Pattern:
    """Held between two constants: those given, or any two, which a name binds."""

    def matches(x: Value, bound: Bindings) -> Iterator[Bindings]:
        for held, low, high in _clamps(x):
            if isinstance(limits, str):
                starts = binding(bound, limits, (low, high))
            else:
                starts = [bound] if limits == (low, high) else []
            for start in starts:
                yield from pattern.matches(held, start)

    return Pattern(matches, [o.Minimum, o.Maximum])


def converted(pattern: Pattern) -> Pattern:
    """Perhaps to another type."""
    return either(pattern, made(o.Convert, pattern))


def squared(pattern: Pattern) -> Pattern:
    """A reshape of its operand may have moved to after the product."""
    return through(_root_of_square, pattern)


def _root_of_square(x: Value) -> Value | None:
    square = (moved.operands[0] if (moved := x.made_by(o.Reshape)) else x).made_by(o.Multiply)
    if square and square.operands[0] is square.operands[1]:
        return emit.reshape(square.operands[0], x.shape)
    return None


def as_chlo_defines(kind: type[o.Chlo]) -> Pattern:
    """Op for op, and constant for constant, the function of an f32 `x`, up to any final clamp."""
    with building():
        body = active.get().region(
            [TensorType((), F32)], lambda x: [chlo_function(kind.name, [x], F32)]
        )
    result = next((held for held, _, _ in _clamps(body.results[0])), body.results[0])
    return _patterns_of(body)[result]


def _patterns_of(body: Region) -> dict[Value, Pattern]:
    patterns = {body.arguments[0]: value("x")}
    for index, op in enumerate(body.ops):
        shape = made(op.kind, *(patterns.get(x, x.scalar) for x in op.operands))
        for held, low, high in _clamps(op.result):
            shape = clamped(patterns[held], (low, high))
        patterns[op.result] = shape.named(f"step {index}")
    return patterns
