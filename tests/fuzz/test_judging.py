import jax
import numpy as np
import pytest

from hlo2trt.runner.xla import XlaProgram
from tests.fuzz.judging import Judge
from tests.fuzz.operations import DTYPES
from tests.fuzz.programs import Program
from tests.fuzz.references import interpreted
from tests.harness import as_text, assert_same, normal, one_op, small


@pytest.mark.parametrize(
    ("dtype", "error"), [("float32", 1e-5), ("float16", 0.01), ("bfloat16", 0.08)]
)
def test_rounding_passes_and_a_small_error_does_not(dtype, error):
    x, mask, matrix = normal(4, 8, dtype=dtype), np.ones(4, bool), normal(8, 8, dtype=dtype)
    text = as_text(lambda x, _: jax.lax.tanh(x @ matrix), x, mask)
    judge = Judge(Program(text, [[x, mask]], {}, dtype, text))
    exact = np.tanh(x.astype("float64") @ matrix.astype("float64"))
    for factor, is_right in ((1, True), (1 + error, False), (np.nan, False)):
        results = [(exact * factor).astype(dtype)]
        assert (judge.fault(0, results) is None) == is_right
        assert judge.interpreter_agrees(0, results) == is_right


def test_the_interpreter_decides_where_xla_departs_from_the_spec():
    """XLA's CPU backend flushes subnormals."""
    text, x = one_op("add", ["tensor<1xf32>"] * 2), np.float32([1e-40])
    judge = Judge(Program(text, [[x, x]], {}))
    assert judge.fault(0, [x + x]) and judge.interpreter_agrees(0, [x + x])
    assert not judge.interpreter_agrees(0, XlaProgram(text.encode())([x, x]))


@pytest.mark.parametrize("dtype", sorted(set(DTYPES)))
def test_the_interpreter_takes_and_gives_every_type(dtype):
    x = small(2, 60, dtype=dtype, low=-3, high=3)
    assert_same(interpreted(as_text(lambda x: (x.T, x[0, 0]), x), [x]), [x.T, x[0, 0]], rtol=0)
