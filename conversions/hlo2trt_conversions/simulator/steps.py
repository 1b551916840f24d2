"""The things that the simulator runs: layers, loops, conditionals and sequences of them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hlo2trt.errors import LimitExceededError
from hlo2trt_conversions.simulator.nodes import Node, SimulationError, Tensor
from hlo2trt_conversions.simulator.numerics import Array, Kernel, garbage
from hlo2trt_conversions.simulator.scopes import Construct

Values = dict[Tensor, Array]
Observer = Callable[[str, Array], None]


class Step(Protocol):
    reads: list[Tensor]
    writes: list[Tensor]

    def run(self, values: Values) -> None: ...


class Expectation:
    """The type and shape that TensorRT inferred for a tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tensor.shape

    def store(self, values: Values, value: Array) -> None:
        if value.dtype != self.dtype or not (value.shape == self.shape or self._admits(value)):
            raise SimulationError(
                f"'{self.tensor.name}' is {value.dtype}{list(value.shape)}, but TensorRT expects "
                f"{self.dtype}{'' if self.shape is None else list(self.shape)}"
            )
        values[self.tensor] = value

    def _admits(self, value: Array) -> bool:
        return self.shape is None or (
            value.ndim == len(self.shape)
            and all(expected in (-1, size) for expected, size in zip(self.shape, value.shape))
        )


class Block:
    """Steps in order. Drops each value that it makes after the last use, unless it is in `keep`."""

    def __init__(
        self,
        steps: list[Step],
        keep: Sequence[Tensor],
        deadline: float | None,
        observe: Observer | None = None,
    ) -> None:
        self._deadline, self._observe = deadline, observe
        self.writes = {tensor for step in steps for tensor in step.writes}
        used = [tensor for step in steps for tensor in step.reads]
        self.reads = [tensor for tensor in (*used, *keep) if tensor not in self.writes]
        self._steps: list[tuple[Step, list[Tensor]]] = [(step, []) for step in steps]
        last_use = {
            tensor: dropped
            for step, dropped in self._steps
            for tensor in (*step.reads, *step.writes)
        }
        for tensor in self.writes.difference(keep):
            last_use[tensor].append(tensor)

    def run(self, values: Values) -> None:
        self._check_deadline()  # An endless loop can have an empty body.
        for step, dropped in self._steps:
            step.run(values)
            if self._observe:
                for tensor in step.writes:
                    self._observe(tensor.name, values[tensor])
            for tensor in dropped:
                del values[tensor]
            self._check_deadline()

    def _check_deadline(self) -> None:
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise LimitExceededError("Simulating the network took longer than its time limit.")


class LayerStep:
    def __init__(self, node: Node, kernel: Kernel, inputs: Sequence[Tensor | None]) -> None:
        self._node, self._kernel, self._inputs = node, kernel, inputs
        self._results = [Expectation(tensor) for tensor in node.outputs]
        self.reads = list(filter(None, inputs))
        self.writes = node.outputs

    def run(self, values: Values) -> None:
        try:
            result = self._kernel(*[tensor and values[tensor] for tensor in self._inputs])
            for expected, value in zip(
                self._results, result if type(result) is tuple else [result]
            ):
                expected.store(values, np.asarray(value))
        except (SimulationError, ValueError, IndexError) as error:  # NumPy's are for bad shapes.
            raise SimulationError(f"{self._node}: {error}.") from error


@dataclass
class Limits:
    """What ends a loop, and the tensors in which it shows its progress to its iterators."""

    count: Tensor | None
    condition: Tensor | None
    iteration: Tensor


