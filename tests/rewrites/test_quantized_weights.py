"""Each spelling of quantized weights gives XLA's numbers, and so does whatever nearly is one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt_plan.limits import Limits
from hlo2trt_plan.pipeline import optimise
from tests.conversions.quantized_spellings import SPELLINGS, fp8, int4
from tests.harness import HALF, as_text, bf16, f32, normal, read, small
from tests.rewrites.quantized import (
    AFTER,
    BLOCKS,
    CODES,
    DEPTH,
    NIBBLES,
    OUTPUTS,
    ROUNDING,
    ROW,
    STEPPED,
    UNROUNDED,
    ZEROS,
    Q,
    S,
    X,
    case,
    changed,
    f16,
    i8,
    i32,
    in_blocks,
    sums,
    wide,
)
from tests.rewrites.trials import table, trial_of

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


@pytest.mark.parametrize(
    ("options", "moves"), [({}, True), ({"refit": True}, False), ({"refit": True} | HALF, True)]
)
def test_a_scale_to_be_refitted_moves_only_to_keep_sums_within_f16(options, moves):
    source = read(as_text(lambda x: (x @ wide(Q)) * S, X), **options)
    ops = optimise(source.module, source.options).graph.body.ops
    names = [op.name.split(".")[1] for op in ops]
    assert ("multiply" not in names[names.index("dot_general") :]) == moves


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
