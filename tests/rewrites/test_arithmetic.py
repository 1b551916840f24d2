"""Identities of elementwise ops apply where they hold, and only there."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.harness import f32, i32, normal
from tests.rewrites.trials import case, table, varying

X, Y, N = f32([-2.5, 0.3, 4, np.nan]), f32([1, 2, -3, 4]), i32([-300, -3, 5, 2**24 + 1])
P, Q = np.array([False, False, True, True]), np.array([False, True, False, True])
Z = np.array([1 + 2j, complex(np.nan, 1)], np.complex64)


def through(*dtypes):
    def function(x):
        for dtype in dtypes:
            x = lax.convert_element_type(x, dtype)
        return x

    return function


def bits(*dtypes):
    def function(x):
        for dtype in dtypes:
            x = lax.bitcast_convert_type(x, dtype)
        return x

    return function


def counting_up_to(gap, *dtypes):
    def function(x):
        places = through(*dtypes)(lax.iota(np.int32, x.size))
        return jnp.minimum(places, jnp.asarray(x.size - gap, places.dtype))

    return function


test_identities = table(
    {
        "neutral numbers": case(lambda x: (1 * (0 + x) - 0) / 1, X, ops=""),
        "other numbers": case(lambda x: (2 * (1 + x) - 1) / 2, X),
        "a value with itself": case(lambda x: (lax.max(x, x), x + x), X, ops="add"),
        "two values": case(lambda x, y: (lax.max(x, y), x + y), X, Y, ops="maximum add"),
        "a complex one": case(lambda z: z * 1 / 1 + 0, Z[:1], ops="multiply divide"),
        "booleans": case(lambda p, q: (jnp.maximum(p, q), p ^ q), P, Q, ops="or xor"),
        "powers": case(lambda x: [lax.pow(x, f32(k)) for k in (2, 3, 4)], Y),
        "twice negated": case(lambda x: (-lax.neg(x), -abs(x)), X, ops="abs negate"),
        "absolute integers": case(lambda i: (abs(i), abs(i.clip(0, 9))), N),
        "rounded integers": case(lambda i: jnp.floor(i.astype(np.float32)), N, ops="convert"),
        "rounded halves": case(lambda x: jnp.floor(x.astype(np.float32)), X.astype(np.float16)),
        "rounded floats": case(jnp.ceil, X),
        "either order": case(lambda x, y: (x + y) * (y + x), X, Y, ops="add multiply"),
        "one order": case(lambda x, y: (x - y) * (y - x), X, Y),
        "equal reductions": case(lambda x: x.sum() * x.sum(), Y, ops="reduce multiply reshape"),
    }
)

test_what_ranges_decide = table(
    {
        "an extreme": case(lambda i: jnp.minimum(i.clip(0, 9), 9), N, ops="maximum minimum"),
        "a count to the last place": case(
            counting_up_to(1), normal(5), **varying("n", n=(2, 9)), ops="iota"
        ),
        "a count beyond": case(counting_up_to(2), normal(5), **varying("n", n=(2, 9))),
        "a count that wraps": case(
            counting_up_to(1, np.int8, np.uint32), normal(200), **varying("n", n=(1, 200))
        ),
        "a count through floats": case(
            counting_up_to(1, "bfloat16", np.int32), normal(260), **varying("n", n=(1, 260))
        ),
        "data against a size": case(
            lambda i: jnp.minimum(i, i.size - 1), N, **varying("n", n=(1, 9))
        ),
        "a count against data": case(
            lambda i: jnp.minimum(lax.iota(np.int32, i.size), i), N, **varying("n", n=(1, 9))
        ),
        "a select of booleans": case(lambda p, q: lax.select(p, q, ~q), P, Q),
        "a select of false": case(lambda p, q: jnp.where(p, q, False), P, Q, ops="and"),
        "a select of zero": case(lambda p, i: jnp.where(~p, 0, i), P, N, ops="select"),
        "a shifted word": case(lambda i: (i << 4) | i.clip(0, 15), N),
        "bits that meet": case(lambda i: ((i << 4) | i.clip(0, 16), (i << 4) | i.clip(-3, 3)), N),
        "bits of a constant": case(lambda i: (i.clip(0, 7) | 8, i.clip(0, 7) | 4), N),
    }
)

test_comparisons = table(
    {
        "integers with themselves": case(
            lambda i: (i <= i, i < i), N, ops="broadcast_in_dim broadcast_in_dim"
        ),
        "floats with themselves": case(lambda x: (x == x, x != x, x < x, x <= x), X),
        "complex numbers with themselves": case(lambda z: z == z, Z, ops="compare"),
        "in total order": case(lambda x: lax.eq_to_p.bind(x, x), X),
        "two values": case(lambda x, y, i: (x == y, i == -i), X, Y, N),
    }
)

test_conversions = table(
    {
        "through a wider float": case(
            through(np.float32, np.float16), X.astype(np.float16), ops=""
        ),
        "through a narrower float": case(through(np.float16, np.float32), X),
        "through a narrower integer": case(through(np.int8, np.int32), N),
        "a float through an integer": case(through(np.int32, np.float32), X[:3]),
        "an integer through a float": case(through(np.float32, np.int32), N),
        "a float saturates": case(through(np.float32, np.uint8), N.astype(np.int16)),
        "bits there and back": case(bits(np.int32, np.float32), Y, ops=""),
        "bits of integers": case(bits(np.uint32), N, ops="convert"),
        "bits of a float": case(bits(np.int32), Y),
        "bits of an integer": case(bits(np.float32), N[3:]),
    }
)
