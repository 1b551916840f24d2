"""Pieces of MLIR text."""

from collections.abc import Iterable
from dataclasses import dataclass

from plan.analysis.expressions import Dim
from plan.graph.types import MLIR_NAME, TensorType


@dataclass(frozen=True)
class Printed:
    """A value that has been written."""

    name: str
    type: TensorType


def type_text(type: TensorType) -> str:
    sizes = "".join(f"{size if isinstance(size, int) else '?'}x" for size in type.shape)
    return f"tensor<{sizes}{MLIR_NAME[type.dtype]}>"


def arrays(**lists: Iterable[Dim]) -> str:
    """Attributes that are lists of numbers."""
    spelled = {name: ", ".join(map(str, items)) for name, items in lists.items()}
    return ", ".join(
        f"{name} = array<i64{items and ': '}{items}>" for name, items in spelled.items()
    )


def keyword(name: str, kind: str, case: str) -> str:
    return f"{name} = #stablehlo<{kind} {case}>"
