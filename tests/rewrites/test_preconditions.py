"""Each pattern at the edges of its precondition: raised just inside, left alone just outside."""

import math

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax, nn

from hlo2trt_plan.raising.resize import linear_weights
from tests.harness import f32, i32, normal, small
from tests.rewrites import patterns as p
from tests.rewrites.trials import assert_right, case, table, varying

f16, f8 = np.float16, ml_dtypes.float8_e4m3fn
X, IMAGE = normal(2, 4, 4) * 3, normal(2, 4, 2, 2)
SUMS = {"atol": 1e-5}
kept = lax.optimization_barrier
"""Stops JAX and XLA from folding. The planner drops it."""


def raised(op, function, x=X, *others, **how):
    return case(function, x, *others, has=op, **SUMS | how)


def left(op, function, x=X, *others, **how):
    return case(function, x, *others, lacks=op, **SUMS | how)


def through(dtype, x):
    return x.astype(dtype).astype(x.dtype)


def by_sines(count):
    return p.after_a_product(
        lambda y: nn.relu(lax.fori_loop(0, count, lambda _, z: jnp.sin(z), y, unroll=True))
    )


test_activations = table(
    {
        "in f64": left("silu", nn.silu, X.astype(np.float64)),
        "through f32": raised(
            "silu", lambda x: x * nn.sigmoid(x.astype(np.float32)).astype(f16), X.astype(f16)
        ),
        "through f16": left("silu", lambda x: x * through(f16, nn.sigmoid(x)), rtol=2e-3),
        "of converted integers": raised(
            "logistic", lambda x: 1 / (1 + jnp.exp(-x.astype(np.float32))), i32(X)
        ),
        "of two values": left("silu", lambda x, y: x * nn.sigmoid(y), X, -X),
        "of two curves": left("silu", lambda x: x * nn.sigmoid(jnp.tanh(x))),
        "times another curve": left("silu logistic", lambda x: jnp.tanh(x) / (1 + jnp.exp(-x))),
        "with another curve": left("silu", lambda x: x * jnp.tanh(x)),
        "with a curve below": left("logistic", lambda x: 1 / (1 + lax.erfc(-x)), rtol=1e-4),
        "with 2 below": left("logistic", lambda x: 1 / (2 + jnp.exp(-x))),
        "with a value below": left("logistic", lambda x: jnp.exp(x) / (1 + x)),
        "with like terms": left("silu", lambda x: (x + x) * nn.sigmoid(x)),
        "with a huge factor": left(
            "silu", lambda x: kept(x * 2.0**120) * nn.sigmoid(x) * 2.0**-120, X * 500
        ),
        "by zero": left("silu", lambda x: x / 0 * nn.sigmoid(x)),
        "a half that is not": left(
            "gelu", lambda x: x * (1 + lax.erf(x * math.sqrt(0.5))) * 0.50000006
        ),
        "in many steps": left(
            "silu",
            lambda x: lax.fori_loop(0, 7, lambda _, y: y * 2 * 0.5, x, unroll=True) * nn.sigmoid(x),
        ),
        "a gelu by logistic": raised(
            "gelu",
            lambda x: x * nn.sigmoid((x + 0.044715 * x * x * x) * math.sqrt(8 / math.pi)),
            departs="far below zero",
        ),
        "a clamped erf": case(lambda x: jnp.clip(lax.erf(x), -1, 1), X, ops="erf"),
        "erf in f64": left("erf", p.rational_erf, X.astype(np.float64)),
        "a relu of an input": left("relu", nn.relu),
        "a relu soon after a layer": raised("relu", by_sines(6)),
        "a relu long after": left("relu", by_sines(7)),
        "a relu after a sum": left("relu", lambda x: nn.relu(x.sum(0))),
        "a relu of integers": left("relu", lambda x: nn.relu(x @ x), i32(X)),
        "a clip of an input": left("clip", lambda x: jnp.clip(x, -1, 1)),
        "a clip upside down": left("clip", p.after_a_product(lambda x: jnp.clip(x, 2, 1))),
    }
)


def softmax_with(peak=lambda x: x.max(-1, keepdims=True), total=p.total, source=lambda x: x):
    def function(x):
        terms = jnp.exp(source(x) - peak(x))
        return terms / total(terms)

    return function


