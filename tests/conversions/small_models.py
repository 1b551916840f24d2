"""Small whole models with random weights. Each takes a dynamic batch, and text any length."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from tests.harness import normal

WIDTH, HEADS, WORDS, LONGEST = 64, 4, 48, 16


class Layers:
    """Each call has weights of its own, the same at every export."""

    def __init__(self):
        self._seeds = itertools.count()

    def weight(self, *shape):
        fan_in = np.prod(shape[:-1], dtype=int) if len(shape) > 1 else 100
        return normal(*shape, seed=next(self._seeds)) / np.float32(fan_in**0.5)

    def dense(self, x, width):
        return x @ self.weight(x.shape[-1], width) + self.weight(width)

    def convolution(self, x, channels, size=3, stride=1):
        kernel, layout = self.weight(size, size, x.shape[-1], channels), ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=layout)

    def affine(self, x):
        return x * (1 + self.weight(x.shape[-1])) + self.weight(x.shape[-1])

    def layer_norm(self, x):
        centred = x - x.mean(-1, keepdims=True)
        return self.affine(centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5))

    def rms_norm(self, x):
        scale = lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)
        return x * scale * (1 + self.weight(x.shape[-1]))

    def heads(self, x, count=HEADS):
        return self.dense(x, count * WIDTH // HEADS).reshape(*x.shape[:2], count, WIDTH // HEADS)

    def merged(self, x):
        return self.dense(x.reshape(*x.shape[:2], WIDTH), WIDTH)

    def encoder_block(self, x, mask=None):
        y = self.layer_norm(x)
        x += self.merged(nn.dot_product_attention(*(self.heads(y) for _ in "qkv"), mask=mask))
        hidden = nn.gelu(self.dense(self.layer_norm(x), 2 * WIDTH), approximate=False)
        return x + self.dense(hidden, WIDTH)


def resnet(images):
    make = Layers()
    x = nn.relu(make.affine(make.convolution(images, 8, stride=2)))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for channels, stride in (8, 1), (16, 2):
        y = nn.relu(make.affine(make.convolution(x, channels, stride=stride)))
        y = make.affine(make.convolution(y, channels))
        x = nn.relu(y + make.convolution(x, channels, size=1, stride=stride))
    return make.dense(x.mean((1, 2)), 10)


def vit(images):
    make = Layers()
    x = make.convolution(images, WIDTH, size=4, stride=4).reshape(images.shape[0], -1, WIDTH)
    token = jnp.broadcast_to(make.weight(WIDTH), (x.shape[0], 1, WIDTH))
    x = jnp.concatenate([token, x], 1) + make.weight(x.shape[1] + 1, WIDTH)
    x = make.encoder_block(make.encoder_block(x))
    return make.dense(make.layer_norm(x)[:, 0], 10)


def bert(ids):
    """Word 0 is padding."""
    make = Layers()
    positions = jnp.asarray(make.weight(LONGEST, WIDTH))[jnp.arange(ids.shape[1])]
    x = jnp.asarray(make.weight(WORDS, WIDTH))[ids] + positions
    for _ in range(2):
        x = make.encoder_block(x, mask=(ids != 0)[:, None, None])
    return x, jnp.tanh(make.dense(x[:, 0], WIDTH))


def llama(ids):
    make = Layers()
    table, half = make.weight(WORDS, WIDTH), WIDTH // HEADS // 2
    rates = 1e4 ** -(np.arange(half, dtype=np.float32) / half)
    angles = jnp.arange(ids.shape[1], dtype=np.float32)[:, None, None] * rates
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def rotated(x):
        a, b = x[..., :half], x[..., half:]
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = jnp.asarray(table)[ids]
    for _ in range(2):
        y = make.rms_norm(x)
        q, k, v = rotated(make.heads(y)), rotated(make.heads(y, 2)), make.heads(y, 2)
        x += make.merged(nn.dot_product_attention(q, k, v, is_causal=True))
        y = make.rms_norm(x)
        x += make.dense(nn.silu(make.dense(y, 2 * WIDTH)) * make.dense(y, 2 * WIDTH), WIDTH)
    return make.rms_norm(x) @ table.T
