"""Layer, group, instance and RMS norm. The first three differ only in their axes."""

from collections.abc import Iterator

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.raising.matching import either_way, with_scalar
from plan.simplify import emit
from plan.simplify.builder import Rules

rules = Rules()


def _mean_of(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    return (op.operands[0], op.attrs["axes"]) if (op := value.made_by(n.MEAN)) else None


def _squared(value: Value) -> Value | None:
    return next((a for a, b in either_way(value, n.MULTIPLY) if a is b), None)


def _mean_square(value: Value) -> tuple[Value | None, tuple[int, ...]]:
    found = _mean_of(value)
    return (_squared(found[0]), found[1]) if found else (None, ())


def _quotients(op: Op) -> Iterator[tuple[Value, Value, Value | None]]:
    """Each reading of the op as `x / sqrt(y)`, perhaps times a `scale`."""
    if op.name == n.DIVIDE:
        if root := op.operands[1].made_by(n.SQRT):
            yield op.operands[0], root.operands[0], None
        return
    for x, factor in either_way(op.result, n.MULTIPLY):
        for part, scale in ((factor, None), *either_way(factor, n.MULTIPLY)):
            if root := part.made_by(n.RSQRT):
                yield x, root.operands[0], scale
            elif (inverse := part.made_by(n.DIVIDE)) and inverse.operands[0].scalar == 1:
                if root := inverse.operands[1].made_by(n.SQRT):
                    yield x, root.operands[0], scale


def _is_variance(value: Value, centered: Value, x: Value, mean: Value) -> bool:
    axes = (_mean_of(mean) or (x, ()))[1]
    if _mean_square(value) == (centered, axes):
        return True
    floor = with_scalar(value, n.MAXIMUM)
    gap = (floor[0] if floor and floor[1] == 0 else value).made_by(n.SUBTRACT)
    return bool(
        gap and _mean_square(gap.operands[0]) == (x, axes) and _squared(gap.operands[1]) is mean
    )


@rules.on(n.MULTIPLY, n.DIVIDE)
def norm(op: Op, *operands: Value) -> Value | None:
    for numerator, spread, scale in _quotients(op):
        if not (found := with_scalar(spread, n.ADD)) or not found[1] > 0:
            continue
        (variance, epsilon), shift = found, numerator.made_by(n.SUBTRACT)
        mean = _mean_of(shift.operands[1]) if shift else None
        squared, axes = _mean_square(variance)
        if (
            shift
            and mean
            and mean[0] is shift.operands[0]
            and _is_variance(variance, numerator, *shift.operands)
        ):
            x, axes = mean
            one, zero = (emit.full((1,) * x.rank, number, x.dtype) for number in (1, 0))
            result = emit.op(n.LAYER_NORM, [x, one, zero], x.shape, axes=axes, epsilon=epsilon)
        elif squared is numerator:
            result = emit.op(n.RMS_NORM, [numerator], numerator.shape, axes=axes, epsilon=epsilon)
        else:
            continue
        return result * scale if scale else result
    return None


@rules.on(n.MULTIPLY, n.ADD)
def scale_and_bias(op: Op, y: Value, constant: Value) -> Value | None:
    norm = y.made_by(n.LAYER_NORM)
    if not norm or constant.array is None or y.shape != op.result.shape:
        return None
    if any(
        size != 1 and axis not in norm.attrs["axes"] for axis, size in enumerate(constant.shape)
    ):
        return None
    x, scale, bias = norm.operands
    if op.name == n.ADD:
        affine = [scale, bias + constant]
    else:
        affine = [scale * constant, bias if bias.scalar == 0 else bias * constant]
    return emit.op(n.LAYER_NORM, [x, *affine], y.shape, **norm.attrs)
