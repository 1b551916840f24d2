"""A small decoder, in the ways that people spell its cache, its update and its attention."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.entries.bundles import exported
from tests.harness import bf16, normal

WORDS, LENGTH = 96, 48


@dataclass(frozen=True)
class Decoder:
    dtype: object = bf16
    layout: str = "bshd"
    update: str = "slice"
    attention: str = "by hand"
    filler: float = -np.inf
    batch: int = 1
    heads: int = 4
    groups: int = 2
    width: int = 32
    layers: int = 2
    length: int = LENGTH

    def weights(self, seed=0):
        size, shared = self.heads * self.width, self.groups * self.width
        shapes = {"q": (size, size), "k": (size, shared), "v": (size, shared), "o": (size, size)}
        shapes |= {"gate": (size, 2 * size), "up": (size, 2 * size), "down": (2 * size, size)}
        named = {f"{at}.{name}": x for at in range(self.layers) for name, x in shapes.items()}
        return {
            name: (normal(*shape, seed=100 * seed + at) / shape[0] ** 0.5).astype(self.dtype)
            for at, (name, shape) in enumerate((named | {"embed": (WORDS, size)}).items())
        }

    def cache(self):
        sizes = {"b": self.batch, "s": self.length, "h": self.groups, "d": self.width}
        zeros = np.zeros([sizes[axis] for axis in self.layout], self.dtype)
        return [{"k": zeros, "v": zeros} for _ in range(self.layers)]

    def step(self, params, tokens, position, cache):
        """`position` is one number, or one for each row."""
        x, count = params["embed"][tokens], tokens.shape[1]
        positions = position.reshape(-1, 1) + jnp.arange(count)
        angles = positions[..., None, None] * np.float32(0.8) ** np.arange(
            self.width // 2, dtype="f"
        )
        cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)

        def rotated(y):
            a, b = jnp.split(y, 2, -1)
            return y * jnp.tile(cos, 2) + jnp.concatenate([-b, a], -1) * jnp.tile(sin, 2)

        updated = []
        for at, before in enumerate(cache):
            h = _normed(x)
            q, k, v = (
                (h @ params[f"{at}.{n}"]).reshape(*x.shape[:2], -1, self.width) for n in "qkv"
            )
            k, v = (
                self._written(before["k"], rotated(k), position),
                self._written(before["v"], v, position),
            )
            updated.append({"k": k, "v": v})
            visible = jnp.arange(self.length) <= positions[:, None, :, None]
            x += self._attend(rotated(q), k, v, visible).reshape(x.shape) @ params[f"{at}.o"]
            h = _normed(x)
            x += (jax.nn.silu(h @ params[f"{at}.gate"]) * (h @ params[f"{at}.up"])) @ params[
                f"{at}.down"
            ]
        return _normed(x[:, -1]) @ params["embed"].T, updated

    def _written(self, cache, new, position):
        new, axis = jnp.einsum(f"bshd->{self.layout}", new), self.layout.index("s")
        if self.update == "slice":
            return lax.dynamic_update_slice_in_dim(cache, new, position, axis)
        if self.update == "mapped":
            return jax.vmap(lambda *xs: lax.dynamic_update_slice_in_dim(*xs, axis - 1))(
                cache, new, position
            )
        if self.update == "index":
            return cache.at[(slice(None),) * axis + (position,)].set(new.squeeze(axis))
        assert self.update == "rows"
        place = (jnp.arange(len(cache)), *(slice(None),) * (axis - 1), position)
        return cache.at[place].set(new.squeeze(axis))

    def _attend(self, q, k, v, visible):
        k, v = (jnp.einsum(f"{self.layout}->bshd", x) for x in (k, v))
        if self.attention == "jax":
            return jax.nn.dot_product_attention(q, k, v, mask=visible)
        k, v = (jnp.repeat(x, self.heads // self.groups, 2) for x in (k, v))
        scores = jnp.einsum("bthd,bshd->bhts", q, k).astype(np.float32) * self.width**-0.5
        if self.attention == "added":
            scores += jnp.where(visible, 0, self.filler)
        else:
            scores = jnp.where(visible, scores, self.filler)
        return jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores).astype(v.dtype), v)

    def position(self, first):
        rows = np.arange(self.batch, dtype=np.int32) * 2 + first
        return rows if self.update in ("mapped", "rows") else np.int32(first)

    def tokens(self, count, seed=0):
        return np.random.default_rng(seed).integers(0, WORDS, (self.batch, count), np.int32)

    def exported(self, *, dynamic=False):
        arguments = self.weights(), self.tokens(1), self.position(0), self.cache()
        shapes = (None, "_, n", None, None) if dynamic else None
        given = [f"n <= {self.length}"]
        return exported(self.step, *arguments, donate="cache", shapes=shapes, given=given)


def _normed(x):
    wide = x.astype(np.float32)
    return (wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)).astype(x.dtype)
