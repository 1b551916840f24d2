"""Layer, group, instance and RMS norm. The first three differ only in their axes."""

from collections.abc import Iterator

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.raising.matching import either_way, with_scalar
from plan.simplify import emit
from plan.simplify.builder import Rules
from plan.simplify.layout import regrouped, unbroadcast

rules = Rules()


def _mean_of(value: Value) -> tuple[Value, tuple[int, ...]] | None:
    return (op.operands[0], op.attrs["axes"]) if (op := value.made_by(n.MEAN)) else None


def _squared(value: Value) -> Value | None:
    square = moved.operands[0] if (moved := value.made_by(n.RESHAPE)) else value
    root = next((a for a, b in either_way(square, n.MULTIPLY) if a is b), None)
    return emit.reshape(root, value.shape) if root else None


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


@rules.on(n.ADD)
def group_norm(op: Op, *operands: Value) -> Value | None:
    """PyTorch's `x * a + b`: `a = rsqrt(variance + epsilon) * scale`, `b = -mean * a + bias`."""
    for product, offset in either_way(op.result, n.ADD):
        for x, factor in either_way(product, n.MULTIPLY):
            if x.shape == op.result.shape != factor.shape and (root := _root_within(factor)):
                return _spread_norm(x, factor, offset, root)
    return None


def _root_within(factor: Value) -> Value | None:
    for _ in range(5):
        if not (step := factor.made_by(n.RESHAPE, n.BROADCAST, n.MULTIPLY)):
            break
        factor = step.operands[0]
    return factor if factor.made_by(n.RSQRT) else None


def _spread_norm(x: Value, factor: Value, offset: Value, root: Value) -> Value | None:
    spread = with_scalar(root.op.operands[0], n.ADD) if root.op else None
    centered = _mean_square(spread[0])[0] if spread else None
    shift = centered.made_by(n.SUBTRACT) if centered else None
    if not (spread and centered and shift) or x.type.size != centered.type.size:
        return None
    groups, mean = shift.operands
    shapes = [regrouped(y.shape, x.shape, groups.shape) for y in (factor, offset)]
    if emit.reshape(x, groups.shape) is not groups or shapes[0] is None or shapes[1] is None:
        return None
    a, b = (
        unbroadcast(emit.reshape(y, shape)) for y, shape in zip((factor, offset), shapes) if shape
    )
    (rest, scale), (moved, bias) = _with_constant(a, n.MULTIPLY, 1), _with_constant(b, n.ADD, 0)
    if rest is not root or moved is not -mean * a:
        return None
    normal = centered * root
    if not normal.made_by(n.LAYER_NORM):
        return None
    scale, bias = (
        emit.reshape(emit.broadcast(y, (1, *shapes[0][1:])), (1, *factor.shape[1:]))
        for y in (scale, bias)
    )
    return emit.reshape(normal, x.shape) * scale + bias


def _with_constant(value: Value, name: str, identity: int) -> tuple[Value, Value]:
    op = value.made_by(name)
    if op and op.operands[1].array is not None and op.operands[1].shape[0] == 1:
        return op.operands[0], op.operands[1]
    return value, emit.full((1,) * value.rank, identity, value.dtype)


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
