"""Infers how large the buffers are that the builder lists with dynamic sizes.

The list has only a -1 for each. A buffer holds a value of one of the ops in the kernels that touch
it, and those have formulas. It takes the size of the value that fits it most closely.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from hlo2trt.options import Range
from hlo2trt_conversions.network.kernels.listing import Buffer, Launch
from hlo2trt_plan.analysis.bounds import at_point
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, substitute

Dims = tuple[int, ...]
Sized = tuple[int, ...]
"""A shape at the usual sizes, with each dynamic size negated."""


class Sizing:
    def __init__(self, profile: Mapping[str, Range]) -> None:
        self.sizes = at_point(profile, "opt")
        self._fixed = {name: span.min for name, span in profile.items() if span.min == span.max}
        self._sized, self._elements = cache(self._size), cache(_elements)  # layers repeat

    def number(self, size: Dim) -> int:
        return size if isinstance(size, int) else bounds(substitute(size, self.sizes)).hi

    def elements(self, ops: Mapping[Launch, Sequence[Op]]) -> dict[Buffer, int]:
        offers = defaultdict[Buffer, list[frozenset[Sized]]](list)
        for launch, own in ops.items():
            if dynamic := {x for x in launch.inputs + launch.outputs if -1 in x.dims}:
                shapes = frozenset(self._sized(shape) for op in own for shape in _shapes(op))
                for buffer in dynamic:
                    offers[buffer].append(shapes)
        found = {x: self._elements(x.dims, frozenset(shapes)) for x, shapes in offers.items()}
        found |= {x: 0 for launch, own in ops.items() for x in _block_tables(launch, own)}
        return {buffer: count for buffer, count in found.items() if count is not None}

    def _size(self, shape: Shape) -> Sized:
        sizes = (substitute(size, self._fixed) for size in shape)
        return tuple(size if isinstance(size, int) else -self.number(size) for size in sizes)


def _block_tables(launch: Launch, ops: Sequence[Op]) -> list[Buffer]:
    """The builder's own small tables of the blocks that a mask hides. No op has their shapes."""
    is_own = {type(op.kind) for op in ops} == {o.Attention}
    return launch.outputs if is_own and any(x.type == "i32" for x in launch.outputs) else []


def _elements(dims: Dims, of_each_kernel: frozenset[frozenset[Sized]]) -> int | None:
    """Prefers what the kernels that touch it agree on, and then the larger."""
    for fit in (_as_it_is, _rearranged, _stacked, _resized):
        each = [
            {size for shape in shapes if (size := fit(dims, shape))} for shapes in of_each_kernel
        ]
        if telling := [sizes for sizes in each if sizes]:
            likely = set.intersection(*telling) or set.union(*telling)
            return max(likely) * math.prod(dim for dim in dims if dim != -1)
    return None


# Each of these gives the product of a buffer's dynamic sizes, if it can hold that shape.


def _as_it_is(dims: Dims, shape: Sized) -> int | None:
    return _dynamic(shape) if dims == tuple(max(size, -1) for size in shape) else None


def _rearranged(dims: Dims, shape: Sized) -> int | None:
    """The builder permutes axes, and merges the leading ones into a batch."""
    dims, shape = (tuple(size for size in sizes if size != 1) for sizes in (dims, shape))
    if (merged := len(shape) - len(dims) + 1) < 1 or not shape:
        return None
    batch = abs(math.prod(shape[:merged])) * (-1 if min(shape[:merged]) < 0 else 1)
    shape = (batch, *shape[merged:])
    return _dynamic(shape) if sorted(dims) == sorted(max(size, -1) for size in shape) else None


def _stacked(dims: Dims, shape: Sized) -> int | None:
    """Products of one input may be joined along a new first axis."""
    return _rearranged(dims[1:], shape) if dims[0] != -1 else None


def _resized(dims: Dims, shape: Sized) -> int | None:
    """Static sizes also change: it pads channels, joins products and keeps a norm's means."""
    return _dynamic(shape) if sum(size < 0 for size in shape) >= dims.count(-1) else None


def _dynamic(shape: Sized) -> int:
    return math.prod(-size for size in shape if size < 0)


def _shapes(op: Op) -> Iterator[Shape]:
    for value in op.operands + op.results:
        yield from _before_moves(value)
    if op.is_a(o.Attention):
        q, k = op.operands[:2]
        yield from ((*q.shape[:-1], k.shape[-2]), q.shape[:-1])


def _before_moves(value: Value) -> Iterator[Shape]:
    """A move gets its layer only when it is read, so counts as part of its reader."""
    yield value.shape
    while move := value.made_by(o.Move):
        value = move.operands[0]
        yield value.shape
