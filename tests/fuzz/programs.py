"""Seeded random programs: chains of any ops, and small models. Half have dynamic shapes."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import jax
import numpy as np

from tests.fuzz.models import model
from tests.fuzz.operations import ALL, DTYPES, HALVES, SUMMING, UNFIT, Dice, binary, tamed
from tests.fuzz.references import widened
from tests.harness import export

LARGEST, MOST_ELEMENTS = 6, 3000
_SIZES = [(3, 4), (4, 3), (1, 1), (LARGEST, 5), (2, LARGEST), (1, LARGEST)]


@dataclass
class Program:
    text: str
    samples: list
    options: dict
    rounding: str | None = None
    """The float type whose rounding the results may show. Without one they are exact."""
    yardstick: str | None = None
    """The module in that type. It is `text`, unless the options ask for the rounding."""


def _elements(x):
    sizes = dict.fromkeys("ab", LARGEST)
    return math.prod(
        size if isinstance(size, int) else int(size._evaluate(sizes)) for size in x.shape
    )


def _chain(seed):
    def function(*inputs):
        dice, values = Dice(seed), list(inputs)
        for _ in range(dice.number(3, 9)):
            x = dice.pick(*values, *values[-1:] * 4)
            operation, step = dice.pick(*ALL, *[binary] * 5), dice.number(0, 2**30)
            if operation in SUMMING and x.dtype.name in HALVES:
                x = x.astype("float32")
            operands = [x, dice.pick(*values)] if operation is binary else [x]
            try:
                y = operation(Dice(step), *operands)
            except UNFIT:
                continue
            if y.ndim <= 5 and _elements(y) <= MOST_ELEMENTS and y.dtype != "float64":
                values.append(tamed(y))
        return values[-1], dice.pick(*values)

    return function


def _exported(dice, seed, make, shapes, sample):
    """`sample` gives the inputs for some shapes."""
    names = sorted({size for size in shapes[0] if isinstance(size, str)})
    points = [dict(zip("ab", _SIZES[index])) for index in dice.order(len(_SIZES))[:2]]
    samples = [sample(*([at.get(size, size) for size in x] for x in shapes)) for at in points]
    spelt = [", ".join(map(str, shape)) for shape in shapes] if names else None
    for attempt in itertools.count():  # JAX can trace some programs that it cannot lower
        with contextlib.suppress(jax.errors.InconclusiveDimensionOperation):
            text = export(make([seed, 2 + attempt]), *samples[0], shapes=spelt).mlir_module()
            return Program(text, samples, {"dims": dict.fromkeys(names, f"1:3:{LARGEST}")})


def _of_any_ops(dice, seed, names):
    shape = [dice.pick(1, 2, 3, 4, *names * 2) for _ in range(dice.number(1, 4))]
    dtypes = [np.dtype(dice.pick(*DTYPES)) for _ in range(2)]

    def array(shape, dtype):
        most = 2**62 if dtype.kind in "iu" and dice.number(0, 3) == 0 else 9
        return dice.random.integers(-most, most + 1, shape).astype(dtype)

    return _exported(dice, seed, _chain, [shape] * 2, lambda *sizes: [*map(array, sizes, dtypes)])


def _of_blocks(dice, seed, names):
    dtype = dice.pick("float32", "float32", *HALVES)
    batch, length = dice.pick(1, 2, *names[:1] * 3), dice.pick(1, 4, 5, 8, *names[1:] * 6)
    shape = dice.pick(
        *[[batch, length, dice.pick(4, 8, 16)]] * 2,
        [batch, dice.pick(2, 4), length, dice.pick(3, 4)],
    )

    def sample(shape, mask_shape):
        """Multiples of 1/16 that every type holds, with tails, zeros and rows that are masked."""
        x = np.round(dice.random.normal(0, 16, shape)) / 16
        tails = dice.random.random(shape) < dice.pick(0, 0.05)
        x = np.where(tails, np.round(x * (30 if dtype == "float32" else 4)), x)
        x[dice.random.random(shape[:-1]) < dice.pick(0, 0.2)] = 0
        return [x.astype(dtype), dice.random.random(mask_shape) < dice.pick(0.2, 0.7)]

    given = _exported(dice, seed, model, [shape, shape[:2]], sample)
    given.rounding, given.yardstick = dtype, given.text
    if dtype in HALVES and dice.number(0, 3) == 0:
        given.text = widened(given.text, "f32")
        given.samples = [[x.astype("float32"), mask] for x, mask in given.samples]
        given.options["precision"] = "fp16" if dtype == "float16" else "bf16"
        given.options["activations"] = dice.pick("fp32", "half")
    return given


def program(seed):
    make = _of_blocks if seed // 2 % 2 else _of_any_ops
    return make(Dice([seed, 1]), seed, "ab" * (seed % 2))
