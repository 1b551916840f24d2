import operator
import random

import pytest

from hlo2trt.errors import InvalidBundleError
from hlo2trt.formulas import evaluate, names
from hlo2trt_plan.sizes import expressions


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (7, 7),
        (-7, -7),
        ("1 + 2*n - 3 - 4", 4),
        ("-n // 2", -3),
        ("-(n // 2)", -2),
        ("n // -2 * 3", -9),
        ("n // (n - 5)", 0),
        ("2*max(min(n, 3), -n + 1) - 1", 5),
        ("(n - 5 >= 0) + (n - 6 >= 0) + 2*(n == 5)", 3),
        ("min(min, in) + in0.1", 12),
    ],
)
def test_formulas_read_as_in_python(formula, expected):
    assert evaluate(formula, {"n": 5, "min": 9, "in": 2, "in0.1": 10}) == expected


def test_names_leaves_out_functions():
    assert names("max(a, 2*b_1) // a") == {"a", "b_1"}
    assert names(3) == set()


@pytest.mark.parametrize(
    "text",
    ["", "n +", "(n", "n)", "n n", "2**3", "n / 2", "min(n)", "min(1, 2, 3)", "(1, 2)", "exit()"],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InvalidBundleError, match="The formula"):
        evaluate(text, {"n": 1})


def test_an_unknown_size_is_named():
    with pytest.raises(InvalidBundleError, match="unknown size 'm'"):
        evaluate("m + 1", {})


def test_nesting_has_no_limit():
    assert evaluate("(1 + " * 5000 + "0" + ")" * 5000, {}) == 5000


def test_the_planner_s_formulas_give_the_values_that_it_means():
    rng = random.Random(0)
    functions = [operator.add, operator.sub, operator.mul, expressions.minimum]
    functions += [expressions.maximum, expressions.at_least, expressions.equal]
    functions += [lambda a, b: a // expressions.maximum(b, 1), lambda a, b: a // -3]
    for _ in range(300):
        sizes = {name: rng.randint(-9, 9) for name in "abc"}
        pairs = [(expressions.variable(name, -9, 9), size) for name, size in sizes.items()]
        pairs += [(number, number) for number in (-2, 3)]
        for _ in range(5):
            function, (a, b) = rng.choice(functions), rng.choices(pairs, k=2)
            pairs.append((function(a[0], b[0]), function(a[1], b[1])))
            assert evaluate(str(pairs[-1][0]), sizes) == pairs[-1][1]
