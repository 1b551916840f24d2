"""A chain of moves is followed only if every reshape keeps the factors whole or splits them."""

import pytest

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, TensorType
from hlo2trt_plan.simplify.driver import building
from hlo2trt_plan.simplify.factors import followed, layout_of, leaves


def reshaped(before, after):
    """The sizes of each axis's factors."""
    x = Value(TensorType(before, F32))
    with building():
        layout = followed(layout_of(before), [Op(o.Reshape(after), [x])])
    return layout and [[factor.size for factor in leaves(axis)] for axis in layout]


@pytest.mark.parametrize(
    ("before", "after", "factors"),
    [
        ((4, 6), (24,), [[4, 6]]),
        ((4, 6), (2, 12), [[2], [2, 6]]),
        ((4, 6), (8, 1, 3), [[4, 2], [], [3]]),
    ],
)
def test_factors_merge_and_split(before, after, factors):
    assert reshaped(before, after) == factors


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((4, 6), (6, 4)),
        ((3, 2), (2, 3)),
        ((0, 4), (4, 0)),
        ((4, 0), (0, 4)),
        # With dynamic sizes, a reshape's two sides need not be plainly equal.
        ((4, 6), (4,)),
        ((4,), (4, 6)),
        ((5,), (2, 2)),
    ],
)
def test_any_other_reshape_is_not_followed(before, after):
    assert reshaped(before, after) is None
