"""Functions of complex numbers. No step overflows or vanishes unless the result does."""

import operator
from collections.abc import Callable

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.lowering.pairs.pair import Pair
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import is_nan, select
from hlo2trt_plan.simplify.signs import is_finite, is_infinite, with_sign_of


def _of(kind: type[o.Elementwise], *operands: Value) -> Value:
    return emit.elementwise(kind(), *operands)


def _proportions(z: Pair) -> tuple[Value, Value]:
    """The larger part's size, and the other's over it: |z| is size * sqrt(1 + ratio²)."""
    a, b = abs(z.real), abs(z.imag)
    b_is_larger = (b > a) | is_infinite(b)
    large, small = select(b_is_larger, b, a), select(b_is_larger, a, b)
    return large, select(small.equals(0) | is_infinite(large), 0, small / large)


def magnitude(z: Pair) -> Value:
    size, ratio = _proportions(z)
    return size * _of(o.Sqrt, ratio * ratio + 1)


def _log_of_magnitude(z: Pair) -> Value:
    size, ratio = _proportions(z)
    near_one = (size > 0.5) & (size < 2)
    excess = select(
        near_one, (size - 1) * (size + 1) + (ratio * size) * (ratio * size), ratio * ratio
    )
    return select(near_one, 0, _of(o.Log, size)) + _of(o.LogPlusOne, excess) * 0.5


def _angle(z: Pair) -> Value:
    return _of(o.Atan2, z.imag, z.real)


def _direction(z: Pair) -> Pair:
    """Its signs where it is infinite, and zeros elsewhere."""
    return z.map(lambda x: with_sign_of(emit.convert(is_infinite(x), x.dtype), x))


def divide(x: Pair, y: Pair) -> Pair:
    """Smith's method, with C's results for a divisor of 0 and for infinities."""
    (a, b), (c, d) = x, y
    steep = abs(c) < abs(d)
    large, small = select(steep, d, c), select(steep, -c, d)  # both sides over i, if it is steep
    first, second, ratio = select(steep, b, a), select(steep, -a, b), small / large
    shrink = select((abs(a) > 1) | (abs(b) > 1), 0.5, emit.full((), 1, a.dtype))
    first, second, spread = first * shrink, second * shrink, (ratio * ratio + 1) * shrink
    found = Pair(first + second * ratio, second - first * ratio).map(lambda v: v / spread / large)

    failed = is_nan(found.real) & is_nan(found.imag)
    x_overflows, y_overflows = (is_infinite(z.real) | is_infinite(z.imag) for z in (x, y))
    x_fits, y_fits = (is_finite(z.real) & is_finite(z.imag) for z in (x, y))
    huge = (_direction(x) * y.conjugate).map(operator.mul, np.inf)
    found = found.unless(failed & x_overflows & y_fits, *huge)
    found = found.unless(failed & y_overflows & x_fits, 0, 0)
    return found.unless(y.is_zero, a / c, b / c)


def sign(z: Pair) -> Pair:
    size, ratio = _proportions(z)
    length = _of(o.Sqrt, ratio * ratio + 1)
    return z.map(lambda x: x / size / length).unless(z.is_zero, 0, 0)


def sqrt(z: Pair) -> Pair:
    (a, b), (size, ratio) = z, _proportions(z)
    share = select(is_infinite(size), 1, abs(a) / size)
    root = _of(o.Sqrt, size) * _of(o.Sqrt, (share + _of(o.Sqrt, ratio * ratio + 1)) * 0.5)
    other = abs(b) / root * 0.5
    found = Pair(select(a < 0, other, root), with_sign_of(select(a < 0, root, other), b))
    return found.unless(z.is_zero, 0, b).unless(is_infinite(b), np.inf, b)


def rsqrt(z: Pair) -> Pair:
    root = sqrt(z)
    size = magnitude(root)
    found = root.conjugate.map(lambda x: x / size / size)
    return found.unless(is_infinite(size), 0, 0).unless(z.is_zero, np.inf, np.nan)


def _grown(exponent: Value, factor: Value) -> Value:
    """exp(exponent) * factor, which may fit though the power does not."""
    half = _of(o.Exp, exponent * 0.5)
    return select(factor.equals(0), factor, half * factor * half)


def exp(z: Pair) -> Pair:
    found = Pair(*(_grown(z.real, _of(wave, z.imag)) for wave in (o.Cosine, o.Sine)))
    return found.unless(z.real.equals(-np.inf), 0, 0)


def exp_minus_one(z: Pair) -> Pair:
    whole, half_sine = exp(z), _of(o.Sine, z.imag * 0.5)
    near = _of(o.ExpMinusOne, z.real) * _of(o.Cosine, z.imag) - half_sine * half_sine * 2
    return Pair(select(abs(z.real) < 1, near, whole.real - 1), whole.imag)


