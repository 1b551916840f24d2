"""Maps a layer type to the function that reads a layer's attributes, once, into a kernel."""

from collections.abc import Callable

from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Kernel

Preparer = Callable[[Node], Kernel]
_PREPARERS: dict[str, Preparer] = {}


def simulates(*kinds: str) -> Callable[[Preparer], Preparer]:
    def register(preparer: Preparer) -> Preparer:
        _PREPARERS.update(dict.fromkeys(kinds, preparer))
        return preparer

    return register


def prepare(node: Node) -> Kernel:
    if node.kind not in _PREPARERS:
        raise SimulationError(f"{node}: the simulator has no layer of this type.")
    try:
        return _PREPARERS[node.kind](node)
    except SimulationError as error:
        raise SimulationError(f"{node}: {error}.") from error


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)
