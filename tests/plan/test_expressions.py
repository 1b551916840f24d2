import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from hlo2trt.formulas import evaluate
from hlo2trt_plan.sizes import expressions as e
from hlo2trt_plan.sizes.extremes import extremes
from hlo2trt_plan.sizes.intervals import Interval

A, B = e.variable("a", 0, 12), e.variable("b", 1, 7)
POINTS = [{"a": a, "b": b} for a in range(13) for b in range(1, 8)]
OPERATIONS = [
    *((function, function) for function in (operator.add, operator.sub, operator.mul)),
    (e.maximum, max),
    (e.minimum, min),
    (e.at_least, lambda x, y: int(x >= y)),
    (e.equal, lambda x, y: int(x == y)),
    (lambda x, y: x // e.maximum(y, 1), lambda x, y: x // max(y, 1)),
    (lambda x, y: x % e.maximum(y, 2), lambda x, y: x % max(y, 2)),
    (lambda x, y: e.choose(e.at_least(x, 3), x, y), lambda x, y: x if x >= 3 else y),
]
trees = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-5, 8),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=7,
)


def value_of(tree, sizes, side):
    if isinstance(tree, tuple):
        return tree[0][side](value_of(tree[1], sizes, side), value_of(tree[2], sizes, side))
    return sizes.get(tree, tree)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(trees)
def test_an_expression_keeps_its_value_its_bounds_hold_and_its_text_is_a_formula(tree):
    size = value_of(tree, {"a": A, "b": B}, 0)
    values = [value_of(tree, point, 1) for point in POINTS]
    assert [evaluate(str(size), point) for point in POINTS] == values
    assert e.substitute(size, POINTS[40]) == values[40]
    assert extremes(size) == Interval.around(values)
    assert extremes(size).within(e.bounds(size))


def test_equal_sizes_are_spelled_alike():
    assert (A * B * 16) // B // 4 == 4 * A
    assert A // 2 + 1 - e.equal(A % 2) == e.ceil_divide(A, 2) == -(-A // 2)
    assert e.minimum(B, 9) == B


def test_the_extreme_may_lie_between_the_corners():
    assert extremes((4 - A % 4) % 4) == Interval(0, 3)
