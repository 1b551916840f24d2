"""Lookups in quantized tables, and their near misses."""

import jax.numpy as jnp
import numpy as np

from tests.conversions.quantized_spellings import fp8, int4
from tests.harness import normal, small
from tests.rewrites.quantized import (
    BLOCKS,
    DEPTH,
    NIBBLES,
    OUTPUTS,
    Q,
    S,
    case,
    f16,
    i32,
    in_blocks,
    wide,
)
from tests.rewrites.trials import table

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