def scan(x, window, padding):
    return lax.reduce_window(x, 0.0, lax.add, window, (1, 1, 1), padding)


def pool(combine, initial, dtype=np.float32):
    return lambda x: p.pooled(x.astype(dtype), combine, np.array(initial, dtype))


LENGTH = varying("2, 4, n", n=(1, 9))
CUBE, NONE = normal(4, 4, 4), (0, 0)

test_reductions = table(
    {
        "a mean of integers": left("mean", lambda x: lax.div(p.total(x), i32(4)), i32(X)),
        "a mean of nothing": left(
            "mean", lambda x: p.total(x[..., 1:]) / (x.shape[-1] - 1), X[..., :1], **LENGTH
        ),
        "a mean of any length": raised("mean", p.mean, **LENGTH),
        "a sum times its length": left("mean", lambda x: p.total(x) * x.shape[-1], **LENGTH),
        "a sum by another length": left("mean", lambda x: p.total(x) / (x.shape[-1] + 1), **LENGTH),
        "a sum by another number": left("mean", lambda x: p.total(x) / 5),
        "a window by another number": left("average_pool", lambda x: p.pooled(x) / 5, IMAGE),
        "a softmax in f8": left(
            "softmax", softmax_with(), X.astype(ml_dtypes.float8_e5m2), rtol=0.6
        ),
        "a softmax summed in f16": left(
            "softmax",
            softmax_with(total=lambda y: p.total(y.astype(f16)).astype(y.dtype)),
            rtol=2e-3,
        ),
        "a softmax over two axes": left(
            "softmax",
            softmax_with(lambda x: x.max(1, keepdims=True), lambda y: y.sum((1, 2), keepdims=True)),
        ),
        "a softmax of a transpose": raised("softmax", lambda x: nn.softmax(x.reshape(8, 4), 0)),
        "less a minimum": left("softmax", softmax_with(lambda x: x.min(-1, keepdims=True))),
        "less another value": left("softmax", softmax_with(lambda x: x[..., :1])),
        "less the maximum of all": left(
            "softmax", softmax_with(lambda x: x.max((1, 2), keepdims=True))
        ),
        "less another's maximum": left(
            "softmax", softmax_with(lambda x: (-x).max(-1, keepdims=True))
        ),
        "less the maximum of columns": left(
            "softmax", softmax_with(lambda x: x.max(1, keepdims=True).mT), CUBE
        ),
        "less the maximum along the rows": left(
            "softmax", softmax_with(lambda x: x.max(2)[:, None]), CUBE
        ),
        "of rows that are cut anew": left(
            "softmax",
            softmax_with(lambda x: x.max(0).reshape(6, 1), source=lambda x: x.reshape(6, 4)),
            normal(4, 6),
        ),
        "less maxima that are cut anew": left(
            "softmax", softmax_with(lambda x: x.max(2).reshape(3, 2).T[..., None]), normal(2, 3, 4)
        ),
        "a scan along two axes": left(
            "cumulative_sum", lambda x: scan(x, (2, 4, 1), [(1, 0), (3, 0), NONE])
        ),
        "a short scan": left("cumulative_sum", lambda x: scan(x, (1, 3, 1), [NONE, (2, 0), NONE])),
        "max pooling": case(pool(lax.max, -np.inf), IMAGE, departs="pooling"),
        "max pooling of integers": case(pool(lax.max, -(2**31), np.int32), IMAGE, departs=""),
        "sum pooling": case(pool(lax.add, 0), IMAGE, departs="", **SUMS),
        "a running maximum": case(lambda x: lax.cummax(x, 1), X, departs=""),
    }
)


def first_largest(a, b, i, j):
    takes_first = (a > b) | (a != a) | ((a == b) & (i < j))
    return lax.select((a > b) | (a != a), a, b), lax.select(takes_first, i, j)


def search(
    body=first_largest,
    places=lambda x: lax.broadcasted_iota(np.int32, x.shape, 1),
    start=(-np.inf, 0),
    axes=(1,),
):
    def function(x):
        along = places(x)
        initial = np.array(start[0], x.dtype), np.array(start[1], along.dtype)
        return lax.reduce((x, along), initial, lambda s, t: body(s[0], t[0], s[1], t[1]), axes)

    return function


