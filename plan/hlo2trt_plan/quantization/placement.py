"""Rebuilds a graph with some of its layers quantized."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.analysis.liveness import use_counts
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.quantization.forms import Stored
from hlo2trt_plan.quantization.inputs import Input
from hlo2trt_plan.quantization.layers import Layer, is_residual
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import Rebuild


class Placement(Rebuild):
    def __init__(self, graph: Graph, chosen: Mapping[Layer, tuple[Stored, Input | None]]) -> None:
        super().__init__()
        self._chosen, self._layers = chosen, {layer.op: layer for layer in chosen}
        self._uses = use_counts(graph.body)
        self._narrow_uses = Counter(layer.x for layer, (_, input) in chosen.items() if input)
        self._narrow_uses.update(
            x for op in graph.body.walk() if is_residual(op) for x in op.operands
        )
        self._images = {
            layer.x: input for layer, (_, input) in chosen.items() if input and layer.is_convolution
        }
        self._siblings: dict[Layer, list[Layer]] = {}
        for region in (graph.body, *(inner for op in graph.body.walk() for inner in op.regions)):
            groups = defaultdict[tuple[Value, int], list[Layer]](list)
            for layer in filter(None, map(self._layers.get, region.ops)):
                if chosen[layer][0].needs_joining:
                    self._siblings[layer] = groups[layer.x, layer.channel_axis]
                    self._siblings[layer].append(layer)
        self._parts: dict[Layer, Value] = {}
        """The results of the siblings that have been joined."""

    def op(self, op: Op) -> Sequence[Value]:
        builder = active.get()
        builder.origin = op.origin
        if layer := self._layers.get(op):
            return [emit.broadcast(self._layer(layer, *self._chosen[layer]), op.result.shape)]
        if op.is_a(o.Gather) and (stored := self._tied(op)):
            builder.depart("The table is quantized, with the product that shares it.")
            return [stored.rows(self.read(op.operands[1]))]
        if is_residual(op):
            return [emit.op(op.kind, *map(self._residual, op.operands))]
        return super().op(op)

    def _layer(self, layer: Layer, stored: Stored, input: Input | None) -> Value:
        op = layer.op
        what = "operands are" if input else "weights are"
        active.get().depart(f"The {what} quantized to {stored.dtype}, as the options ask.")
        x = self._prepared(layer.x, input, layer.channel_axis) if input else self.read(layer.x)
        x = emit.move_axis(x, -1, -2) if layer.weights_come_first else x
        x = input.rounded(x) if input else x
        if isinstance(op.kind, o.Convolving):
            return stored.convolution(op.kind, x, *map(self.read, op.operands[3:]))
        if layer in self._siblings:
            result = self._among_siblings(layer, x)
        else:
            result = stored.product(x, layer.weights.shape[-2])
        return emit.move_axis(result, -1, -2) if layer.weights_come_first else result

    def _among_siblings(self, layer: Layer, x: Value) -> Value:
        if layer is (siblings := self._siblings[layer])[0]:
            parts = [self._chosen[each][0] for each in siblings]
            starts = [*accumulate((len(part.rounded.codes) for part in parts), initial=0)]
            whole = Stored.joined(parts).product(x, starts[-1])
            for each, start in zip(siblings, starts):
                self._parts[each] = emit.narrow(whole, whole.rank - 1, start, len(each.weights))
        return self._parts[layer]

    def _prepared(self, x: Value, input: Input, axis: int) -> Value:
        """Before a max pool, if that joins a kernel: the builder then pools the narrow values."""
        pool = x.made_by(o.ReduceWindow)
        if (
            pool
            and combiner(pool.regions[0]) is o.Maximum
            and self._uses[x] == self._narrow_uses[x]
        ):
            source, window = pool.operands[0], pool.kind.window
            keeps_channels = window.sizes[axis] == 1 and source.shape[axis] == x.shape[axis]
            is_plain = pool.operands[1].scalar == -np.inf and keeps_channels
            if is_plain and self._follows_a_layer(source):
                return emit.reduce_window(
                    o.Maximum, input.prepared(self.read(source), axis), window
                )
        return input.prepared(self.read(x), axis)

    def _follows_a_layer(self, x: Value) -> bool:
        while (op := x.made_by(o.Elementwise)) and self._uses[x] == 1:
            x = op.operands[0]
        return x.op in self._layers

    def _residual(self, x: Value) -> Value:
        """The copy that convolutions read, so that no wide one needs to be written."""
        if not (input := self._images.get(x)):
            return self.read(x)
        active.get().depart(f"The residual is quantized to {input.dtype}, as the options ask.")
        return input.restored(input.rounded(self._prepared(x, input, 1)), 1)

    def _tied(self, gather: Op) -> Stored | None:
        if (table := gather.operands[0].array) is not None and gather.kind == o.Gather(0):
            for layer, (stored, input) in self._chosen.items():
                if not input and table.dtype == layer.weights.dtype and table.ndim == 2:
                    if np.array_equal(table, layer.weights):
                        return stored
        return None


class Probing(Rebuild):
    """Gives each layer a copy of its input, which the simulator can be asked for."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self._layers = {layer.op: layer for layer in layers}
        self.probes: dict[Value, Layer] = {}

    def op(self, op: Op) -> Sequence[Value]:
        if not (layer := self._layers.get(op)):
            return super().op(op)
        active.get().origin = op.origin
        probe = emit.op(o.Probe(layer.channel_axis), self.read(layer.x))
        self.probes.setdefault(probe, layer)
        return [emit.op(op.kind, *(probe if x is layer.x else self.read(x) for x in op.operands))]
