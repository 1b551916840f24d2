"""The blocks of models, each in a random spelling, and now and then not quite the usual function.

All keep the shape and type of their operand. None jumps where its operand is rounded, so that
results can be compared however a sum was ordered.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax, nn


def weights(dice, x, *shape, spread=1.0, middle=0.0):
    return np.asarray(dice.random.normal(middle, spread, shape)).astype(x.dtype)


def usually(dice, usual, *others):
    return usual if dice.number(0, 7) else dice.pick(*others)


def times(dice, a, b):
    return dice.pick(a * b, b * a)


def over(dice, a, b):
    return dice.pick(lambda: a / b, lambda: a / b, lambda: times(dice, a, 1 / b))()


def maybe_in_f32(block):
    def either(dice, x, *others):
        return block(dice, x.astype(dice.pick(x.dtype, "float32")), *others).astype(x.dtype)

    return either


@maybe_in_f32
def activation(dice, x):
    half, root = usually(dice, 0.5, 0.49, 1.0), usually(dice, math.sqrt(0.5), 0.7, 1.0)
    cubic, slope = usually(dice, 0.044715, 0.045, 0.0), usually(dice, 1.0, 1.702, -1.0)

    def gelu(step):
        return dice.pick(x * half * (1 + step), half * (x * (step + 1)), x * (half + half * step))

    def tanh_step():
        inner = dice.pick(x + cubic * x**3, x * (1 + cubic * x * x))
        return jnp.tanh(math.sqrt(2 / math.pi) * inner)

    return dice.pick(
        lambda: dice.pick(nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.softplus, nn.hard_swish)(x),
        lambda: dice.pick(nn.silu, nn.sigmoid, nn.mish, nn.log_sigmoid, jnp.tanh)(x),
        lambda: nn.gelu(x, approximate=dice.pick(True, False)),
        lambda: jnp.maximum(*dice.pick((x, 0), (usually(dice, 0, 0.1, -1), x))),
        lambda: jnp.where(x > 0, x, usually(dice, 0, x / 8)),
        lambda: jnp.clip(x, dice.pick(0, -1, 2), dice.pick(1, 6)),
        lambda: jnp.maximum(jnp.minimum(x, dice.pick(1, 6)), dice.pick(0, -1, 2)),
        lambda: gelu(lax.erf(dice.pick(x * root, x / (1 / root)))),
        lambda: gelu(tanh_step()),
        lambda: times(dice, x, nn.sigmoid(slope * x)),
        lambda: over(dice, x, usually(dice, 1, 1.01, 2) + jnp.exp(-slope * x)),
    )()


def probabilities(dice, x, axis=-1):
    """A softmax, which a row of masked scores does not make NaN."""

    def by_hand():
        terms = jnp.exp(x - x.max(axis, keepdims=True) - usually(dice, 0, 1))
        return over(dice, terms, terms.sum(axis, keepdims=True) + usually(dice, 0, 1e-3, 1))

    return dice.pick(
        lambda: nn.softmax(x, axis), by_hand, lambda: jnp.exp(nn.log_softmax(x, axis))
    )()


@maybe_in_f32
def softmax(dice, x):
    axis, other = dice.pick(-1, -1, dice.axis(x)), dice.axis(x)

    def of_bounded(shift):
        terms = jnp.exp((bounded := jnp.clip(x, -3, 3)) - shift(bounded))
        return over(dice, terms, terms.sum(usually(dice, axis, other), keepdims=True))

    def logarithm():
        shifted = x - x.max(axis, keepdims=True)
        return shifted - jnp.log(jnp.exp(shifted).sum(axis, keepdims=True) + usually(dice, 0, 1))

    return dice.pick(
        lambda: probabilities(dice, x * dice.pick(1, 0.5, -2), axis),
        lambda: of_bounded(lambda y: dice.pick(0, y.max(other, keepdims=True))),
        lambda: nn.log_softmax(x, axis),
        lambda: x - nn.logsumexp(x, axis, keepdims=True),
        logarithm,
    )()


def _mean(dice, x, axes):
    count = math.prod(x.shape[axis] for axis in axes)
    if not isinstance(count, int) or dice.number(0, 1):
        return x.mean(axes, keepdims=True)
    total, count = x.sum(axes, keepdims=True), usually(dice, count, count + 1)
    return dice.pick(total / count, total * (1 / count))


def _divided_by_spread(dice, x, variance):
    epsilon = dice.pick(1e-6, 1e-5, 1e-3)
    usual = dice.pick(
        lambda: times(dice, x, lax.rsqrt(variance + epsilon)),
        lambda: over(dice, x, jnp.sqrt(epsilon + variance)),
        lambda: x * (variance + epsilon) ** -0.5,
    )
    return usually(
        dice,
        usual,
        lambda: x / (jnp.sqrt(variance) + 0.1),
        lambda: x * lax.rsqrt(jnp.maximum(variance, 0.1)),
    )()


def standardised(dice, x, axes):
    mean = _mean(dice, x, axes)
    centred = x - mean
    variance = dice.pick(
        lambda: _mean(dice, dice.pick(centred * centred, centred**2, jnp.square(centred)), axes),
        lambda: x.var(axes, keepdims=True),
        lambda: jnp.maximum(_mean(dice, x * x, axes) - mean * mean, 0),
    )()
    return _divided_by_spread(dice, usually(dice, centred, x, mean - x), variance)


def affine(dice, x, *shape):
    scale, bias = weights(dice, x, *shape, spread=0.3, middle=1), weights(dice, x, *shape)
    return dice.pick(x, times(dice, x, scale), bias + x * scale, (x + bias) * scale)


@maybe_in_f32
def layer_norm(dice, x):
    axes = usually(dice, (-1,), (-2, -1), (1,), (0,))
    return affine(dice, standardised(dice, x, axes), x.shape[-1])


@maybe_in_f32
def rms_norm(dice, x):
    power = _mean(dice, dice.pick(x * x, x**2), usually(dice, (-1,), (-2, -1), (1,)))
    return affine(dice, _divided_by_spread(dice, x, power), x.shape[-1])


def linear(dice, x, width=None):
    """This one changes the last size, if asked to."""
    depth, width = x.shape[-1], width or x.shape[-1]
    matrix = weights(dice, x, depth, width, spread=depth**-0.5)

    def dequantized():
        stored = dice.random.integers(-7, 8, matrix.shape).astype(dice.pick("int8", jnp.int4))
        scale = weights(dice, x, *dice.pick((), (width,)), spread=0.01, middle=0.06)
        return x @ (jnp.asarray(stored).astype(x.dtype) * scale)

    y = dice.pick(
        lambda: x @ matrix,
        lambda: jnp.einsum("...d,wd->...w", x, matrix.T),
        lambda: (x.reshape(-1, depth) @ matrix).reshape(*x.shape[:-1], width),
        lambda: jnp.matmul(x, matrix, preferred_element_type="float32").astype(x.dtype),
        dequantized,
    )()
    return dice.pick(y, y + weights(dice, x, width, spread=0.3))


def mlp(dice, x):
    hidden = dice.pick(8, 12, 32)
    y = activation(dice, linear(dice, x, hidden))
    return linear(dice, y * linear(dice, x, hidden) if dice.number(0, 3) == 0 else y, x.shape[-1])


def masked(dice, x, mask):
    """`mask` has the first two sizes of `x`."""
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - 2))
    return dice.pick(jnp.where(mask, x, dice.pick(0, -1)), times(dice, x, mask.astype(x.dtype)))


def controlled(dice, x, mask, block):
    """`block` within a loop or a branch."""
    trips, width = dice.pick(2, x.shape[0], mask[0, :2].sum()), x.shape[-1]
    stack = weights(dice, x, 2, width, width, spread=width**-0.5)
    return dice.pick(
        lambda: lax.fori_loop(0, trips, lambda _, y: block(jnp.tanh(y)), x),
        lambda: lax.scan(lambda y, matrix: (block(jnp.tanh(y @ matrix)), None), x, stack)[0],
        lambda: lax.cond(mask[0, 0], block, jnp.negative, x),
    )()


def quantized(dice, x):
    """Q and DQ. They do jump, so `x` must be a model's input: a multiple of 1/16."""
    storage, most = dice.pick(("int8", 127), ("int8", 127), (jnp.float8_e4m3fn, 448))
    # A power of two gives ties; other scales keep clear of them, but only in f32.
    odd = dice.pick(1, 3, 5) if x.dtype == "float32" and storage == "int8" else 1
    count = dice.pick((), x.shape[-1:] if isinstance(x.shape[-1], int) else ())
    scale = np.asarray(odd * 2.0 ** -dice.random.integers(4 if odd > 1 else 1, 7, count), x.dtype)
    low = usually(dice, -128, -127, 0) if storage == "int8" else -most

    def quantize(x, **_):
        whole = jnp.round(x / scale) if storage == "int8" else x / scale
        return jnp.clip(whole, low, most).astype(storage)

    def dequantize(stored, **_):
        return stored.astype(x.dtype) * scale

    if dice.number(0, 1) or not isinstance(x.size, int):  # JAX cannot lower a dynamic composite
        return dequantize(quantize(x))
    kind, axis = ("pc", x.ndim - 1) if count else ("pt", -1)
    y = x
    for name, body in (("q", quantize), ("dq", dequantize)):
        y = lax.composite(body, f"tensorrt.{kind}_{name}")(y, scale=scale, axis=np.int32(axis))
    return y


def argmax(dice, x):
    """It jumps too, so `x` must be exact."""
    axis = dice.axis(x)

    def first_of_the_largest():
        places = lax.broadcasted_iota("int32", x.shape, axis)
        return jnp.where(x == x.max(axis, keepdims=True), places, 99).min(axis)

    return dice.pick(
        lambda: dice.pick(jnp.argmax, jnp.argmin)(x, axis, keepdims=dice.pick(True, False)),
        lambda: jnp.argmax(nn.relu(x), axis),
        lambda: jnp.argmax(jnp.flip(x, axis), axis),
        first_of_the_largest,
    )()