def log(z: Pair) -> Pair:
    return Pair(_log_of_magnitude(z), _angle(z))


def log_plus_one(z: Pair) -> Pair:
    (a, b), far = z, log(Pair(z.real + 1, z.imag))
    near = _of(o.LogPlusOne, a * (a + 2) + b * b) * 0.5
    return Pair(select((abs(a) < 0.5) & (abs(b) < 0.5), near, far.real), far.imag)


def power(base: Pair, exponent: Pair) -> Pair:
    (c, d), (size, angle) = exponent, log(base)
    twist = select(d.equals(0), 0, d * size)  # so that a real power of infinity has a direction
    found = exp(Pair(c * size - d * angle, c * angle + twist))
    found = found.unless(base.is_zero & (c > 0), 0, 0)
    return found.unless(exponent.is_zero | (base.real.equals(1) & base.imag.equals(0)), 1, 0)


def cbrt(z: Pair) -> Pair:
    size, ratio = _proportions(z)
    length, angle = _of(o.Cbrt, size) * _of(o.Cbrt, _of(o.Sqrt, ratio * ratio + 1)), _angle(z) / 3
    return Pair(length * _of(o.Cosine, angle), length * _of(o.Sine, angle))


def _hyperbolic(x: Value, even: Value, odd: Value) -> Pair:
    """cosh(x) * even, and sinh(x) * odd."""
    fall = _of(o.ExpMinusOne, abs(x) * -2)
    sinh_share = with_sign_of(fall * -0.5, x)
    return Pair(_grown(abs(x), (fall * 0.5 + 1) * even), _grown(abs(x), sinh_share * odd))


def sine(z: Pair) -> Pair:
    return _hyperbolic(z.imag, _of(o.Sine, z.real), _of(o.Cosine, z.real))


def cosine(z: Pair) -> Pair:
    return _hyperbolic(z.imag, _of(o.Cosine, z.real), -_of(o.Sine, z.real))


def tanh(z: Pair) -> Pair:
    """(sinh a cosh a + i sin b cos b) / (sinh² a + cos² b), with both sides over exp(2|a|)."""
    sin, cos = _of(o.Sine, z.imag), _of(o.Cosine, z.imag)
    fall, weight = _of(o.ExpMinusOne, abs(z.real) * -2), _of(o.Exp, abs(z.real) * -2) * 4
    below = fall * fall + weight * cos * cos
    found = Pair(with_sign_of(-fall * (fall + 2) / below, z.real), weight * sin * cos / below)
    return found.unless(is_infinite(z.real), _of(o.Sign, z.real), 0)


def logistic(z: Pair) -> Pair:
    """From the exponential that is at most 1 in size."""
    is_low = z.real < 0
    small = exp((-z).unless(is_low, *z))
    return divide(small.unless(~is_low, 1, 0), Pair(small.real + 1, small.imag))


def atan2(y: Pair, x: Pair) -> Pair:
    size = emit.maximum(_proportions(x)[0], _proportions(y)[0])
    x, y = (z.map(operator.truediv, size) for z in (x, y))
    return log(divide(x + y.times_i, sqrt(x * x + y * y))).over_i


def compare(direction: str, x: Pair, y: Pair) -> Value:
    """The imaginary parts break a tie."""
    by_real, by_imag = (emit.elementwise(o.Compare(direction), *pair) for pair in zip(x, y))
    return select(x.real.equals(y.real), by_imag, by_real)


FUNCTIONS: dict[type[o.Kind], Callable[..., Pair | Value]] = {
    o.Add: operator.add,
    o.Subtract: operator.sub,
    o.Multiply: operator.mul,
    o.Negate: operator.neg,
    o.Divide: divide,
    o.Power: power,
    o.Complex: Pair,
    o.Real: operator.attrgetter("real"),
    o.Imag: operator.attrgetter("imag"),
    o.Abs: magnitude,
    o.Sign: sign,
    o.Sqrt: sqrt,
    o.Rsqrt: rsqrt,
    o.Cbrt: cbrt,
    o.Exp: exp,
    o.ExpMinusOne: exp_minus_one,
    o.Log: log,
    o.LogPlusOne: log_plus_one,
    o.Sine: sine,
    o.Cosine: cosine,
    o.Tan: lambda z: tanh(z.times_i).over_i,
    o.Tanh: tanh,
    o.Logistic: logistic,
    o.Atan2: atan2,
    o.Select: lambda test, if_true, if_false: if_false.unless(test, *if_true),
}