def counted(*dtypes):
    def places(x):
        line = lax.iota(np.int32, x.shape[1])
        for dtype in dtypes:
            line = line.astype(dtype)
        return jnp.broadcast_to(line, x.shape)

    return places


def unless_later(a, b, i, j):
    keeps = ~((b > a) | ((b != b) & (a == a)) | ((a == b) & (j < i)))
    return lax.max(a, b), lax.select(lax.bitwise_or(keeps, a != a), i, j)


def largest_magnitude(a, b, i, j):
    wins = (abs(a) > abs(b)) | (a != a)
    return lax.select(wins, a, b), lax.select(wins | ((a == b) & (i < j)), i, j)


def in_total_order(a, b, i, j):
    wins = lax.lt_to_p.bind(b, a)
    return lax.select(wins, a, b), lax.select(wins | (lax.eq_to_p.bind(a, b) & (i < j)), i, j)


ROWS, LONG = (
    f32([[1, 5, 5, 2], [0, 0, 0, 0], [-1, -2, 7, 9], [3, 1, 1, 1]]),
    np.arange(200, dtype=np.float32)[None],
)
WIDTH = varying("_, n", n=(1, 200))

test_argmax = table(
    {
        "as written": raised("argmax", search(), ROWS),
        "with a negation": raised("argmax", search(unless_later), ROWS),
        "of magnitudes": left("argmax", search(largest_magnitude), abs(ROWS[:, :2])),
        "of complex numbers": left(
            "argmax", search(lambda a, b, i, j: (b, j)), ROWS[:, :2].astype(np.complex64)
        ),
        "of any width": raised("argmax", search(places=counted(np.int64)), LONG, **WIDTH),
        "of booleans": raised("argmax", lambda x: jnp.argmax(x, 1), ROWS > 2),
        "over two axes": left("argmax", search(axes=(0, 1)), ROWS),
        "from another place": left("argmax", search(start=(-np.inf, -1)), ROWS - np.inf),
        "from another value": left("argmax", search(start=(4, 0)), ROWS),
        "with places of rows": left(
            "argmax", search(places=lambda x: lax.broadcasted_iota(np.int32, x.shape, 0)), ROWS
        ),
        "with places of all": left(
            "argmax", search(places=lambda x: i32(np.arange(16).reshape(4, 4))), ROWS
        ),
        "with places doubled": left(
            "argmax", search(places=lambda x: jnp.broadcast_to(i32([0, 2, 4, 6]), x.shape)), ROWS
        ),
        "with places from data": left(
            "argmax",
            search(places=lambda x: jnp.broadcast_to(x[0].astype(np.int32), x.shape)),
            ROWS,
        ),
        "with places that wrap": left(
            "argmax", search(places=counted(np.int8, np.int32)), LONG, **WIDTH
        ),
        "with places in floats": left("argmax", search(places=counted(np.float32)), ROWS),
        "of a row that may be empty": left(
            "argmax", lambda x: search()(x[:, 1:]), ROWS[:, :1], **WIDTH
        ),
        "in total order": left("argmax", search(in_total_order), ROWS),
        "that compares with a constant": left(
            "argmax",
            search(lambda a, b, i, j: first_largest(lax.min(a, f32(6)), lax.min(b, f32(6)), i, j)),
            ROWS,
        ),
        "that keeps the smaller value": left(
            "argmax", search(lambda a, b, i, j: (b, first_largest(a, b, i, j)[1])), ROWS[:, :2]
        ),
        "that compares values with places": left(
            "argmax",
            search(
                lambda a, b, i, j: (
                    lax.max(a, b),
                    lax.select((a > b) | (a == b) | (i > lax.max(a, i)), i, j),
                ),
                start=(-(2**31), 0),
            ),
            i32(ROWS[:, :2]),
        ),
    }
)


def rms(x, epsilon):
    return x * lax.rsqrt(p.mean(x * x) + epsilon)