class LoopStep:
    """`head` computes the WHILE condition; `body` the next carried values and the scanned ones."""

    def __init__(self, loop: Construct, limits: Limits, head: Block, body: Block) -> None:
        self._loop, self._limits, self._head, self._body = loop, limits, head, body
        self._carried = [
            (Expectation(node.outputs[0]), node.operand(0), node.operand(1))
            for node in loop.layers("RECURRENCE")
        ]
        self._outputs = [
            (node, Expectation(node.outputs[0])) for node in loop.layers("LOOP_OUTPUT")
        ]
        self._scanned = {node: node.operand(0) for node in scans(loop)}
        carried = {expected.tensor for expected, _, _ in self._carried}
        for node, _ in self._outputs:
            if node not in self._scanned and node.operand(0) not in carried:
                raise SimulationError(f"{node} takes the last value of what is no recurrence.")

        self._locals = {limits.iteration, *carried, *head.writes, *body.writes}
        self.reads = [
            *filter(None, [limits.count]),
            *(initial for _, initial, _ in self._carried),
            *(node.operand(1) for node in self._scanned),
            *(tensor for tensor in head.reads + body.reads if tensor not in self._locals),
        ]
        self.writes = [expected.tensor for _, expected in self._outputs]

    def run(self, values: Values) -> None:
        slices = self._iterate(values)
        for node, expected in self._outputs:
            if node in slices:
                expected.store(values, self._stack(node, slices[node], values))
            else:
                expected.store(values, values[node.operand(0)])
        for tensor in self._locals:
            values.pop(tensor, None)

    def _iterate(self, values: Values) -> dict[Node, list[Array]]:
        limits = self._limits
        count = int(values[limits.count]) if limits.count else None
        if count is not None and count < 0:
            raise SimulationError(f"The trip count of {self._loop} is {count}.")
        for expected, initial, _ in self._carried:
            expected.store(values, values[initial])
        slices: dict[Node, list[Array]] = {node: [] for node in self._scanned}
        iteration = 0
        while iteration != count:
            values[limits.iteration] = np.asarray(iteration)
            self._head.run(values)
            if limits.condition and not values[limits.condition]:
                break
            self._body.run(values)
            for node, tensor in self._scanned.items():
                slices[node].append(values[tensor])
            following = [values[update] for _, _, update in self._carried]
            for (expected, _, _), value in zip(self._carried, following):
                before = values[expected.tensor].shape
                if value.shape != before:
                    raise SimulationError(
                        f"A value carried by {self._loop} changes shape from {list(before)} "
                        f"to {list(value.shape)}."
                    )
                expected.store(values, value)
            iteration += 1
        return slices

    def _stack(self, node: Node, slices: list[Array], values: Values) -> Array:
        """A scan output. What the loop did not reach is undefined."""
        length, scanned = int(values[node.operand(1)]), node.operand(0)
        if length < len(slices):
            raise SimulationError(f"{node} has length {length}, for {len(slices)} iterations.")
        shape = slices[0].shape if slices else self._unreached_shape(scanned, values)
        if any(each.shape != shape for each in slices):
            raise SimulationError(f"{node} concatenates values of different shapes.")
        stacked = np.full((length, *shape), garbage(scanned.dtype))
        for position, each in enumerate(slices):
            stacked[position] = each
        if node.layer.kind.name == "REVERSE":
            stacked = stacked[::-1]
        return np.moveaxis(stacked, 0, node.layer.axis)

    def _unreached_shape(self, tensor: Tensor, values: Values) -> tuple[int, ...]:
        """With no iteration, only a trial run of the body tells a dynamic shape."""
        if tensor.shape is not None and -1 not in tensor.shape:
            return tensor.shape
        trial = values | {self._limits.iteration: np.asarray(TRIAL_ITERATION)}
        self._head.run(trial)
        self._body.run(trial)
        return trial[tensor].shape


TRIAL_ITERATION = -1


def scans(loop: Construct) -> list[Node]:
    return [node for node in loop.layers("LOOP_OUTPUT") if node.layer.kind.name != "LAST_VALUE"]


def iterator(node: Node) -> Kernel:
    axis, reverse = node.layer.axis, node.layer.reverse

    def run(data: Array, iteration: Array, count: Array | None) -> Array:
        data, position = np.moveaxis(data, axis, 0), int(iteration)
        if position == TRIAL_ITERATION:
            return np.ones(data.shape[1:], data.dtype)
        if reverse:
            if count is None:
                raise SimulationError("a reverse iterator needs a COUNT limit")
            position = int(count) - 1 - position
        if position >= len(data):
            raise SimulationError(f"the loop reads item {position} of {len(data)}")
        return data[position, ...]

    return run


class ConditionalStep:
    def __init__(self, condition: Tensor, exits: list[Node], then: Block, otherwise: Block) -> None:
        self._condition, self._branches = condition, (then, otherwise)
        self._outputs = [(node, Expectation(node.outputs[0])) for node in exits]
        self.reads = [condition, *then.reads, *otherwise.reads]
        self.writes = [node.outputs[0] for node in exits]

    def run(self, values: Values) -> None:
        taken = 0 if values[self._condition] else 1
        self._branches[taken].run(values)
        for node, expected in self._outputs:
            expected.store(values, values[node.operand(taken)])
        for tensor in self._branches[taken].writes:
            values.pop(tensor, None)
