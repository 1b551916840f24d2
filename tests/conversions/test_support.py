import numpy as np
import pytest

from hlo2trt_conversions.driver.support import op_support
from tests.conversions import spec_ops
from tests.harness import assert_matches_xla, normal, read, small

NOT_FOR_XLA_ALONE = {"rng", "after_all", "uniform_quantize", "uniform_dequantize"}
NOT_FOR_XLA_ALONE |= {"collective_broadcast", "dynamic_conv", "async_start", "async_done"}
RUNNABLE = [row.name.removeprefix("stablehlo.") for row in op_support() if row.support != "refused"]


def test_the_tables_are_current():
    """If not, run `make tables`."""
    table = spec_ops.support_table()
    assert op_support() == table
    assert spec_ops.MANUAL.read_text() == spec_ops.manual_with(table)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(RUNNABLE) - NOT_FOR_XLA_ALONE))
def test_each_example_computes_what_xla_does(name):
    for module in spec_ops.EXAMPLES[name].values():
        arrays = [
            abs(normal(*x.shape, seed=seed)).astype(x.dtype) + x.dtype.type(1)
            if x.dtype.kind in "fc"
            else small(*x.shape, dtype=x.dtype, seed=seed, high=4)
            for seed, x in enumerate(read(module).module.main.arguments)
        ]
        if name == "cholesky":
            arrays[0] += 20 * np.eye(8, dtype=np.float32)
        assert_matches_xla(module, *arrays, whole=False, rtol=1e-4)
