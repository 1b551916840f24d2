"""Each pattern is raised, and whatever differs from it in one place still gives XLA's numbers."""

import itertools
from functools import cache

import numpy as np
import pytest

from tests import harness
from tests.rewrites.changes import KINDS, near_misses
from tests.rewrites.patterns import BASES
from tests.rewrites.trials import assert_right_but_for_rounding

TAILS = [0, 1e-6, 1e-3, 0.3, 1, 2, 3.9, 4.5, 6, 8, 9.5, 12, 17, 30, 45, 70, 130, 1e3, 5e3]
SCORES = [0, 0.3, -1, 2, -6, 12]
"""Products of these reach the tails of a softmax."""


def samples(shapes, dtype):
    """Ordinary numbers, tails, ties with rows of zeros, and numbers that an epsilon outweighs."""
    random = np.random.default_rng(0)
    tails = [*TAILS, *np.negative(TAILS)] if len(shapes) == 1 else SCORES
    ways = [
        lambda shape: random.normal(size=shape) * 3,
        lambda shape: random.permutation(np.resize(tails, np.prod(shape))).reshape(shape),
        lambda shape: (
            random.integers(-2, 3, shape) * random.choice([0, 0.25, 1.25], (shape[-2], 1))
        ),
        lambda shape: random.normal(size=shape) * 1e-2,
    ]
    if np.issubdtype(dtype, np.integer):
        ways = [
            lambda shape: random.integers(-128, 128, shape),
            lambda shape: random.integers(-1, 2, shape),
        ]
    return [[way(shape).astype(dtype) for shape in shapes] for way in ways]


@cache
def module_of(name):
    base = BASES[name]
    return harness.as_text(base.function, *samples(base.shapes, base.dtype)[0])


def other_sizes(base):
    """One size of the arguments made 1, or odd, if the function can take that."""
    for axis, size in itertools.product(range(-1, -len(base.shapes[0]) - 1, -1), (1, 3)):
        shapes = [(*shape[:axis], size, *shape[axis:][1:]) for shape in base.shapes]
        try:
            text = harness.as_text(base.function, *samples(shapes, base.dtype)[0])
        except (TypeError, ValueError):
            continue
        yield f"the shapes {shapes}", text, shapes


@pytest.mark.parametrize("name", BASES)
def test_the_pattern_itself_is_raised(name):
    base = BASES[name]
    given = samples(base.shapes, base.dtype)
    trial = assert_right_but_for_rounding(module_of(name), given, base.atol)
    assert base.raised in trial.ops.split()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "size"])
@pytest.mark.parametrize("name", BASES)
def test_near_misses(name, kind, request):
    base = BASES[name]
    if kind == "size":
        misses = other_sizes(base)
    else:
        misses = ((*miss, base.shapes) for miss in near_misses(module_of(name), kind, seed=name))
    for story, text, shapes in itertools.islice(misses, request.config.getoption("near_misses", 1)):
        print(story)
        assert_right_but_for_rounding(text, samples(shapes, base.dtype), base.atol)
