"""The codes, scales and check that the tests of quantized modules share."""

import re

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.harness import as_text, normal, read, small
from tests.rewrites import reference
from tests.rewrites.trials import trial_of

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
