"""Products and convolutions of two quantized operands, and their near misses."""

import jax.numpy as jnp
import numpy as np

from tests.conversions.quantized_spellings import fake_quantized, fp8, int4
from tests.harness import f32, normal, small
from tests.rewrites.quantized import (
    AFTER,
    BLOCKS,
    CODES,
    DEPTH,
    IMAGE,
    KERNEL,
    NIBBLES,
    ROW,
    Q,
    S,
    X,
    case,
    changed,
    convolve,
    f16,
    i8,
    i32,
    in_blocks,
    sums,
    wide,
)
from tests.rewrites.trials import table

DEEP = changed(np.full((2048, 4), 127, i8), (0, 0), 1)
EXTREMES = changed(np.full((2, 2048), 127, i8), (1, 0), 126)
WRAPPING = changed(np.full((2**17 + 8, 2), -128, i8), (0, 0), 1)


def matrix():
    return wide(Q) * S


def kernel():
    return wide(KERNEL) * S[0, :24, None, None, None]


test_operands = table(
    {
        "integers": case(lambda x: sums(x, Q) + 1, CODES, reads="i8 i8"),
        "unsigned integers": case(lambda x: sums(x, Q), CODES.view(np.uint8), reads="i8 i8"),
        "integers that are inputs": case(sums, CODES, Q, reads="i8 i8"),
        "unsigned by inputs": case(sums, CODES.view(np.uint8), Q, reads=""),
        "an integer zero point": case(lambda x: sums(wide(x, i32) - 5, Q), CODES, reads="i8 i8"),
        "an integer scale": case(lambda x: sums(wide(x, i32) * 3, Q), CODES, reads=""),
        "a zero point that wraps": case(
            lambda x: sums(wide(wide(x, np.int16) - 32700, i32), Q), CODES, reads=""
        ),
        "a narrowing that wraps": case(
            lambda x: sums(wide(wide(wide(x, i32) - 32700, np.int16), i32), Q), CODES, reads=""
        ),
        "floats cut to integers": case(
            lambda x: sums(wide(wide(x) * -0.3, i32), Q), CODES, reads=""
        ),
        "a widening that wraps": case(
            lambda x: sums(wide(wide(x, np.uint16), i32), Q), CODES, reads=""
        ),
        "sums as other integers": case(lambda x: wide(sums(x, Q), np.int16), CODES, reads="i8 i8"),
        "wide integers, as floats": case(
            lambda x: wide(sums(x, Q)), CODES.astype(i32) * 99, reads=""
        ),
        "inputs whose sums pass f32": case(sums, EXTREMES, DEEP, reads=""),
        "a broadcast by an input": case(
            lambda z, q: sums(jnp.broadcast_to(z, CODES.shape), q),
            CODES[:, :1].astype(i32),
            Q,
            reads="",
        ),
        "a broadcast image": case(
            lambda z: convolve(jnp.broadcast_to(z, IMAGE.shape), KERNEL.astype(i32)),
            IMAGE[..., :1].astype(i32),
            reads="",
        ),
        "inputs with blocks of outputs": case(
            lambda x, q: wide(x) @ (wide(q) * jnp.repeat(S[:, :2], 40, 1)), CODES, Q, reads="i8"
        ),
        "a variable scale alone": case(
            lambda x, s: (wide(x) * s) @ wide(Q), CODES, X[:, :1], reads="i8 i8"
        ),
        "constant scales for rows": case(
            lambda x: (wide(x) * -X[:, :1]) @ wide(Q), CODES, reads="i8 i8"
        ),
        "a zero point that cancels in f16": case(
            lambda x: (wide(x, f16) - -128) @ (wide(abs(Q // 2), f16) * S.astype(f16)),
            small(3, DEPTH, dtype=i8, low=-128, high=-126),
            reads="i8 i8",
            departs=[AFTER],
        ),
        "fp8 sums past f16": case(
            lambda x: wide(x, f16) @ (wide(abs(Q // 2).astype(fp8), f16) * (S / 99).astype(f16)),
            np.full((3, DEPTH), 448, fp8),
            reads="f8 f8",
        ),
        "a wide zero point": case(
            lambda x, z: (wide(x) - wide(z)) @ matrix(), CODES, CODES[:, :1].astype(i32), reads="i8"
        ),
        "clamped integers": case(
            lambda x: sums(jnp.clip(x, -128, 127), Q), CODES.astype(i32) * 2, reads="i8 i8"
        ),
        "clamped past int8": case(
            lambda x: sums(jnp.clip(x, -128, 128), Q), CODES.astype(i32) * 2, reads=""
        ),
        "weights with a zero point": case(lambda x: sums(x, wide(Q, i32) - 5), CODES, reads=""),
        "a zero point as a product": case(
            lambda z: sums(jnp.broadcast_to(z, CODES.shape), Q), CODES[:, :1], reads=""
        ),
        "sums past f32": case(lambda x: sums(x, DEEP), EXTREMES, reads=""),
        "sums past f32, as floats": case(
            lambda x: wide(sums(x, DEEP).T), EXTREMES, reads="i8 i8", departs=["past 2^24"]
        ),
        "sums past f32, as both": case(lambda x: (y := sums(x, DEEP), wide(y)), EXTREMES, reads=""),
        "sums that wrap": case(lambda x: wide(sums(x, WRAPPING)), WRAPPING.T, reads=""),
        "sums in int16": case(
            lambda x: wide(jnp.matmul(x, Q, preferred_element_type=np.int16)), CODES, reads=""
        ),
        "sums past f16": case(
            lambda x: wide(x, f16) @ (wide(Q, f16) * (S / 64).astype(f16)), CODES, reads="i8 i8"
        ),
        "scales that f16 lacks": case(
            lambda x: wide(wide(x) * 1e-8, f16) @ wide(wide(Q) * 100, f16),
            np.where(CODES > 0, i8(125), i8(-125)),
            reads="i8 i8",
            rounding=1e-2,
        ),
        "a scale for each row": case(
            lambda x, s: (wide(x) * s) @ matrix(),
            CODES,
            X[:, :1],
            reads="i8 i8",
            shapes=["n, _", "n, _"],
            dims={"n": "1:3:8"},
        ),
        "scales at both ends of f32": case(
            lambda x, s: (wide(x) * s) @ (wide(Q) * (S * 1e36)), CODES, X[:, :1] * 1e-30, reads="i8"
        ),
        "a negative scale": case(lambda x: (wide(x) * -0.5) @ matrix(), CODES, reads="i8 i8"),
        "a scale for each input": case(
            lambda x: (wide(x) * -abs(ROW)) @ matrix(), CODES, reads="i8"
        ),
        "scales for blocks of rows": case(
            lambda x: (wide(x) * jnp.repeat(f32([[1], [2]]), 3, 0)) @ matrix(),
            np.tile(CODES, (2, 1)),
            reads=None,
        ),
        "a bias": case(lambda x: (wide(x) * 0.5 + 1) @ matrix(), CODES, reads="i8"),
        "a zero point for each row": case(
            lambda x, z: (wide(x) - wide(z)) @ matrix(),
            CODES,
            CODES[:, :1],
            reads="i8 i8",
            departs=[AFTER],
        ),
        "a zero point of any size": case(
            lambda x, z: (wide(x) - z) @ matrix(), CODES, X[:, :1], reads="i8"
        ),
        "a large zero point": case(lambda x: (wide(x) - 257) @ matrix(), CODES, reads="i8"),
        "fp8 by int8": case(lambda x: wide(x) @ matrix(), CODES.astype(fp8), reads="i8"),
        "fp8 with a zero point": case(
            lambda x: (wide(x) - 1) @ wide(Q.astype(fp8)), CODES.astype(fp8), reads="f8"
        ),
        "int8 by int4": case(
            lambda x: sums(x, wide(NIBBLES.astype(int4), i8)), CODES, reads="i8 i8"
        ),
        "int8 by blocks": case(
            lambda x: wide(x) @ in_blocks(wide(NIBBLES), BLOCKS), CODES, reads="i4"
        ),
        "an integer convolution": case(
            lambda x: convolve(x, KERNEL, preferred_element_type=i32), IMAGE, reads="i8 i8"
        ),
        "padding with the zero point": case(
            lambda x: convolve(fake_quantized(x, 0.5, 3), kernel()),
            IMAGE / f32(2),
            reads="i8 i8",
            departs=[AFTER],
        ),
        "padding with no code": case(
            lambda x: convolve(wide(x) - 200, kernel()), IMAGE, reads="i8"
        ),
        "padding with a half": case(lambda x: convolve(wide(x) - 0.5, kernel()), IMAGE, reads="i8"),
        "no padding": case(
            lambda x: convolve(wide(x) - 200, kernel(), "VALID"),
            IMAGE,
            reads="i8 i8",
            departs=[AFTER],
        ),
        "negative padding": case(
            lambda x: convolve(wide(x) - 3, kernel(), [(-1, 1), (0, 0)]), IMAGE, reads="i8"
        ),
        "a dilated input": case(
            lambda x: convolve(wide(x) - 3, kernel(), [(0, 0)] * 2, lhs_dilation=(2, 2)),
            IMAGE,
            reads="i8",
        ),
        "a scale for each pixel": case(
            lambda x: convolve(wide(x) * normal(1, 1, 5, 5), kernel()), IMAGE, reads="i8"
        ),
    }
)
