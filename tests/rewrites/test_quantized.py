"""Each spelling of a quantized layer gives XLA's numbers, and so does whatever nearly is one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt_plan.limits import Limits
from hlo2trt_plan.pipeline import optimise
from tests.conversions.quantized_spellings import SPELLINGS, fake_quantized, fp8, int4
from tests.harness import HALF, as_text, bf16, f32, normal, read, small
from tests.rewrites import reference
from tests.rewrites.trials import table, trial_of

DEPTH, OUTPUTS = 64, 80
ROUNDING = {"float32": 2e-6, "float16": 2e-3, "bfloat16": 1.6e-2}
f16, i8, i32 = np.float16, np.int8, np.int32

X, ROW = normal(3, DEPTH), normal(1, DEPTH)
CODES = small(3, DEPTH, dtype=i8, low=-128, high=128)
Q = small(DEPTH, OUTPUTS, dtype=i8, low=-128, high=128)
NIBBLES = small(DEPTH, OUTPUTS, dtype=i8, low=-8, high=8)
S, BLOCKS = (abs(normal(count, OUTPUTS)) / 64 + 1 / 64 for count in (1, 2))
IMAGE = small(2, 24, 5, 5, dtype=i8, low=-128, high=128)
KERNEL = small(24, 24, 3, 3, dtype=i8, low=-128, high=128)


def case(function, *arrays, reads, departs=(), rounding=None, shapes=None, eager=False, **options):
    """It is within a rounding of XLA, relative to the largest result.

    `reads` has the types of the dequantized operands of its product, as "i8 i8", or is "" if none
    is dequantized. `departs` has a part of each departure that it lists about quantization.
    """

    def check():
        text = as_text(function, *arrays, shapes=shapes)
        trial = trial_of(read(text, **options))
        wanted = function(*map(jnp.asarray, arrays)) if eager else reference.in_xla(text, arrays)
        for got, want in zip(trial.model(*arrays), map(np.asarray, wanted), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            got, want, most = (
                got.astype(float),
                want.astype(float),
                ROUNDING.get(want.dtype.name, 0),
            )
            peak = abs(want[np.isfinite(want)]).max()
            np.testing.assert_allclose(
                got, want, 0, (most if rounding is None else rounding) * peak
            )
        assert reads is None or dequantized(trial.plan.module) == reads
        said = {x.message for x in trial.plan.departures}
        said = [x for x in said if not re.search("options ask|NaN and infinity", x)]
        assert len(said) == len(departs) and all(x in " ".join(said) for x in departs), said

    return check


def dequantized(module):
    """The type of the codes of each `dequantize` that a product or a gather reads."""
    made = {
        name: (op, re.findall(r"%\w+", operands), dtype)
        for name, op, operands, dtype in re.findall(r"(%\w+) = \w+\.(\w+)(.*) : (\w+)\[", module)
    }
    types = dict(re.findall(r"(%\w+): (\w+)\[", module)) | {k: x[2] for k, x in made.items()}
    found = []
    for op, operands, _ in made.values():
        for x in operands if op in ("dot_general", "convolution", "gather") else ():
            while x in made and made[x][0] in ("convert", "reshape", "transpose"):
                x = made[x][1][0]
            found += [types[made[x][1][0]]] if x in made and made[x][0] == "dequantize" else []
    return " ".join(found).replace("f8E4M3FN", "f8")


def wide(q, dtype=np.float32):
    return jnp.asarray(q).astype(dtype)


def in_blocks(q, s):
    return (q.reshape(len(s), -1, q.shape[1]) * s[:, None]).reshape(q.shape)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def sums(a, b):
    return jnp.matmul(a, jnp.asarray(b), preferred_element_type=i32)


def convolve(x, weights, padding="SAME", **named):
    return lax.conv_general_dilated(x, weights, (1, 1), padding, **named)


ZEROS, STEPPED, UNROUNDED = "no zero points", "scales follow", "not rounded to"
AFTER = "zero point is taken off"
DEPARTURES = {
    "uint8 with zero points": [ZEROS],
    "int8 in blocks": [STEPPED],
    "int4, f32 scales and a cast": ["scales of int4 weights are rounded"],
    "int4 in words, with zero points": [ZEROS],
    "uint8 x int8, a zero point": [AFTER],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    """Two layers of one operand, of which one has an odd number of outputs."""
    spelling = SPELLINGS[name]
    layers = [spelling.stored(normal(n, 512) / 16, f16) for n in (48, 33)]
    storage = "i4" if "int4" in name else "f8" if "fp8" in name else "i8"
    case(
        lambda x: [spelling.times(x, jax.tree.map(jnp.asarray, each)) for each in layers],
        normal(1, 512, dtype=f16),
        reads=" ".join([storage] * (4 if " x " in name else 1)),
        departs=DEPARTURES.get(name, ()),
        eager="bitcast" in name,  # XLA gets it wrong under the reference's flags
    )()


HALVED = changed(np.full(Q.shape, 127, i8), slice(32), -128)


def by(weights, x=X, **how):
    return case(lambda x: x @ weights(), x, **how)


test_weights = table(
    {
        "a divisor": by(lambda: wide(Q) / (1 / S), reads="i8"),
        "a dividend": by(lambda: S / (wide(Q) + 0.5), reads=""),
        "a bias": by(lambda: wide(Q) * S + S[:, ::-1], reads="i8", departs=[ZEROS]),
        "a bias before the scale": by(lambda: (wide(Q) + 0.5) * S, reads=""),
        "two scales": by(lambda: wide(Q) * S * S, reads=""),
        "codes taken from the zero point": by(lambda: (0.5 - wide(Q)) * S, reads=""),
        "codes that are broadcast": by(lambda: wide(Q[:1]) * normal(DEPTH, OUTPUTS), reads=""),
        "codes that the scales broadcast": by(lambda: wide(Q[:, :1]) * -S, reads=""),
        "codes in int32": by(lambda: wide(Q.astype(i32)) * S, reads="i8"),
        "a rounding to e5m2": by(lambda: wide(wide(wide(Q) * -S, jnp.float8_e5m2)), reads=""),
        "past the limit on folding": by(
            lambda: wide(wide(NIBBLES, i32) - 3) * S, reads="", limits=Limits(folded_bytes=Q.size)
        ),
        "int8 blocks in f32": by(lambda: in_blocks(wide(Q), BLOCKS), ROW, reads=""),
        "siblings in int8 blocks, by many rows": case(
            lambda x: [x @ wide(in_blocks(wide(q), BLOCKS), f16) for q in (Q, ~Q)],
            X.astype(f16),
            reads="",
        ),
        "a zero point that fits": by(lambda: (wide(NIBBLES) - 3) * S, reads="i8"),
        "a zero point of a half": by(lambda: (wide(Q) - 0.5) * S, reads="i8", departs=[ZEROS]),
        "a difference that wraps": by(lambda: wide(jnp.asarray(Q) - i8(100)) * S, reads="i8"),
        "a span past int8": by(lambda: wide(wide(Q, i32) * 2) * S, reads=""),
        "codes that bf16 rounds": by(
            lambda: wide(wide(NIBBLES, i32) + 1000, bf16) - 1000, X.astype(bf16), reads=""
        ),
        "codes that are not whole": by(
            lambda: jnp.concatenate([wide(Q) + 0.25, wide(Q)], 1), reads=""
        ),
        "floats cut to integers": by(lambda: wide(wide(wide(Q) * 0.3, i32)) * S, reads="i8"),
        "scales of 0 and below": by(
            lambda: wide(Q) * changed(-S, (0, 3), 0), reads="i8", departs=[ZEROS]
        ),
        "negative int4 scales": by(
            lambda: in_blocks(wide(NIBBLES.astype(int4)), -BLOCKS), reads="i4", departs=[ZEROS]
        ),
        "negative fp8 scales": by(lambda: wide(Q.astype(fp8)) * -S, reads=""),
        "a zero point of fp8": by(lambda: (wide(Q.astype(fp8)) - 1) * S, reads=""),
        "a bias of fp8": by(lambda: wide(Q.astype(fp8)) * S + 1, reads=""),
        "an infinite scale": by(
            lambda: wide(abs(NIBBLES) + 1) * changed(S, (0, 3), np.inf), abs(X), reads=""
        ),
        "a scale for each input": by(lambda: wide(NIBBLES) * -abs(normal(DEPTH, 1)), reads=""),
        "scales that take turns": by(lambda: wide(NIBBLES) * jnp.tile(-BLOCKS, (32, 1)), reads=""),
        "blocks of outputs": by(
            lambda: wide(NIBBLES) * jnp.repeat(jnp.repeat(BLOCKS[:, :2], 32, 0), 40, 1), reads="i4"
        ),
        "a reshape across the scales": by(
            lambda: (wide(Q.T) * -S.T).reshape(DEPTH, OUTPUTS), reads=""
        ),
        "one code past int4": by(
            lambda: in_blocks(wide(changed(NIBBLES, (slice(2), 0), (-8, 8))), BLOCKS), reads=""
        ),
        "no int4 for Turing": by(
            lambda: in_blocks(wide(NIBBLES, f16), BLOCKS.astype(f16)),
            ROW.astype(f16),
            reads="i8",
            departs=[STEPPED],
            compute_capabilities=[75],
        ),
        "int4 of an odd depth": by(lambda: wide(NIBBLES[1:].astype(int4)) * -S, X[:, 1:], reads=""),
        "int4 scales below f16": by(
            lambda: wide(in_blocks(wide(NIBBLES), BLOCKS * 1e-5), f16), X.astype(f16) * 99, reads=""
        ),
        "int4 weights beyond f16": by(
            lambda: wide(in_blocks(wide(NIBBLES // 8), BLOCKS * 5e5), f16),
            X.astype(f16) / 99,
            reads="",
        ),
        "sums of blocks beyond f16": by(
            lambda: wide(Q, f16) * S.astype(f16) + 4000,
            X.astype(f16) / 64,
            reads="i8",
            departs=[ZEROS],
        ),
        "an operand beyond f16 once centred": by(
            lambda: (wide(Q, f16) - 40) * (S / 99).astype(f16),
            changed(np.full(ROW.shape, -3e4, f16), (0, 0), 6e4),
            reads="i8",
            departs=[ZEROS],
        ),
        "a mean whose share is beyond f16": by(
            lambda: (wide(HALVED, f16) + 128) * f16(1 / 256),
            changed(np.full(ROW.shape, 1e3, f16), (0, slice(32)), 4e3),
            reads="i8",
            departs=[ZEROS],
        ),
        "a share beyond any headroom": by(
            lambda: wide(HALVED, f16) + 128,
            changed(np.full(ROW.shape, 1, f16), (0, slice(32)), 300),
            reads="i8",
            departs=[ZEROS],
        ),
        "an operand far from 0": by(
            lambda: (wide(Q, f16) - 40) * S.astype(f16),
            X.astype(f16) + 2,
            reads="i8",
            departs=[ZEROS],
        ),
        "a rounding to a coarser type": by(
            lambda: wide(wide(Q, bf16) * S.astype(bf16)),
            reads="i8",
            departs=[UNROUNDED],
            rounding=ROUNDING["bfloat16"],
        ),
        "a rounding to fp8": by(lambda: wide(wide(wide(Q) * S, fp8)), reads="f8"),
        "a stack of matrices": by(lambda: wide(np.stack([Q, -Q])) * -S, np.stack([X, X]), reads=""),
        "weights on the left": case(lambda x: (wide(Q) * S).T @ x.T, X, reads="i8"),
        "in a loop": case(
            lambda x, n: lax.fori_loop(
                0, n, lambda _, x: jnp.sin(x @ (wide(Q) * S / 99))[:, :DEPTH], x
            ),
            X,
            np.array(2, i32),
            reads=None,
        ),
        "siblings that differ": case(
            lambda x: [
                x @ (wide(Q) * S),
                x @ in_blocks(wide(NIBBLES), BLOCKS),
                x @ wide(Q, fp8).astype(x.dtype),
            ],
            X,
            reads="i8 i4 f8",
        ),
        "a sibling of floats": case(
            lambda x: [x @ normal(DEPTH, OUTPUTS), x @ (wide(Q) * S)], X, reads="i8"
        ),
    }
)


@pytest.mark.parametrize("option", ["refit", "strip_weights"])
def test_weights_to_be_refitted_keep_their_form(option):
    source = read(as_text(lambda x: x @ ((wide(NIBBLES) - 3) * S), X), **{option: True})
    ops = optimise(source.module, source.options).graph.body.ops
    assert "stablehlo.subtract" in [op.name for op in ops]


@pytest.mark.parametrize(("factor", "is_folded"), [(1, False), (3, True)])
def test_only_integers_that_may_be_codes_are_kept_from_folding(factor, is_folded):
    text = as_text(lambda x: x + wide(Q.astype(i32) * factor), normal(*Q.shape))
    assert (trial_of(read(text)).ops == "add") == is_folded


BYTES = small(DEPTH, OUTPUTS, dtype=i8, low=-128, high=128, seed=1)


def unpacked(function, **how):
    return by(lambda: in_blocks(wide(function(jnp.asarray(BYTES))), BLOCKS), **how)


test_unpacking = table(
    {
        "signed shifts": unpacked(lambda q: (q << 4) >> 4, reads="i4"),
        "an unsigned shift": unpacked(lambda q: lax.shift_right_logical(q, i8(4)) - 8, reads="i4"),
        "a shift past the width": unpacked(lambda q: (q >> 4) + (q << 9), reads=""),
        "a negative shift": unpacked(lambda q: (q >> 4) + lax.shift_left(q, i8(-1)), reads=""),
        "sums of nibbles": unpacked(lambda q: q.astype(int4) + NIBBLES.astype(int4), reads="i4"),
        "shifts of nibbles": unpacked(lambda q: q.astype(int4) >> jnp.int4(1), reads=None),
        "quantized scales": by(
            lambda: in_blocks(wide(NIBBLES), wide(small(2, OUTPUTS, dtype=i8, low=1)) * S),
            reads="i4",
        ),
    }
)

LARGE = X * 100
test_scales_after = table(
    {
        "would overflow f16": case(
            lambda x: x @ wide(Q) * (S / 16), LARGE, reads="i8", rounding=2e-3, **HALF
        ),
        "too large to move": case(
            lambda x: x @ wide(Q, f16) * (S * 1e4).astype(f16), X.astype(f16) / 999, reads="i8"
        ),
        "too small to move": case(
            lambda x: x @ wide(wide(Q) / 512, fp8).astype(f16) * (S * 1e-5).astype(f16),
            X.astype(f16) * 999,
            reads="f8",
        ),
        "too small for an f16 product": case(
            lambda x: x @ wide(Q) * (S * 1e-7), X, reads="i8", rounding=2e-3, precision="fp16"
        ),
        "too small for these codes": case(
            lambda x: x @ wide((NIBBLES / 512).astype(fp8), f16) * (S / 200).astype(f16),
            (X * 9000).astype(f16),
            reads="f8",
        ),
        "a second scale": case(lambda x: x @ (wide(Q) * S) * S, X, reads="i8"),
        "a variable": case(
            lambda x, s: x @ wide(Q, f16) * s,
            X.astype(f16) / 999,
            (S * 1e4).astype(f16),
            reads="i8",
        ),
        "of integers": case(
            lambda x: sums(x, Q) * (S > 0.03).astype(i32), CODES.astype(i32), reads=""
        ),
        "one for each row": case(lambda x: x @ wide(Q) * f32([[0.1], [0.2], [0.3]]), X, reads="i8"),
        "a broadcast": case(
            lambda x: x @ wide(Q.reshape(-1, 1)) * S, normal(2, Q.size), reads="i8"
        ),
        "bare fp8 on both sides": case(
            lambda x: wide(x) @ wide(Q.astype(fp8)), CODES.astype(fp8), reads="f8 f8", **HALF
        ),
        "f32 sums of f16": case(
            lambda x: jnp.matmul(x, wide(Q, f16), preferred_element_type=np.float32) * S,
            LARGE.astype(f16),
            reads="i8",
            departs=["The sums are f32"],
            rounding=2e-3,
        ),
    }
)

test_variables = table(
    {
        "scales of any sign": case(
            lambda x, q, s: x @ (wide(q, f16) * s),
            LARGE.astype(f16),
            Q,
            changed(-S / 16, (0, 3), 0).astype(f16),
            reads="i8",
            departs=[STEPPED],
        ),
        "constant scales": case(lambda x, q: x @ (wide(q) * S), ROW, Q, reads="i8"),
        "negative constants": case(
            lambda x, q: x @ (wide(q) * -S), X, Q, reads="i8", departs=[STEPPED]
        ),
        "blocks": case(lambda x, s: x @ in_blocks(wide(Q), s), X, BLOCKS, reads=""),
        "blocks of outputs": case(
            lambda x, q: x @ (wide(q) * jnp.repeat(S[:, :2], 40, 1)), X, Q, reads="i8"
        ),
        "a zero point": case(lambda x, q: x @ ((wide(q) - 3) * S), X, Q, reads=""),
        "a bias": case(lambda x, q: x @ (wide(q) * -S + 1), X, Q, reads=""),
        "unsigned": case(lambda x, q: x @ (wide(q) * S), X, Q.view(np.uint8), reads=""),
        "an activation on the left": case(lambda q, s: (wide(q) * s).T @ X.T, Q, S, reads=""),
    }
)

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

TOKENS = small(2, 3, high=DEPTH)
test_tables = table(
    {
        "codes": case(lambda at: jnp.asarray(Q)[at], TOKENS, reads="i8"),
        "unsigned codes": case(lambda at: jnp.asarray(Q.view(np.uint8))[at], TOKENS, reads="i8"),
        "fp8": case(lambda at: wide(jnp.asarray(Q.astype(fp8))[at]), TOKENS, reads="f8"),
        "three axes": case(lambda at: jnp.asarray(Q.reshape(DEPTH, 2, -1))[at], TOKENS, reads=""),
        "floats": case(
            lambda at: (jnp.asarray(normal(DEPTH, OUTPUTS))[at], jnp.asarray(Q)[at]),
            TOKENS,
            reads="i8",
        ),
        "small integers in int32": case(lambda at: (wide(Q, i32) + 3)[at], TOKENS, reads=""),
        "int4 of an odd width": case(
            lambda at: wide(NIBBLES[:, 1:].astype(int4))[at], TOKENS, reads=""
        ),
        "one scale": case(lambda at: (wide(Q) * -0.5)[at], TOKENS, reads="i8"),
        "a scale for each column": case(lambda at: (wide(Q) * -S)[at], TOKENS, reads=""),
        "zero points in blocks": case(
            lambda at: in_blocks(wide(NIBBLES, f16) - 7, BLOCKS.astype(f16)).T[at],
            TOKENS,
            reads="i4",
            rounding=0,
        ),
        "wide integers": case(lambda at: (wide(Q, i32) * 999)[at], TOKENS, reads=""),
        "tied": case(lambda at: (w := wide(Q) * S.T[:DEPTH])[at] @ w.T, TOKENS, reads="i8 i8"),
    }
)
