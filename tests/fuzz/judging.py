"""Whether results are a program's. It shares nothing with the product's own check."""

from functools import cached_property

import ml_dtypes
import numpy as np

from hlo2trt.runner.xla import XlaProgram
from tests.fuzz.references import interpreted, widened, without_algorithms

_LAST_PLACES = {"float32": 16, "float16": 2, "bfloat16": 2}
"""What any result may be off by. In f32, two right implementations of a function differ by some."""
_NEIGHBOURS, _MARGIN = 12, 4


class Judge:
    def __init__(self, program):
        self._program, self._xla = program, _in_xla(program.text)
        self._expected = [self._xla(sample) for sample in program.samples]

    def fault(self, index, results):
        """How the results for a sample differ from XLA's; None if only by rounding."""
        fault = self._difference(results, self._expected[index])
        if fault and self._program.rounding:
            return self._difference(results, self._wide(self._widened(index)), self._errors(index))
        return fault

    def interpreter_agrees(self, index, results):
        if not self._program.rounding:
            expected = interpreted(self._program.text, self._program.samples[index])
            return not self._difference(results, expected)
        expected = interpreted(self._wide_text, self._widened(index))
        return not self._difference(results, expected, self._errors(index))

    @cached_property
    def _wide_type(self):
        return "float64" if self._program.rounding == "float32" else "float32"

    @cached_property
    def _wide_text(self):
        return widened(self._program.yardstick, self._wide_type.replace("loat", ""))

    @cached_property
    def _wide(self):
        return self._compiled(self._wide_text)

    @cached_property
    def _narrow(self):
        return self._compiled(self._program.yardstick)

    def _compiled(self, text):
        return self._xla if text == self._program.text else _in_xla(text)

    def _widened(self, index):
        x, mask = self._program.samples[index]
        return [x.astype(self._wide_type), mask]

    def _errors(self, index):
        """XLA's own largest rounding error in each element, at the sample and just beside it.

        One run could be lucky where a result is ill-conditioned; beside it, all rounds anew.
        """
        (x, mask), dtype = self._widened(index), self._program.rounding
        random, runs = np.random.default_rng(0), []
        for step in [0, *[float(ml_dtypes.finfo(dtype).eps)] * _NEIGHBOURS]:
            near = (x * (1 + step * random.integers(-4, 5, x.shape))).astype(dtype)
            pairs = zip(self._narrow([near, mask]), self._wide([near.astype(x.dtype), mask]))
            runs.append([abs(a.astype("float64") - b) for a, b in pairs])
        # Where XLA overflows, any answer is as good as its own.
        return [np.nan_to_num(np.max(each, 0), nan=np.inf, posinf=np.inf) for each in zip(*runs)]

    def _difference(self, results, expected, errors=None):
        for position, (got, want) in enumerate(zip(results, expected, strict=True)):
            name = f"out{position}"
            if got.shape != want.shape or (errors is None and got.dtype != want.dtype):
                return f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
            same = got == want
            if self._program.rounding and got.dtype.kind not in "biu":
                got, want = got.astype("float64"), want.astype("float64")
                same |= abs(got - want) <= self._allowed(want, errors and errors[position])
            if not same.all():
                at = tuple(np.argwhere(~same)[0].tolist())
                return f"{name}{list(at)} is {got[at]}, not {want[at]}; {(~same).sum()} differ"
        return None

    def _allowed(self, want, error):
        info = ml_dtypes.finfo(self._program.rounding)
        place = float(info.eps) * (abs(want) + _typical(want)) + float(info.smallest_subnormal)
        allowed = _LAST_PLACES[self._program.rounding] * np.where(np.isfinite(want), place, 0)
        return allowed if error is None else allowed + _MARGIN * np.maximum(error, _typical(error))


def _in_xla(text):
    return XlaProgram(without_algorithms(text).encode())


def _typical(x):
    finite = abs(x[np.isfinite(x)])
    return finite.mean() if finite.size else 0
