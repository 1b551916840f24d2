"""A converter takes the network, the op and its operands. It may refuse, before it adds a layer."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from hlo2trt_conversions.network.tensors import Refusal
from hlo2trt_plan.graph.ops import Kind
from hlo2trt_plan.sizes.expressions import Dim, static

_C = TypeVar("_C", bound=Callable[..., Any])
CONVERTERS: dict[type[Kind], Callable[..., Any]] = {}


def converts(*kinds: type[Kind]) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


def fixed(sizes: Iterable[Dim], what: str) -> tuple[int, ...]:
    if (numbers := static(sizes)) is None:
        raise Refusal(f"TensorRT needs {what} to be known when it builds")
    return numbers


def axes_mask(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in axes)
