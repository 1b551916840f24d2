"""The folding and layout that a build applies to weights, as data that a swap can apply again."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from hlo2trt.errors import InvalidWeightsError

Array = NDArray[Any]
Operation = Literal[
    "weight", "number", "convert", "reshape", "transpose", "slice", "pad", "concatenate",
    "add", "subtract", "multiply", "divide", "negate", "sqrt", "rsqrt", "exponential",
]  # fmt: skip

ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negate": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exponential": np.exp,
}


class Recipe(BaseModel, frozen=True):
    op: Operation
    of: tuple["Recipe", ...] = ()
    text: str = ""
    """A weight's key, or a number."""
    numbers: tuple[int, ...] = ()
    """A shape, a permutation, an axis, rows to add, or each axis's start and end."""
    dtype: str = ""
    """Of a number or a conversion."""
    checked: bool = False
    """The build's weights were within the conversion's range, so others must be too."""

    def with_checks(self, weights: Mapping[str, Array]) -> "Recipe":
        narrows = self.op == "convert" and self.dtype == "float16"
        checked = narrows and fits(self.of[0].apply(weights), np.dtype(self.dtype))
        of = tuple(operand.with_checks(weights) for operand in self.of)
        return self.model_copy(update={"of": of, "checked": checked})

    def sources(self) -> Iterator[str]:
        yield from [self.text] * (self.op == "weight")
        for operand in self.of:
            yield from operand.sources()

    def apply(self, weights: Mapping[str, Array]) -> Array:
        operands = [operand.apply(weights) for operand in self.of]
        match self.op:
            case "weight":
                return weights[self.text]
            case "number":
                return np.array(float(self.text), self.dtype)
            case "reshape":
                return operands[0].reshape(self.numbers)
            case "transpose":
                return operands[0].transpose(self.numbers)
            case "slice":
                return operands[0][tuple(map(slice, self.numbers[::2], self.numbers[1::2]))]
            case "pad":
                return np.pad(operands[0], ((0, self.numbers[0]), (0, 0)))
            case "concatenate":
                return np.concatenate(operands, self.numbers[0])
            case "convert":
                return self._converted(operands[0])
        with np.errstate(all="ignore"):
            result = ARITHMETIC[self.op](*(x.astype(np.float32) for x in operands))
            return np.asarray(result).astype(operands[0].dtype)

    def _converted(self, array: Array) -> Array:
        dtype = np.dtype(self.dtype)
        if self.checked and not fits(array, dtype):
            raise InvalidWeightsError(
                f"The weight {', '.join(self.sources())[:200]} is outside the range of float16, in "
                "which the engines take it. Build with these weights, or in bf16."
            )
        with np.errstate(over="ignore"):
            return array.astype(dtype)


def fits(array: Array, half: np.dtype[Any]) -> bool:
    """False if it would overflow, or vanish below the normal numbers."""
    with np.errstate(invalid="ignore"):
        peak = float(max(array.max(), -array.min()))
        if not np.isfinite(peak):
            peak = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    info = ml_dtypes.finfo(half)
    return peak == 0 or float(info.smallest_normal) <= peak <= float(info.max)
