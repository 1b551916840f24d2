"""Tells how large the buffers are that the builder lists with dynamic sizes.

The list has only a -1 for each. A buffer holds a value of one of the ops in the kernels that touch
it, and those have formulas. It gets a size only where all the values that it could be agree.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from conversions.kernels.listing import Buffer, Launch
from hlo2trt.options import Range
from plan.analysis.bounds import at_point
from plan.analysis.expressions import Dim, Shape, bounds, product, substitute
from plan.graph import names as n
from plan.graph.ssa import Op, Value

Fit = Callable[[Sequence[int], Shape], Dim | None]
"""Gives the product of a buffer's dynamic sizes, if it can hold a value of that shape."""


class Sizing:
    def __init__(self, profile: Mapping[str, Range]) -> None:
        self.sizes = at_point(profile, "opt")
        self._fixed = {name: span.min for name, span in profile.items() if span.min == span.max}

    def number(self, size: Dim) -> int:
        return bounds(substitute(size, self.sizes)).hi

    def elements(self, ops: Mapping[Launch, Sequence[Op]]) -> dict[Buffer, int]:
        options = defaultdict[Buffer, list[set[Shape]]](list)
        for launch, own in ops.items():
            if dynamic := {x for x in launch.inputs + launch.outputs if -1 in x.dims}:
                shapes = {self._squeezed(shape) for op in own for shape in _shapes(op)}
                for buffer in dynamic:
                    options[buffer].append(shapes)
        found = {}
        for buffer, of_each_kernel in options.items():
            dims = [dim for dim in buffer.dims if dim != 1]
            counts = self._counts(_as_it_is, dims, of_each_kernel)
            counts = counts or self._counts(_resized, dims, of_each_kernel)
            if len(counts) == 1:
                found[buffer] = counts.pop() * math.prod(dim for dim in dims if dim != -1)
        return found

    def _counts(self, fit: Fit, dims: list[int], of_each_kernel: Iterable[set[Shape]]) -> set[int]:
        each = [
            {self.number(size) for shape in shapes if (size := fit(dims, shape)) is not None}
            for shapes in of_each_kernel
        ]
        telling = [counts for counts in each if counts]
        return set.intersection(*telling) or set.union(*telling) if telling else set()

    def _squeezed(self, shape: Shape) -> Shape:
        sizes = (substitute(size, self._fixed) for size in shape)
        return tuple(size for size in sizes if size != 1)


def _as_it_is(dims: Sequence[int], shape: Shape) -> Dim | None:
    """The builder permutes axes, and merges the leading ones into a batch."""
    merged = len(shape) - len(dims) + 1
    if merged < 1:
        return None
    sizes = [product(shape[:merged]), *shape[merged:]]
    if sorted(size if isinstance(size, int) else -1 for size in sizes) != sorted(dims):
        return None
    return product(size for size in sizes if not isinstance(size, int))


def _resized(dims: Sequence[int], shape: Shape) -> Dim | None:
    """Static sizes also change: it pads channels, joins products and keeps a norm's means."""
    dynamic = [size for size in shape if not isinstance(size, int)]
    return product(dynamic) if len(dynamic) >= dims.count(-1) else None


def _shapes(op: Op) -> Iterator[Shape]:
    for value in op.operands + op.results:
        yield from _before_moves(value)
    if op.name == n.ATTENTION:
        q, k = op.operands[:2]
        yield from ((*q.shape[:-1], k.shape[-2]), q.shape[:-1])


def _before_moves(value: Value) -> Iterator[Shape]:
    """A move gets its layer only when it is read, so counts as part of its reader."""
    yield value.shape
    while move := value.made_by(*n.MOVES):
        value = move.operands[0]
        yield value.shape
