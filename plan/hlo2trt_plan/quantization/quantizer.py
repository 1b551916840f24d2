"""The layers of a build's programs, their inputs' scales, and the programs with them quantized."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from hlo2trt.errors import InvalidInputError
from hlo2trt.kernels import SourceLine
from hlo2trt.options import Options
from hlo2trt.quantization import InputScales, QuantizedLayer
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F4, F8, I4, I8
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.program import Program
from hlo2trt_plan.quantization.forms import TYPES, Stored
from hlo2trt_plan.quantization.inputs import Input
from hlo2trt_plan.quantization.layers import Finder, Layer, is_residual, picks_its_weights
from hlo2trt_plan.quantization.placement import Placement, Probing
from hlo2trt_plan.simplify.driver import BASIC

_TYPE_NAMES = {I8: "int8", I4: "int4", F8: "fp8", F4: "nvfp4"}


class Quantizer:
    """An input is named after the first layer that reads it, quantized or not, so that entries
    and builds can share their scales.
    """

    def __init__(self, programs: Sequence[Program], options: Options, limits: Limits) -> None:
        self.programs, self._options, self._limits = programs, options, limits
        finder = Finder(options)
        self.layers = [[*filter(None, map(finder.layer, x.graph.body.walk()))] for x in programs]
        """Of each program."""
        self.warnings = [
            f"keep_unquantized names {entry[:200]}, which is no layer, nor its op or line."
            for entry in finder.unused
        ]
        ops = [op for each in programs for op in each.graph.body.walk()]
        self.picking = [*filter(picks_its_weights, ops)]
        self.warnings += map(_left_in_a_stack, self.picking[:1])
        residuals = {x for op in filter(is_residual, ops) for x in op.operands}
        self.readers = defaultdict[str, list[Layer]](list)
        """Of each input that is to be quantized."""
        self.digests: dict[str, str] = {}
        """Of the weights that each input is named after."""
        self._input_names: dict[tuple[Value, int], str] = {}
        for layer in chain(*self.layers) if options.needs_calibration else ():
            layer.shares_with_a_residual = layer.is_convolution and layer.x in residuals
            self._input_names.setdefault((layer.x, layer.channel_axis), layer.name)
            self.digests[layer.name] = layer.digest
            if not layer.kept:
                self.readers[self.input_of(layer)].append(layer)
        self._inputs: dict[str, Input] = {}
        self._stored: dict[tuple[str, str], Stored] = {}

    @property
    def _candidates(self) -> list[Layer]:
        return [layer for own in self.layers for layer in own if not layer.kept]

    @property
    def names(self) -> list[str]:
        """Of the layers that can be quantized."""
        return [*dict.fromkeys(layer.name for layer in self._candidates)]

    def input_of(self, layer: Layer) -> str:
        return self._input_names.get((layer.x, layer.channel_axis), "")

    def probed(self, index: int) -> tuple[Program, dict[Value, Layer]]:
        """A program to calibrate with, and for each input's value there, a layer that reads it."""
        program, probing = (
            self.programs[index],
            Probing([x for x in self.layers[index] if not x.kept]),
        )
        return replace(
            program, graph=probing.graph(program.graph, BASIC, self._limits)
        ), probing.probes

    def take(self, scales: Mapping[str, InputScales | str]) -> None:
        """For each input, its scales or why it has none."""
        for layer in self._candidates:
            found = scales[name := self.input_of(layer)]
            if isinstance(found, str):
                layer.kept = found
                continue
            channels = layer.x.shape[layer.channel_axis]
            if odd := {len(x) for x in (found.smoothing, found.means) if x is not None} - {
                channels
            }:
                raise InvalidInputError(
                    f"The scales are of another model: they give {name} {odd.pop()} channels, "
                    f"and it has {channels}."
                )
            if found.lowest is not None and (layer.pads or self._options.quantize != "int8"):
                raise InvalidInputError(f"The scales shift the input of {name}, which cannot be.")
            self._inputs[name] = Input(TYPES[self._options.quantize or ""], layer.x.dtype, found)
            if self._inputs[name].is_too_small:
                layer.kept = f"its input, up to {found.range:.1g}, is too small for a scale in f16"

    def quantized(self, index: int, names: Container[str]) -> Program:
        """One program, with the layers of those names quantized."""
        program = self.programs[index]
        chosen = {
            layer: (self._weights(layer), self._inputs.get(self.input_of(layer)))
            for layer in self.layers[index]
            if not layer.kept and layer.name in names
        }
        graph = Placement(program.graph, chosen).graph(program.graph, BASIC, self._limits)
        return replace(program, graph=graph)

    def described(self, layer: Layer, *, is_quantized: bool) -> QuantizedLayer:
        origin = layer.op.origin
        found = QuantizedLayer(
            name=layer.name,
            op=origin.op or layer.op.name,
            source=SourceLine(file=origin.file, line=origin.line),
            shape=[*layer.weights.shape],
            kept_because=layer.kept,
        )
        if is_quantized and not layer.kept:
            stored, input = self._weights(layer), self._inputs.get(self.input_of(layer))
            found.weights, found.block_size = _TYPE_NAMES[stored.dtype], stored.block_size
            found.weight_error = stored.rounded.error
            found.activations = found.weights if input else None
            found.smoothed = bool(input and input.scales.smoothing)
        return found

    def _weights(self, layer: Layer) -> Stored:
        input = self._inputs.get(name := self.input_of(layer))
        key = layer.name, name
        if key not in self._stored:
            self._stored[key] = Stored(layer, input, self.readers.get(name, ()), self._options)
        return self._stored[key]


def _left_in_a_stack(op: Op) -> str:
    source = SourceLine(file=op.origin.file, line=op.origin.line)
    at = f" at {source.short}" if source.line else ""
    return (
        f"Weights that are picked from a stack at run time{at} are not quantized. "
        "If that is a loop over layers, unroll it."
    )
