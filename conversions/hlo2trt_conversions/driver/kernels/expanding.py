"""Finds the ops of quantized weights whose kernels do not read those weights as they are stored."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hlo2trt_conversions.network.kernels.listing import Buffer, Launch
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import is_integer, is_small_float
from hlo2trt_plan.program import Program
from hlo2trt_plan.simplify.emit import SMALL
from hlo2trt_plan.sizes.expressions import bounds

_MOST_VALUES = 256
_READERS = o.MatMul, o.Convolving, o.Gather


class Expanded(NamedTuple):
    op: Op
    launches: list[Launch]
    """The op's own, after those that expand its weights."""
    on_each_call: bool
    """Or else the engine holds them expanded."""
    in_bundle: bool


def expanded(program: Program, ops: Mapping[Launch, Sequence[Op]]) -> Iterator[Expanded]:
    """Of the launches of one engine."""
    body = program.graph.body
    stored = {*body.arguments[len(program.input_names) :]}
    own = {op: _codes_of(op, stored) for op in body.walk() if op.is_a(*_READERS)}
    # An op that is emulated lists the ops that stand for it, which have its origin.
    by_origin: dict[Origin, Op] = {op.origin: op for op in own if own[op] and op.is_a(o.Product)}
    homes = defaultdict[Op, list[Launch]](list)
    for launch, listed in ops.items():
        for op in listed:
            is_emulation = op not in own and op.is_a(o.Product)
            if own.get(found := by_origin.get(op.origin, op) if is_emulation else op):
                homes[found].append(launch)
    writers = {x.name: launch for launch in ops for x in launch.outputs}
    for op, launches in homes.items():
        if not any(_codes_read(x, writers) and not _copies_codes(x, writers) for x in launches):
            before = (writers.get(x.name) for launch in launches for x in launch.inputs)
            copies = [x for x in (*before, *launches) if x and _copies_codes(x, writers)]
            in_bundle = not stored.isdisjoint(own[op])
            yield Expanded(op, [*dict.fromkeys(copies + launches)], bool(copies), in_bundle)


def _codes_of(op: Op, stored: set[Value]) -> list[Value]:
    """The large matrices of integers or small floats behind an operand that is made of weights."""
    operands = op.operands[: 1 if op.is_a(o.Gather) else 2]
    weights = (x for operand in operands for x in _weights_behind(operand, stored))
    return [x for x in weights if _is_codes(x, become_floats=not is_integer(op.result.dtype))]


def _weights_behind(x: Value, stored: set[Value]) -> list[Value]:
    seen, pending = dict[Value, None](), [x]
    while pending:
        x = pending.pop()
        if (not x.op and x not in stored) or len(seen) > _MOST_VALUES:
            return []
        if x not in seen:
            seen[x] = None
            is_indexed = (take := x.made_by(o.Gather)) and take.operands[1].array is not None
            pending += x.op.inputs[: 1 if is_indexed else None] if x.op else ()
    return [x for x in seen if x.array is not None or x in stored]


def _is_codes(x: Value, *, become_floats: bool) -> bool:
    """Wide integers that stay integers are just that."""
    size = bounds(x.type.size).hi
    is_narrow = is_small_float(x.dtype) or (is_integer(x.dtype) and x.dtype.itemsize == 1)
    may_hold_codes = become_floats and is_integer(x.dtype) and size not in x.shape
    return size > SMALL and (is_narrow or may_hold_codes)


def _codes_read(launch: Launch, writers: Mapping[str, Launch]) -> list[Buffer]:
    given = (x for x in launch.reads if x.name not in writers and -1 not in x.dims)
    return [x for x in given if x.is_quantized and math.prod(x.dims) > SMALL]


def _copies_codes(launch: Launch, writers: Mapping[str, Launch]) -> bool:
    """A gather may write more than its table holds, and a product more than its weights."""
    written = {math.prod(x.dims) for x in launch.outputs if -1 not in x.dims}
    read = {math.prod(x.dims) for x in _codes_read(launch, writers)}
    if launch.operand_type or not read or not written:
        return False
    return not read.isdisjoint(written) if "Gath" in launch.steps else max(written) >= min(read)
