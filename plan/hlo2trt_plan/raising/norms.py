"""Layer, group, instance and RMS norm. The first three differ only in their axes."""

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import Pattern, constant, either, made, number, through, value
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.raising.preconditions import adds_safely, numbers, scales_safely
from hlo2trt_plan.raising.spellings import squared
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.layout import regrouped, unbroadcast
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()


def _mean(pattern: Pattern) -> Pattern:
    return made(o.Mean, pattern, named="over")


def _normalised(numerator: Pattern, variance: Pattern) -> Pattern:
    """`numerator / sqrt(variance + epsilon)`, perhaps times a `scale`."""
    spread = variance + number("epsilon")
    inverse = either(made(o.Rsqrt, spread), 1 / made(o.Sqrt, spread))
    factor = either(inverse, inverse * value("scale"))
    return either(numerator / made(o.Sqrt, spread), factor * numerator)


_x = value("x")
_average = _mean(_x).named("average")
_centered = (_x - _average).named("centered")
_moments = (_mean(squared(_x)) - squared(_average)).named("moments")
_variance = either(_mean(squared(_centered)), _moments, made(o.Maximum, _moments, 0))


def _is_positive(epsilon: float) -> bool:
    return epsilon > 0


@rules.rewrites(_normalised(_centered, _variance), when=_is_positive)
def layer_norm(
    x: Value, over: o.Mean, epsilon: float, scale: Value | None = None, moments: Value | None = None
) -> Value:
    if moments:
        active.get().depart("The variance is taken of centred values, so it keeps more digits.")
    one, zero = (emit.full((1,) * x.rank, number, x.dtype) for number in (1, 0))
    normal = emit.op(o.LayerNorm(over.axes, epsilon), x, one, zero)
    return normal * scale if scale else normal


@rules.rewrites(_normalised(_x, _mean(squared(_x))), when=_is_positive)
def rms_norm(x: Value, over: o.Mean, epsilon: float, scale: Value | None = None) -> Value:
    normal = emit.op(o.RmsNorm(over.axes, epsilon), x)
    return normal * scale if scale else normal


def _first_factor(x: Value) -> Value:
    for _ in range(5):
        if not (step := x.made_by(o.Reshape, o.Broadcast, o.Multiply)):
            break
        x = step.operands[0]
    return x


_root = made(o.Rsqrt, _mean(squared(_centered)) + number("epsilon")).named("root")
_factor = through(_first_factor, _root).named("factor")


def _regroups(op: Op, channels: Value, x: Value) -> bool:
    """Whether `x`, whose last axes are the groups, is `channels` reshaped."""
    fits = channels.shape == op.result.shape and channels.type.size == x.type.size
    return fits and emit.reshape(channels, x.shape) is x


@rules.rewrites(_factor * value("channels") + value("offset"), when=_regroups)
def group_norm(
    x: Value, average: Value, root: Value, channels: Value, factor: Value, offset: Value
) -> Value | None:
    """PyTorch's `channels * a + b`, where `a = root * scale` and `b = -average * a + bias`."""
    a, b = (_regrouped(y, channels, x) for y in (factor, offset))
    if not a or not b:
        return None
    (rest, scale), (moved, bias) = _with_constant(a, o.Multiply), _with_constant(b, o.Add)
    if rest is not root or moved is not -average * a:
        return None
    gain, shift = (_regrouped(y, x, channels) for y in (scale, bias))
    normal = (x - average) * root
    return emit.reshape(normal, channels.shape) * gain + shift if gain and shift else None


def _regrouped(part: Value, whole: Value, target: Value) -> Value | None:
    shape = regrouped(part.shape, whole.shape, target.shape)
    return None if shape is None else unbroadcast(emit.reshape(part, shape))


def _with_constant(y: Value, kind: o.Combiner) -> tuple[Value, Value]:
    if (op := y.made_by(kind)) and op.operands[1].array is not None:
        return op.operands[0], op.operands[1]
    return y, emit.full((1,) * y.rank, kind.identity(y.dtype), y.dtype)


_norm = made(o.LayerNorm, _x, constant("scale"), constant("bias"), named="norm")


def _fits(op: Op, norm: o.LayerNorm, x: Value, c: Value) -> bool:
    """Whether the constant varies only along the normalised axes."""
    axes = (axis for axis, size in enumerate(c.shape) if size != 1)
    return x.shape == op.result.shape and {*axes} <= {*norm.axes}


def _can_scale(op: Op, norm: o.LayerNorm, x: Value, scale: Value, bias: Value, c: Value) -> bool:
    return _fits(op, norm, x, c) and scales_safely(scale, bias, numbers(c))


@rules.rewrites(_norm * constant("c"), when=_can_scale)
def scaled(norm: o.LayerNorm, x: Value, scale: Value, bias: Value, c: Value) -> Value:
    return emit.op(norm, x, scale * c, bias if bias.scalar == 0 else bias * c)


def _can_shift(op: Op, norm: o.LayerNorm, x: Value, bias: Value, c: Value) -> bool:
    return _fits(op, norm, x, c) and adds_safely(bias, c)


@rules.rewrites(_norm + constant("c"), when=_can_shift)
def shifted(norm: o.LayerNorm, x: Value, scale: Value, bias: Value, c: Value) -> Value:
    return emit.op(norm, x, scale, bias + c)