def group_norm(
    factor=lambda root: root * p.SCALE[:, None],
    offset=lambda centre, a: -centre * a,
    channels=lambda x: x,
):
    def function(x):
        groups = x.reshape(2, 2, 2, -1)
        centre = p.mean(groups, (2, 3))
        root = lax.rsqrt(p.mean((groups - centre) * (groups - centre), (2, 3)) + 1e-3)
        root, centre = (jnp.broadcast_to(y, (2, 2, 2, 1)).reshape(2, 4, 1) for y in (root, centre))
        a = factor(root)
        return channels(x) * a + offset(centre, a)

    return function


CHANNELS = normal(1, 4, 6)


def by_element(y):
    return jnp.broadcast_to(y, (1, 2, 12)).reshape(1, 4, 6)


def by_channel(y):
    return jnp.broadcast_to(y, (1, 2, 2)).reshape(1, 4, 1)


def long_groups(scale=lambda x: 1, bias=0, factor=by_element, offset=by_element):
    """Four channels of 6, as two groups of 12: neither layout is finer than the other."""

    def function(x):
        groups = x.reshape(1, 2, 12)
        centre = p.mean(groups)
        a = lax.rsqrt(p.mean((groups - centre) * (groups - centre)) + 1e-3) * scale(x)
        return x * factor(a) + offset(-centre * a + bias)

    return function


def folded(function, ops, x=X, **how):
    return case(
        lambda x: function(p.layer_norm(x)), x, ops=f"layer_norm {ops}".strip(), **SUMS | how
    )


test_norms = table(
    {
        "with a negative epsilon": left("rms_norm", lambda x: rms(x, -0.01)),
        "of two values": left("rms_norm", lambda x: x * lax.rsqrt(p.mean(x * abs(x)) + 99)),
        "of magnitudes": left("rms_norm", lambda x: x * lax.rsqrt(p.mean(abs(x)) + 1)),
        "a factor across the groups": left("layer_norm", long_groups(factor=by_channel), CHANNELS),
        "an offset across the groups": left("layer_norm", long_groups(offset=by_channel), CHANNELS),
        "an offset that repeats them": left(
            "layer_norm", long_groups(offset=lambda _: normal(3, 4, 6)), CHANNELS
        ),
        "long groups": raised("layer_norm", long_groups(), CHANNELS),
        "a scale across the channels": left(
            "layer_norm", long_groups(scale=lambda _: normal(12)), CHANNELS
        ),
        "a bias across the channels": left("layer_norm", long_groups(bias=normal(12)), CHANNELS),
        "a scale from data": left(
            "layer_norm", long_groups(scale=lambda x: x[:, :2, :1]), CHANNELS
        ),
        "by centred values": case(p.layer_norm, X, departs="", **SUMS),
        "by moments": case(p.flax_layer_norm, X, departs="centred", **SUMS),
        "groups": raised("layer_norm", group_norm()),
        "groups with no scale": raised("layer_norm", group_norm(lambda root: root)),
        "groups of another value": left("layer_norm", group_norm(channels=lambda x: -x)),
        "groups of one column": left("layer_norm", group_norm(channels=lambda x: x[..., :1])),
        "groups that grow": left(
            "layer_norm",
            group_norm(offset=lambda c, a: -c * a + normal(4, 4)[:, :1] * normal(3, 1, 1, 1)),
        ),
        "groups with two scales": left(
            "layer_norm", group_norm(lambda root: root * p.SCALE[:, None] * root)
        ),
        "groups with another offset": left("layer_norm", group_norm(offset=lambda c, a: c * a)),
        "groups with a bias from data": left(
            "layer_norm", group_norm(offset=lambda c, a: -c * a + c)
        ),
        "a scale and a bias": folded(lambda y: (y * p.SCALE + p.BIAS) * 2 + 1, ""),
        "a scale for each row": folded(lambda y: y * p.SCALE[:, None], "multiply"),
        "a bias for each row": folded(lambda y: y + p.BIAS[:, None], "add"),
        "a scale that repeats the norm": case(
            lambda x: p.layer_norm(x, (1, 2)) * p.SCALE,
            X[..., :1],
            ops="layer_norm multiply",
            **SUMS,
        ),
        "scales that overflow": folded(lambda y: kept(y * 1e20) * 1e20, "multiply", X * 0),
        "scales that vanish": folded(lambda y: kept(y * 1e-30) * 1e-30, "multiply"),
        "biases that round": folded(lambda y: kept(y + 2.0**22) + -(2.0**22), "add"),
    }
)


