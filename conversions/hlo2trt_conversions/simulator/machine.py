"""Orders a network's layers into blocks, preparing each once, and runs them."""

import heapq
from collections.abc import Iterable, Mapping
from functools import partial
from graphlib import CycleError, TopologicalSorter
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

from hlo2trt_conversions.simulator.layers import prepare
from hlo2trt_conversions.simulator.nodes import Definition, Node, SimulationError, Tensor, read
from hlo2trt_conversions.simulator.numerics import Array
from hlo2trt_conversions.simulator.scopes import ENTRIES, EXITS, Construct, Scope, Scopes, Unit
from hlo2trt_conversions.simulator.steps import (
    Block,
    ConditionalStep,
    Expectation,
    LayerStep,
    Limits,
    LoopStep,
    Observer,
    Step,
    Values,
    iterator,
    scans,
)


def simulate(
    trt: ModuleType,
    network: Any,
    inputs: Mapping[str, Array],
    *,
    weights: Mapping[str, Array] = MappingProxyType({}),
    observe: Observer | None = None,
    deadline: float | None = None,
) -> dict[str, Array]:
    """The outputs of `network`, an INetworkDefinition of the backend module `trt`, by name.

    `weights` holds what TensorRT cannot show (bf16, fp8, unpacked int4), under a constant layer's
    name, or a convolution's followed by "/kernel" or "/bias". `observe` sees the inputs, and
    each tensor whenever it is computed. `deadline` is a `time.monotonic()` value.
    """
    return Machine(read(trt, network, weights), deadline, observe).run(inputs)


class Machine:
    """A network that is prepared once. Called, it is an executor, and uses memory as an engine."""

    def __init__(
        self, definition: Definition, deadline: float | None = None, observe: Observer | None = None
    ) -> None:
        self._definition, self._observe = definition, observe
        self._program = _Scheduler(definition, deadline, observe).program()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        values = _bind(self._definition, inputs)
        if self._observe:
            for tensor, value in values.items():
                self._observe(tensor.name, value)
        with np.errstate(all="ignore"):
            self._program.run(values)
        # Copied, since a result can be a view of an input or of the network's weights.
        return {x.name: np.array(values[x], order="C") for x in self._definition.outputs}

    def __call__(self, given: Mapping[str, Any], profile: int) -> dict[str, Array]:
        outputs = {tensor.name: tensor.producer for tensor in self._definition.outputs}
        results = self.run({name: x for name, x in given.items() if name not in outputs})
        for name, node in outputs.items():
            memory, result = given.get(name), results[name]
            if (
                node
                and node.kind == "KV_CACHE_UPDATE"
                and memory is not given[node.operand(0).name]
            ):
                raise SimulationError(f"'{name}' is not bound to the memory of its cache.")
            if isinstance(memory, np.ndarray):
                if (memory.shape, memory.dtype) == (result.shape, result.dtype):
                    memory[...], results[name] = result, memory
        return results


def _bind(definition: Definition, inputs: Mapping[str, Array]) -> Values:
    names = [tensor.name for tensor in definition.inputs]
    if set(names) != set(inputs):
        raise SimulationError(f"The network takes {names}, not {list(inputs)}.")
    values: Values = {}
    named_sizes: dict[str, int] = {}
    for tensor in definition.inputs:
        value = np.asarray(inputs[tensor.name])
        Expectation(tensor).store(values, value)
        for axis, size in enumerate(value.shape):
            name = tensor.handle.get_dimension_name(axis)
            if name and named_sizes.setdefault(name, size) != size:
                raise SimulationError(f"Dimension '{name}' is both {named_sizes[name]} and {size}.")
    return values


