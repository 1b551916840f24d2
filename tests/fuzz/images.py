"""The blocks of image models, over [batch, channels, height, width] with a fixed width."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.fuzz.blocks import affine, maybe_in_f32, over, standardised, usually, weights


def _in_either_layout(dice, x, function):
    """`function` is given the operand, and its axes as letters."""
    if dice.number(0, 1):
        return function(x, "NCHW")
    return function(x.transpose(0, 2, 3, 1), "NHWC").transpose(0, 3, 1, 2)


def _along(letters, others, **numbers):
    return tuple(numbers.get(letter, others) for letter in letters)


def _batch_norm(dice, x, shape):
    mean, bias = (weights(dice, x, *shape, spread=0.5) for _ in range(2))
    scale, variance = weights(dice, x, *shape), abs(weights(dice, x, *shape, middle=3))
    variance = jnp.asarray(variance) + 0.1
    return dice.pick(
        lambda: (x - mean) * (scale * lax.rsqrt(variance)) + bias,
        lambda: over(dice, x - mean, jnp.sqrt(variance)) * scale + bias,
        lambda: (x + mean - bias) * scale,
        lambda: usually(dice, x + bias, bias - x),
    )()


def convolution(dice, x):
    channels = x.shape[1]
    groups, size, stride = dice.pick(1, 1, 2, channels), dice.pick(1, 3), dice.pick(1, 1, 2)
    count, spread = groups * dice.pick(2, 4) if groups < 4 else groups, usually(dice, 1, 2)
    depth = channels // groups
    kernel = weights(dice, x, count, depth, size, size, spread=depth**-0.5 / size)

    def convolve(x, letters):
        padding, layouts = [(size // 2, size // 2)] * 2, (letters, "OIHW", letters)
        y = lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, (spread,) * 2, None, layouts, groups
        )
        per_column = _along(letters, 1, W=y.shape[letters.index("W")])
        shape = usually(dice, _along(letters, 1, C=count), per_column)
        normed = _batch_norm(dice, y, shape)
        return usually(dice, dice.pick(y, normed, normed), normed + y)

    return _in_either_layout(dice, x, convolve)


def pooling(dice, x):
    size, stride = dice.pick(2, 3), dice.pick(1, 2)

    def pool(x, letters):
        sizes, strides = (_along(letters, 1, H=number, W=number) for number in (size, stride))
        low = dice.number(0, size - 1)
        padding = _along(letters, (0, 0), H=(low, size - 1 - low), W=(low, size - 1 - low))

        def window(y, initial, body):
            return lax.reduce_window(y, np.array(initial, y.dtype), body, sizes, strides, padding)

        return dice.pick(
            lambda: window(x, usually(dice, -np.inf, 0), lax.max),
            lambda: over(dice, window(x, 0, lax.add), usually(dice, size * size, size)),
            lambda: window(x, 0, lax.add) / window(jnp.ones_like(x), 0, lax.add),
            lambda: x.mean([letters.index(letter) for letter in "HW"], keepdims=True) + x,
        )()

    return _in_either_layout(dice, x, pool)


def resize(dice, x):
    width = x.shape[3]
    height = x.shape[2] * (dice.pick(1, 2) if isinstance(x.shape[2], int) else 1)
    shape = (*x.shape[:2], height, usually(dice, width * dice.pick(2, 3), width + 1))
    return dice.pick(
        lambda: jax.image.resize(x, shape, "nearest"),
        lambda: jax.image.resize(x, shape, usually(dice, "linear", "cubic")),
        lambda: jnp.repeat(x, 2, 3),
        lambda: x[
            ...,
            np.arange(2 * width) // 2 if dice.number(0, 3) else np.arange(width).repeat(2)[::-1],
        ],
    )()


@maybe_in_f32
def group_norm(dice, x):
    batch, channels, *sizes = x.shape
    groups = dice.pick(1, 2, channels)
    shape, axes = dice.pick(
        ((batch, groups, channels // groups, *sizes), usually(dice, (2, 3, 4), (1, 3, 4))),
        ((batch, groups, -1), usually(dice, (2,), (0, 2))),
        ((1, batch * groups, -1), (2,)),
    )
    y = standardised(dice, x.reshape(shape), axes).reshape(x.shape)
    return affine(dice, y, channels, 1, 1)
