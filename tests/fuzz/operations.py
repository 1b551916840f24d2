"""Random ops with random attributes, for any operand. Each raises `Unfit` if it cannot apply.

Floats hold small whole numbers throughout, so that any order of summing gives the same bits.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

HALVES = ["float16", "bfloat16"]
DTYPES = [
    *["float32"] * 3,
    *HALVES,
    *["int32"] * 2,
    "int8",
    "uint8",
    "int16",
    "uint32",
    "int64",
    "uint64",
    "bool",
]


class Unfit(Exception):
    pass


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, low, high, count):
        return tuple(self.number(low, high) for _ in range(count))

    def pick(self, *choices):
        if not choices:
            raise Unfit
        return choices[self.number(0, len(choices) - 1)]

    def order(self, count):
        return self.random.permutation(count).tolist()

    def some(self, items, chance=0.5):
        return [item for item in items if self.random.random() < chance]

    def axis(self, x):
        return self.pick(*range(x.ndim))

    def array(self, shape, dtype, low=-3, high=3):
        """Dynamic axes repeat one slice."""
        fixed = [size if isinstance(size, int) else 1 for size in shape]
        return jnp.broadcast_to(self.random.integers(low, high + 1, fixed).astype(dtype), shape)

    def indices(self, x, shape):
        """Mostly in range, and dependent on `x` so that they are not folded."""
        return self.array(shape, "int32", -1, 4) + (x.ravel()[:1] > 0).sum(dtype="int32")


def numeric(x):
    return x.astype("int32") if x.dtype == bool else x


def at_most(dice, size):
    return dice.pick(1, size, dice.number(1, size) if isinstance(size, int) else 1)


def unary(dice, x):
    if x.dtype == bool:
        return ~x
    bits = [jnp.invert, lax.population_count, lax.clz] if x.dtype.kind in "iu" else [jnp.floor]
    return dice.pick(jnp.negative, jnp.abs, jnp.sign, *bits)(x)


def binary(dice, x, y=None):
    if y is None or y.shape != x.shape:
        y = dice.array([dice.pick(1, size) for size in x.shape], x.dtype)
    y = jnp.broadcast_to(y.astype(x.dtype), x.shape)
    functions = [
        jnp.add,
        jnp.multiply,
        jnp.maximum,
        jnp.minimum,
        jnp.less,
        jnp.equal,
        jnp.greater_equal,
    ]
    if x.dtype.kind in "iu":
        functions += [lax.sub, lax.div, lax.rem, jnp.floor_divide, lax.bitwise_and, lax.bitwise_xor]
        functions += [
            lax.bitwise_or,
            lax.shift_left,
            lax.shift_right_logical,
            lax.shift_right_arithmetic,
        ]
    return dice.pick(*functions, lambda a, b: jnp.where(a > b, b, a + a))(
        *dice.pick((x, y), (y, x))
    )


def convert(dice, x):
    return x.astype(dice.pick(*DTYPES))


def clip(dice, x):
    return jnp.clip(numeric(x), dice.number(0, 2), dice.number(1, 9))


def transpose(dice, x):
    return x.transpose(dice.order(x.ndim))


def reshape(dice, x):
    axis = dice.axis(x)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    split = (2, size // 2) if size % 2 == 0 else (1, size)
    merged = (*before, size * after[0], *after[1:]) if after else x.shape[::-1]
    return x.reshape(dice.pick((*before, *split, *after), merged))


def broadcast(dice, x):
    axis = dice.number(0, x.ndim)
    shape = (*x.shape[:axis], dice.pick(2, 3, *x.shape), *x.shape[axis:])
    return jnp.broadcast_to(jnp.expand_dims(x, axis), shape)


def count(dice, x):
    axis = dice.axis(x)
    return numeric(x) + (lax.broadcasted_iota("int32", x.shape, axis) - x.shape[axis] // 2).astype(
        numeric(x).dtype
    )


def slice_(dice, x):
    return x[
        tuple(
            slice(dice.pick(None, None, 1), dice.pick(None, -1), dice.pick(1, 1, 2, -1))
            for _ in x.shape
        )
    ]


def concatenate(dice, x):
    return jnp.concatenate([x, dice.pick(x, jnp.flip(x), jnp.ones_like(x))], dice.axis(x))


def pad(dice, x):
    amounts = [
        (*dice.pick((0, 0), (-1, 2), (2, -1), (1, 0), (1, 2)), dice.pick(0, 0, 1, 2))
        for _ in x.shape
    ]
    return lax.pad(x, np.array(dice.number(0, 3), x.dtype), amounts)


def dynamic_slice(dice, x):
    dice.axis(x)  # MLIR cannot parse what it prints for rank 0
    starts, sizes = list(dice.indices(x, (x.ndim,))), [at_most(dice, size) for size in x.shape]
    return dice.pick(
        lax.dynamic_slice(x, starts, sizes),
        lax.dynamic_update_slice(x, dice.array(sizes, x.dtype), starts),
    )


def _indexing(dice, x):
    """Axes of each kind, the window's sizes, and indices with the batching axes first."""
    batching = dice.some(range(x.ndim), 0.2)
    free = [axis for axis in dice.order(x.ndim) if axis not in batching]
    indexed, collapsed = dice.some(free, 0.6) or [dice.pick(*free)], sorted(dice.some(free, 0.4))
    sizes = [
        1 if axis in batching + collapsed else at_most(dice, size)
        for axis, size in enumerate(x.shape)
    ]
    batch = (*(x.shape[axis] for axis in batching), *dice.numbers(1, 4, dice.number(0, 2)))
    spans = [size for axis, size in enumerate(sizes) if axis not in batching + collapsed]
    places = sorted(dice.order(len(batch) + len(spans))[: len(spans)])
    axes = (places, collapsed, indexed, batching, range(len(batching)))
    return [*map(tuple, axes)], sizes, spans, dice.indices(x, (*batch, len(indexed)))


