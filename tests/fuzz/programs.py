"""Seeded random programs, half of them with dynamic shapes."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import jax

from tests.fuzz.operations import ALL, DTYPES, UNFIT, Dice, binary, tamed
from tests.harness import export

LARGEST, MOST_ELEMENTS = 6, 3000


@dataclass
class Program:
    text: str
    samples: list
    options: dict


def _elements(x):
    sizes = dict.fromkeys("ab", LARGEST)
    return math.prod(
        size if isinstance(size, int) else int(size._evaluate(sizes)) for size in x.shape
    )


def _function(seed):
    def function(*inputs):
        dice, values = Dice(seed), list(inputs)
        for _ in range(dice.number(3, 9)):
            x = dice.pick(*values, *values[-1:] * 4)
            operation, step = dice.pick(*ALL, *[binary] * 5), dice.number(0, 2**30)
            operands = [x, dice.pick(*values)] if operation is binary else [x]
            try:
                y = operation(Dice(step), *operands)
            except UNFIT:
                continue
            if y.ndim <= 5 and _elements(y) <= MOST_ELEMENTS and y.dtype != "float64":
                values.append(tamed(y))
        return values[-1], dice.pick(*values)

    return function


def program(seed):
    dice = Dice([seed, 1])
    shape = [dice.pick(1, 2, 3, 4, *"ab" * (seed % 2 * 2)) for _ in range(dice.number(1, 4))]
    dtypes = [dice.pick(*DTYPES) for _ in range(2)]
    names = sorted({size for size in shape if isinstance(size, str)})

    def sample(sizes):
        concrete = [sizes.get(size, size) for size in shape]
        return [dice.random.integers(-9, 10, concrete).astype(dtype) for dtype in dtypes]

    points = [dict(zip(names, sizes)) for sizes in ((3, 4), (1, 1), (LARGEST, 5), (2, LARGEST))]
    samples = [sample(point) for point in points[: 4 if names else 1]]
    shapes = [", ".join(map(str, shape))] * 2 if names else None
    for attempt in itertools.count():  # JAX can trace some programs that it cannot lower
        with contextlib.suppress(jax.errors.InconclusiveDimensionOperation):
            function = _function([seed, attempt] if attempt else seed)
            text = export(function, *samples[0], shapes=shapes).mlir_module()
            break
    return Program(text, samples, {"dims": dict.fromkeys(names, f"1:3:{LARGEST}")})