def channel(values):
    return f32(values).reshape(-1, 1, 1)


def after_convolution(function, ops, x=IMAGE, kernel=p.KERNEL, **how):
    kernel = kernel.astype(x.dtype)
    return case(lambda x: function(lax.conv(x, kernel, (1, 1), "VALID")), x, ops=ops, **SUMS | how)


test_convolutions = table(
    {
        "a scale and a bias": after_convolution(
            lambda y: y / channel(p.SCALE) - channel(p.BIAS), "biased_convolution", departs=""
        ),
        "a bias for each column": after_convolution(lambda y: y + p.BIAS[:2], "convolution add"),
        "a scale for each column": after_convolution(
            lambda y: y * p.SCALE[:2], "convolution multiply"
        ),
        "a bias that repeats a channel": after_convolution(
            lambda y: y + channel(p.BIAS), "convolution add", kernel=p.KERNEL[:1]
        ),
        "integers": after_convolution(lambda y: y + 1, "convolution add", i32(IMAGE * 3)),
        "a second reader": after_convolution(lambda y: (y + 1, y), "convolution add"),
        "biases that round": after_convolution(
            lambda y: kept(y + 2.0**12) - 2.0**12, "biased_convolution subtract", atol=1e-3
        ),
        "a scale in f16": after_convolution(
            lambda y: y * 3, "convolution multiply", IMAGE.astype(f16), atol=2e-2
        ),
        "a scale of zero": after_convolution(
            lambda y: y * channel([1, 0, 2, 3]), "convolution multiply"
        ),
        "a scale that overflows the weights": after_convolution(
            lambda y: y * 1e30,
            "convolution multiply",
            IMAGE * f32(1e-20),
            p.KERNEL * 1e10,
            rtol=1e-4,
        ),
        "a tiny scale": after_convolution(
            lambda y: y * 1e-25, "biased_convolution", departs="tiny scale"
        ),
    }
)


def to_int8(steps, limits=(-128, 127), dtype=np.int8):
    return lambda x: jnp.clip(jnp.round(steps(x)), *limits).astype(dtype)


CODES, BLOCKS = small(4, 6, dtype=np.int8), f32([[0.5, 0.25], [2, 3]])


def widened(scale, dtype=np.float32):
    return lambda q: q.astype(dtype) * scale()


def dequantized(scale, stored):
    """`stored` is how many scales the engine then holds."""

    def check():
        trial = assert_right(widened(scale), CODES)
        assert trial.ops == "dequantize"
        assert f": f32{stored}" in trial.plan.module

    return check