def gather(dice, x):
    axes, sizes, _, indices = _indexing(dice, x)
    mode = dice.pick("promise_in_bounds", "fill")
    return lax.gather(x, indices, lax.GatherDimensionNumbers(*axes), sizes, mode=mode, fill_value=1)


def scatter(dice, x):
    x = numeric(x)
    axes, _, spans, indices = _indexing(dice, x)
    windows, batch = iter(spans), iter(indices.shape[:-1])
    shape = [
        next(windows if axis in axes[0] else batch) for axis in range(len(spans) + indices.ndim - 1)
    ]
    function = dice.pick(lax.scatter, lax.scatter_add, lax.scatter_max, lax.scatter_sub)
    return function(
        x, indices, dice.array(shape, x.dtype), lax.ScatterDimensionNumbers(*axes), mode="drop"
    )


def reduce(dice, x):
    axis, keep = dice.axis(x), dice.pick(True, False)
    function = dice.pick(jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all, jnp.argmax, jnp.argmin)
    return function(x, axis, keepdims=keep)


def cumulate(dice, x):
    return dice.pick(lax.cumsum, lax.cummax, lax.cummin)(
        numeric(x), dice.axis(x), dice.pick(True, False)
    )


def window(dice, x):
    x, rank = numeric(x), x.ndim
    info = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    initial, body = dice.pick((0, lax.add), (info.min if info else -np.inf, lax.max), (4, lax.min))
    sizes = [dice.pick(1, 1, 2, 3) for _ in range(rank)]
    padding = [(dice.number(0, size - 1), size - 1) for size in sizes]
    strides, *dilations = ([dice.pick(1, 1, 1, 2) for _ in range(rank)] for _ in range(3))
    return lax.reduce_window(
        x, np.array(initial, x.dtype), body, sizes, strides, padding, *dice.pick([], dilations)
    )


def sort(dice, x):
    axis = dice.axis(x)
    several = lax.sort((x > 0, x), axis, num_keys=2)[1]
    return dice.pick(
        jnp.sort(x, axis), jnp.argsort(x, axis), several, lax.top_k(abs(numeric(x)), 1)[1]
    )


def dot(dice, x):
    axes = dice.order(x.ndim)
    batch = axes[: dice.number(0, min(x.ndim, 2))]
    summed = axes[len(batch) :][: dice.number(0, 2)]
    shape = [*(x.shape[axis] for axis in batch + summed), *dice.numbers(1, 4, dice.number(0, 2))]
    order = dice.order(len(shape))
    theirs = [order.index(place) for place in range(len(batch + summed))]
    other = dice.array([shape[place] for place in order], x.dtype)
    return lax.dot_general(
        x, other, ((summed, theirs[len(batch) :]), (batch, theirs[: len(batch)]))
    )


def convolution(dice, x):
    x, spatial, layout = numeric(x), x.ndim - 2, dice.order(x.ndim)
    if spatial < 1 or not isinstance(channels := x.shape[layout[1]], int) or not channels:
        raise Unfit
    groups = dice.pick(1, 1, channels)
    batch_groups = 2 if groups == 1 and x.shape[layout[0]] in (2, 4) and dice.number(0, 1) else 1
    sizes, kernel_layout = dice.numbers(1, 3, spatial), dice.order(x.ndim)
    shape = [groups * batch_groups * dice.number(1, 2), channels // groups, *sizes]
    kernel = dice.array([shape[kernel_layout.index(axis)] for axis in range(x.ndim)], x.dtype)
    numbers = lax.ConvDimensionNumbers(*map(tuple, (layout, kernel_layout, dice.order(x.ndim))))
    strides, spread, dilations = (
        dice.pick((1,) * spatial, dice.numbers(1, 2, spatial)) for _ in range(3)
    )
    padding = [dice.pick((size - 1, size - 1), (-1, 2 * size), (0, 2 * size - 2)) for size in sizes]
    return lax.conv_general_dilated(
        x, kernel, strides, padding, spread, dilations, numbers, groups, batch_groups
    )


def mix(dice, x):
    return (
        x.astype("float32").clip(-9, 9) @ dice.array(x.shape[-1:] * 2, "float32") if x.ndim else x
    )


def _same_type(dice):
    seed = dice.number(0, 2**30)

    def function(x):
        inner = Dice(seed)
        keeps_shape = [mix, unary, binary, clip, loop, branch, *[cumulate, count] * bool(x.ndim)]
        return tamed(inner.pick(*keeps_shape)(inner, x).astype(x.dtype))

    return function


def loop(dice, x):
    body = _same_type(dice)
    return lax.fori_loop(0, dice.pick(0, 1, 3, dice.indices(x, ())), lambda _, y: body(y), x)


def branch(dice, x):
    return lax.switch(dice.indices(x, ()), [_same_type(dice) for _ in range(dice.number(2, 3))], x)


def tamed(x):
    return jnp.clip(x, -99, 99) if jnp.issubdtype(x.dtype, jnp.floating) else x


SUMMING = [scatter, cumulate, window, convolution, loop, branch]
"""These would round a half type's partial sums, each backend in its own order."""
ALL = [unary, convert, clip, transpose, reshape, broadcast, count, slice_, concatenate, pad]
ALL += [
    dynamic_slice,
    gather,
    scatter,
    reduce,
    cumulate,
    window,
    sort,
    dot,
    convolution,
    loop,
    branch,
]
UNFIT = (Unfit, TypeError, ValueError, jax.errors.InconclusiveDimensionOperation)
"""What JAX raises for attributes that do not suit the operand."""
