"""Loops and conditionals, in the forms that TensorRT builds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from conversions.network import Network
from conversions.ops.registry import converts
from conversions.tensors import ITensor, Tensor
from plan.analysis.expressions import static
from plan.graph import names as n
from plan.graph.ssa import Op, Region, Value
from plan.graph.types import BOOL

if TYPE_CHECKING:
    from conversions.conversion import Conversion

_HEAVY = {n.MATMUL, n.CONVOLUTION, n.BIASED_CONVOLUTION}
_MAY_LOOP = {n.WHILE, n.CASE, n.SORT, n.TOP_K, n.SCATTER, n.SELECT_AND_SCATTER, n.POWER}
_MAY_LOOP |= {n.REDUCE_WINDOW, "stablehlo.cholesky", "stablehlo.triangular_solve"}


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
    """Only heavy work at the top level is worth a conditional, which the builder takes badly.

    Elsewhere every branch runs and one is selected. That is safe, as no op can fault, and a loop
    in a branch that is not taken makes no step.
    """
    net, results = conversion.net, list[ITensor]()
    for position, branch in enumerate(op.regions):
        taken = _is_taken(net, index, position)
        names = {inner.name for inner in branch.walk()}
        if net.running is None and names & _HEAVY and not any(map(_is_fragile, branch.walk())):
            before = results or [net.get(_zeros(net, result)) for result in op.results]
            results = _conditional(conversion, taken, branch, before)
            continue
        outer = net.running
        net.running = _both(net, taken, outer)
        found = [*map(net.get, conversion.region(branch, []))]
        net.running = outer
        tests = [net.reshaped(taken, (1,) * result.rank) for result in op.results]
        results = [net.add("select", *row) for row in zip(tests, found, results)] or found
    return results


def _is_fragile(op: Op) -> bool:
    """In a conditional, a slice from a run-time start crashes the builder, and nesting fails it."""
    starts = op.attrs.get("starts") or op.attrs.get("low") or ()
    if op.name == n.REVERSE:
        starts = op.result.shape
    return static(starts) is None or op.name in _MAY_LOOP


def _is_taken(net: Network, index: Tensor, position: int) -> Tensor:
    def make() -> ITensor:
        return net.binary("EQUAL", index, net.constant(np.array(position, index.dtype)))

    return index if index.dtype == BOOL and position else Tensor((), BOOL, make=make)


def _both(net: Network, a: Tensor, b: Tensor | None) -> Tensor:
    return Tensor((), BOOL, make=lambda: net.binary("AND", a, b)) if b else a


def _zeros(net: Network, like: Value) -> Tensor:
    zero, still = np.zeros((1,) * like.rank, like.dtype), (0,) * like.rank
    x = Tensor(zero.shape, like.dtype, array=zero)
    return (
        Tensor(like.shape, like.dtype, make=lambda: net.slice(x, still, like.shape, still))
        if still
        else x
    )


def _conditional(
    conversion: Conversion, taken: Tensor, branch: Region, otherwise: Sequence[ITensor]
) -> list[ITensor]:
    net = conversion.net
    conditional = net.definition.add_if_conditional()
    conditional.set_condition(net.get(taken))
    with net.branch(conditional):
        found = [net.add("identity", x) for x in conversion.region(branch, [])]
    kept = [net.add("identity", conditional.add_input(x).get_output(0)) for x in otherwise]
    return [conditional.add_output(*pair).get_output(0) for pair in zip(found, kept)]