test_quantization = table(
    {
        "a negative scale": left("quantize", to_int8(lambda x: x / -0.5)),
        "a scale from data": left("quantize", to_int8(lambda x: x / (x * x + 1))),
        "in f64": left("quantize", to_int8(lambda x: x / 0.5), X.astype(np.float64)),
        "a narrower range": left("quantize", to_int8(lambda x: x / 0.5, (-8, 7))),
        "scales that repeat the value": left(
            "quantize", to_int8(lambda x: x / p.STEPS), X[..., :1]
        ),
        "f32 by any scale": case(to_int8(lambda x: x / 0.3), X, ops="quantize"),
        "f16 by a power of two": case(to_int8(lambda x: x / 0.25), X.astype(f16), ops="quantize"),
        "rounded to f8": case(lambda x: jnp.round(jnp.clip(x / 0.5, -448, 448)).astype(f8), X),
        "f8 by a narrower range": left("quantize", lambda x: jnp.clip(x / 0.5, -4, 4).astype(f8)),
        "f8 from f64": left(
            "quantize", lambda x: jnp.clip(x, -448, 448).astype(f8), X.astype(np.float64)
        ),
        "f8 by scales that repeat the value": case(
            lambda x: jnp.clip(x / p.STEPS, -448, 448).astype(f8), X[..., :1], has="divide"
        ),
        "from i32": left("dequantize", widened(lambda: f32(0.5)), i32(CODES)),
        "to f64": left("dequantize", widened(lambda: 0.5, np.float64), CODES),
        "by scales that repeat the codes": left(
            "dequantize", widened(lambda: p.STEPS), CODES[:, :1]
        ),
        "blocks, written out": dequantized(lambda: BLOCKS.repeat(2, 0).repeat(3, 1), [2, 2]),
        "blocks, repeated": dequantized(
            lambda: jnp.broadcast_to(BLOCKS[:, None, :, None], (2, 2, 2, 3)).reshape(4, 6), [2, 2]
        ),
        "channels in pairs": dequantized(lambda: f32([1, 1, 2, 2, 3, 3]), [1, 6]),
        "tiles": left(
            "dequantize",
            widened(lambda: jnp.broadcast_to(BLOCKS[None, :, None], (2, 2, 3, 2)).reshape(4, 6)),
            CODES,
        ),
        "blocks that are cut anew": left(
            "dequantize",
            widened(lambda: jnp.broadcast_to(f32([1, 2, 3])[:, None], (3, 8)).reshape(4, 6)),
            CODES,
        ),
        "blocks from data": left(
            "dequantize",
            lambda q, s: q.astype(s.dtype) * jnp.broadcast_to(s, (4, 2, 3)).reshape(4, 6),
            CODES,
            normal(4, 2, 1),
        ),
        "scales from data, reshaped": left(
            "dequantize", lambda q, s: q.astype(s.dtype) * s.reshape(4, 6), CODES, normal(24)
        ),
    }
)


def taken(indices, axis=2):
    return lambda x: jnp.take(x, i32(indices), axis, mode="clip")


TWICE, PAIRS = [0, 0, 1, 1], normal(2, 2, 2)

test_resizing = table(
    {
        "two axes": case(lambda x: taken(TWICE, 1)(taken(TWICE)(x)), PAIRS, ops="resize"),
        "two modes": case(
            lambda x: taken(TWICE, 1)(x @ p.LINEAR), PAIRS, ops="resize resize", **SUMS
        ),
        "one axis twice": case(
            lambda x: x @ p.LINEAR @ f32(linear_weights(4, 8)), PAIRS, ops="resize resize", **SUMS
        ),
        "from the left": raised("resize", lambda x: lax.dot(p.LINEAR.T, x), PAIRS[0]),
        "integers": left("resize", taken(TWICE), i32(PAIRS * 9)),
        "any length": left("resize", taken(TWICE), PAIRS, **varying("2, 2, n", n=(2, 3))),
        "each of many once": case(taken(np.arange(5000), 0), normal(5000), ops="gather"),
        "other places": left("resize", taken([0, 1, 1, 1]), PAIRS),
        "in f16": left("resize", lambda x: x @ p.LINEAR.astype(f16), PAIRS.astype(f16), atol=1e-3),
        "a batch of weights": left("resize", lambda x: x @ np.stack([p.LINEAR] * 2), PAIRS),
        "by a factor of 1": left("resize", lambda x: x @ np.eye(2, dtype=np.float32), PAIRS),
        "by a fraction": left("resize", lambda x: x @ f32(linear_weights(2, 3)), PAIRS),
    }
)


def by_definition(op, function, x=X, **how):
    return case(function, x, has=op, force_fallback=[f"hlo2trt.{op}"], **SUMS | how)


def quantize_to_f8(x):
    return jnp.clip(x / 0.5, -448, 448).astype(f8)


test_definitions = table(
    {
        "gelu by erf": by_definition("gelu", lambda x: nn.gelu(x, approximate=False)),
        "mean in f64": case(p.mean, X.astype(np.float64), rtol=1e-12),
        "argmax of integers": by_definition("argmax", lambda x: jnp.argmax(x, 1), i32(X)),
        "quantize to f8": by_definition("quantize", quantize_to_f8, X * 99),
        "quantize to i8": by_definition("quantize", p.quantize, X * 99),
        "dequantize in blocks": by_definition(
            "dequantize", widened(lambda: BLOCKS.repeat(2, 0).repeat(3, 1)), CODES
        ),
        "resize linearly": by_definition(
            "resize", lambda x: x @ p.LINEAR, PAIRS * f32([[1], [np.nan]])
        ),
    }
)
