"""Loops and conditionals, in the forms that TensorRT builds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from conversions.ops.registry import converts
from conversions.tensors import ITensor, Tensor
from plan.graph import names as n
from plan.graph.ssa import Op, Region
from plan.graph.types import BOOL, I32

if TYPE_CHECKING:
    from conversions.conversion import Conversion


@converts(n.WHILE)
def while_(conversion: Conversion, op: Op, *initial: Tensor) -> list[ITensor]:
    """The predicate is carried, since TensorRT's own may be neither invariant nor a conditional."""
    net, (condition, body) = conversion.net, op.regions
    enters = net.get(conversion.region(condition, initial)[0])
    if net.running is not None:  # ties this loop to the loop or branch around it
        enters = net.binary("AND", enters, net.running)
    starts = [enters, *map(net.get, initial)]
    loop = net.definition.add_loop()
    carried = [loop.add_recurrence(start) for start in starts]
    goes_on, *now = (layer.get_output(0) for layer in carried)
    loop.add_trip_limit(goes_on, net.trt.TripLimit.WHILE)

    outer, net.running = net.running, net.tensor(goes_on, (), BOOL)
    state = conversion.region(body, [net.tensor(y, x.shape, x.dtype) for x, y in zip(initial, now)])
    for layer, following in zip(carried, [*conversion.region(condition, state), *state]):
        layer.set_input(1, net.get(following))
    net.running = outer
    return [loop.add_loop_output(y, net.trt.LoopOutput.LAST_VALUE).get_output(0) for y in now]


@converts(n.CASE)
def case(conversion: Conversion, op: Op, index: Tensor) -> list[ITensor]:
    return _last_or_earlier(conversion, index, op.regions)


def _last_or_earlier(
    conversion: Conversion, index: Tensor, branches: Sequence[Region]
) -> list[ITensor]:
    net = conversion.net
    if len(branches) == 1:
        return [*map(net.get, conversion.region(branches[0], []))]
    is_last = net.get(index)
    if index.dtype != BOOL:
        is_last = net.binary("EQUAL", is_last, net.constant(np.array(len(branches) - 1, I32)))
    conditional, outer = net.definition.add_if_conditional(), net.running
    conditional.set_condition(is_last)
    test, sides = net.tensor(is_last, (), BOOL), []
    for taken in (branches[-1:], branches[:-1]):
        with net.branch(conditional):
            net.running = Tensor((), BOOL, make=lambda: net.unary("NOT", test)) if sides else test
            sides.append(_last_or_earlier(conversion, index, taken))
    net.running = outer
    return [conditional.add_output(*pair).get_output(0) for pair in zip(*sides)]