class _Scheduler:
    """Recurses only as deep as loops and conditionals nest."""

    def __init__(
        self, definition: Definition, deadline: float | None, observe: Observer | None
    ) -> None:
        self._definition = definition
        self._block = partial(Block, deadline=deadline, observe=observe)
        self._scopes = Scopes(definition)
        self._limits: dict[Construct, Limits] = {}
        self._steps: dict[Unit, Step] = {}

    def program(self) -> Block:
        outputs = self._definition.outputs
        steps = self._order(None, outputs, self._scopes.effects[None])
        block = self._block(steps, outputs)
        for tensor in set(block.reads).difference(self._definition.inputs):
            raise SimulationError(f"'{tensor.name}' is used outside its loop or conditional.")
        return block

    def _source(self, tensor: Tensor, scope: Scope) -> Unit | None:
        """What computes `tensor`, if that is a step of `scope`."""
        node = tensor.producer
        if node is None or node.kind == "RECURRENCE":
            return None
        if node.kind in ENTRIES:
            return node if self._scopes.owner[node] is scope else None
        unit: Unit = self._scopes.owner[node] if node.kind in EXITS else node
        return unit if self._scopes.parent(unit) is scope else None

    def _order(self, scope: Scope, targets: list[Tensor], effects: Iterable[Unit]) -> list[Step]:
        """The steps of `scope` that `targets` need, as near the network's own order as can be."""

        def sources(tensors: list[Tensor]) -> list[Unit]:
            return [unit for tensor in tensors if (unit := self._source(tensor, scope))]

        needs: dict[Unit, list[Unit]] = {}
        pending = [*sources(targets), *effects]
        while pending:
            unit = pending.pop()
            if unit not in needs:
                needs[unit] = sources(self._step(unit).reads)
                pending += needs[unit]

        sorter = TopologicalSorter(needs)
        try:
            sorter.prepare()
        except CycleError as error:
            raise SimulationError(f"{error.args[1][0]} depends on its own result.") from None
        ordered: list[Step] = []
        ready: list[tuple[int, Unit]] = []
        while sorter.is_active():
            for unit in sorter.get_ready():
                heapq.heappush(ready, (unit.index, unit))
            _, unit = heapq.heappop(ready)
            ordered.append(self._steps[unit])
            sorter.done(unit)
        return ordered

    def _step(self, unit: Unit) -> Step:
        if unit not in self._steps:
            if isinstance(unit, Node):
                self._steps[unit] = self._layer(unit)
            else:
                self._steps[unit] = self._loop(unit) if unit.is_loop else self._conditional(unit)
        return self._steps[unit]

    def _layer(self, node: Node) -> Step:
        if node.kind == "ITERATOR":
            limits = self._limits[self._scopes.owner[node]]
            return LayerStep(
                node, iterator(node), [node.operand(0), limits.iteration, limits.count]
            )
        return LayerStep(node, prepare(node), node.inputs)

    def _loop(self, loop: Construct) -> Step:
        given = {node.layer.kind.name: node.operand(0) for node in loop.layers("TRIP_LIMIT")}
        if not given:
            raise SimulationError(f"{loop} has no trip limit.")
        limits = Limits(given.get("COUNT"), given.get("WHILE"), Tensor(f"{loop.name} iteration"))
        self._limits[loop] = limits

        condition = [limits.condition] if limits.condition else []
        results = [node.operand(1) for node in loop.layers("RECURRENCE")]
        results += [node.operand(0) for node in scans(loop)]
        head = self._order(loop, condition, [])
        done = set(head)
        whole = self._order(loop, results, self._scopes.effects[loop])
        body = self._block([step for step in whole if step not in done], results)
        return LoopStep(loop, limits, self._block(head, condition + body.reads), body)

    def _conditional(self, conditional: Construct) -> Step:
        conditions, exits = conditional.layers("CONDITION"), conditional.layers(*EXITS)
        if not conditions:
            raise SimulationError(f"{conditional} has no condition.")

        def branch(position: int) -> Block:
            results = [node.operand(position) for node in exits]
            steps = self._order(conditional, results, self._scopes.effects[conditional])
            return self._block(steps, results)

        return ConditionalStep(conditions[0].operand(0), exits, branch(0), branch(1))
