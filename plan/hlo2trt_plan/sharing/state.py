"""Holds each cache in the layout of its update, and finds the updates that can be in place."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import F32, TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.lowering import caches
from hlo2trt_plan.precision.attention import fused_in_f32
from hlo2trt_plan.program import Program
from hlo2trt_plan.raising.scores import Attention
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.factors import before_moves, followed, layout_of, leaves
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import bounds

_WORTH_A_NOTE = 2**16
"""Elements of a state that is copied in each call."""
_CANCELLING = Rules()


def hold_state(programs: Sequence[Program], limits: Limits) -> list[Program]:
    layouts = {}
    for program in programs:
        body = program.graph.body
        for each in program.state:
            if each.input is not None and each.output is not None:
                update = before_moves(body.results[each.output])[0].made_by(o.CacheUpdate)
                if update and before_moves(update.operands[0])[0] is body.arguments[each.input]:
                    layouts[each.name] = update.kind.layout
    return [_held(x, layouts, limits) if x.state else x for x in programs]


def _held(program: Program, layouts: Mapping[str, o.Layout], limits: Limits) -> Program:
    held = [each for each in program.state if each.name in layouts]
    inputs = {each.input: layouts[each.name] for each in held if each.input is not None}
    outputs = {each.output: layouts[each.name] for each in held if each.output is not None}
    graph = _Holding(program, inputs, outputs).graph(
        program.graph, Rules(BASIC, _CANCELLING), limits
    )
    names = {program.input_names[at]: layout for at, layout in inputs.items()}
    names |= {program.output_names[at]: layout for at, layout in outputs.items()}
    return replace(program, graph=graph, held=names)


@_CANCELLING.on(o.Reshape, o.Transpose)
def moves_that_keep_the_order(op: Op, x: Value) -> Value | None:
    start, moves = before_moves(op.result)
    if len(moves) < 2 or (target := followed(source := layout_of(start.shape), moves)) is None:
        return None
    return emit.reshape(start, op.result.shape) if leaves(*source) == leaves(*target) else None


class _Holding(Rebuild):
    def __init__(
        self, program: Program, inputs: Mapping[int, o.Layout], outputs: Mapping[int, o.Layout]
    ) -> None:
        super().__init__()
        self._inputs = {program.graph.body.arguments[at]: x for at, x in inputs.items()}
        self._outputs = outputs

    def argument(self, old: Value) -> Value:
        if old not in self._inputs:
            return super().argument(old)
        return Value(TensorType(caches.held_shape(old.shape, self._inputs[old]), old.dtype))

    def body(self, body: Region, arguments: list[Value]) -> list[Value]:
        passed = [
            caches.declared(new, self._inputs[old], old.shape) if old in self._inputs else new
            for old, new in zip(body.arguments, arguments)
        ]
        return [
            caches.held(x, self._outputs[at]) if at in self._outputs else x
            for at, x in enumerate(self.inline(body, passed))
        ]

    def op(self, op: Op) -> Sequence[Value]:
        if isinstance(op.kind, o.Attention) and {x.dtype for x in op.operands[:3]} == {F32}:
            active.get().origin = op.origin
            if result := fused_in_f32(Attention.of(op.kind, [*map(self.read, op.operands)])):
                return [result]
        return super().op(op)


def with_aliases(program: Program) -> Program:
    """For a graph that no pass will change again."""
    if not program.state:
        return program
    body, aliases, notes = program.graph.body, {}, dict(program.graph.notes)
    readers = defaultdict[Value, list[Op | None]](list, {x: [None] for x in body.results})
    for op in body.ops:
        for x in op.inputs:
            readers[x].append(op)
    for each in program.state:
        if each.input is None or each.output is None:
            continue
        cache, result = body.arguments[each.input], body.results[each.output]
        update, origin = result.made_by(o.CacheUpdate), result.op.origin if result.op else Origin()
        if not update or update.operands[0] is not cache:
            reason = "its new value is not one write of floats along one axis of fixed size"
        elif not _is_done_with(cache, update, readers):
            reason = "its old value is read too"
        else:
            aliases[program.output_names[each.output]] = program.input_names[each.input]
            continue
        if bounds(cache.type.size).hi >= _WORTH_A_NOTE:
            notes[origin, f"A state is copied in each call, not updated in place: {reason}."] = None
    return replace(program, graph=replace(program.graph, notes=notes), aliases=aliases)


def _is_done_with(cache: Value, update: Op, readers: Mapping[Value, list[Op | None]]) -> bool:
    """Whether all else that reads the old cache is a gather that the update waits for."""
    written = before_moves(update.operands[1])[0].made_by(o.Select)
    awaited = {before_moves(x)[0].op for x in written.operands} if written else set()
    for reader in (reader for reader in readers[cache] if reader is not update):
        is_view = reader and reader.is_a(o.Reshape)
        for op in readers[reader.result] if reader and is_view else [reader]:
            if not (op and op.is_a(o.Gather) and op in awaited):
                return False
    return readers[cache].count(update) == 1
