"""Loops and conditionals, in the forms that TensorRT builds."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hlo2trt_conversions.network.network import Network
from hlo2trt_conversions.network.tensors import ITensor, Refusal, Tensor
from hlo2trt_conversions.ops.registry import converts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import BOOL, LARGEST_RANK
from hlo2trt_plan.sizes.expressions import Shape, product, static

_HEAVY = o.MatMul, o.Convolving
_MAY_LOOP = (
    o.While,
    o.Case,
    o.Sort,
    o.TopK,
    o.Scatter,
    o.SelectAndScatter,
    o.Power,
    o.ReduceWindow,
    o.Cholesky,
    o.TriangularSolve,
    o.CustomCall,
)


class Converting(Protocol):
    """What these converters are given in place of the network, as they convert further ops."""

    net: Network

    def region(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]: ...


@converts(o.While)
def while_(conversion: Converting, op: Op, *initial: Tensor) -> list[Tensor]:
    """The predicate is carried, since TensorRT's own may be neither invariant nor a conditional."""
    net, (condition, body) = conversion.net, op.regions
    enters = net.get(conversion.region(condition, initial)[0])
    if net.running is not None:  # ties this loop to the one around it
        enters = net.binary("AND", enters, net.running)
    starts = [enters, *(_carried(net, x) for x in initial)]
    if net.copies_loop_starts:
        starts = [net.binary("OR" if x.dtype == net.type(BOOL) else "MAX", x, x) for x in starts]
    loop = net.definition.add_loop()
    carried = [loop.add_recurrence(start) for start in starts]
    goes_on, *now = (layer.get_output(0) for layer in carried)
    loop.add_trip_limit(goes_on, net.trt.TripLimit.WHILE)

    outer, net.running = net.running, net.tensor(goes_on, (), BOOL)
    state = conversion.region(body, [_like(net, x, y) for x, y in zip(initial, now)])
    for layer, following in zip(carried, [*conversion.region(condition, state), *state]):
        layer.set_input(1, _carried(net, following))
    net.running = outer
    ends = (loop.add_loop_output(y, net.trt.LoopOutput.LAST_VALUE).get_output(0) for y in now)
    return [_like(net, x, y) for x, y in zip(initial, ends)]


def _carried_shape(x: Tensor) -> Shape:
    return x.shape if x.rank <= LARGEST_RANK else (product(x.shape),)


def _carried(net: Network, x: Tensor) -> ITensor:
    return net.get(net.reshaped(x, _carried_shape(x)))


def _like(net: Network, x: Tensor, carried: ITensor) -> Tensor:
    return net.reshaped(net.tensor(carried, _carried_shape(x), x.dtype), x.shape)


@converts(o.Case)
def case(conversion: Converting, op: Op, index: Tensor) -> list[ITensor]:
    """A conditional for each branch, which hands on the results so far if it is not taken."""
    net, inner = conversion.net, [each for branch in op.regions for each in branch.walk()]
    if net.running or any(map(_is_fragile, inner)) or not any(x.is_a(*_HEAVY) for x in inner):
        raise Refusal("only heavy work at the top level is worth a conditional")
    results = [net.get(_zeros(net, result)) for result in op.results]
    for position, branch in enumerate(op.regions):
        conditional = net.definition.add_if_conditional()
        conditional.set_condition(
            net.binary("EQUAL", index, net.constant(np.array(position, index.dtype)))
        )
        with net.branch(conditional):
            found = [net.add("identity", x) for x in conversion.region(branch, [])]
        kept = [net.add("identity", conditional.add_input(x).get_output(0)) for x in results]
        results = [conditional.add_output(*pair).get_output(0) for pair in zip(found, kept)]
    return results


def _is_fragile(op: Op) -> bool:
    """In a conditional, a slice from a run-time start crashes the builder, and nesting fails it."""
    starts = op.result.shape if op.is_a(o.Reverse) else ()
    if isinstance(op.kind, o.Slice | o.Pad):
        starts = op.kind.starts if isinstance(op.kind, o.Slice) else op.kind.low
    return static(starts) is None or op.is_a(*_MAY_LOOP)


def _zeros(net: Network, like: Value) -> Tensor:
    zero, still = np.zeros((1,) * like.rank, like.dtype), (0,) * like.rank
    x = Tensor(zero.shape, like.dtype, array=zero)
    return (
        Tensor(like.shape, like.dtype, make=lambda: net.slice(x, still, like.shape, still))
        if still
        else x
    )
