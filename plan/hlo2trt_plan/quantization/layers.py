"""Finds the products and convolutions by constants, names them, and says which must stay half."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from hlo2trt.options import Options
from hlo2trt.weights.files import dotted
from hlo2trt.weights.storing import digest_of
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import HALVES, MLIR_NAME, Array
from hlo2trt_plan.precision.keeping import names_op
from hlo2trt_plan.simplify.folding import known

SHALLOW = 16
"""A sum of fewer terms gains nothing, and suffers most: it is usually over an image's colours."""
_DEFAULT_BLOCK = 32
_MADE_UP = re.compile(r"torch_tensor_|__|arg\d+$")
"""Names that tell the user nothing."""


@dataclass(eq=False)
class Layer:
    op: Op
    name: str
    """Layers with equal weights have one name, in all the entries."""
    digest: str
    x: Value
    weights: Array
    """[outputs, inputs, window...] for a convolution, and else [batch..., outputs, inputs]."""
    kept: str | None = None
    """Why it is not quantized."""
    shares_with_a_residual: bool = False
    """Which then reads `x` as it is rounded for this layer."""

    @property
    def is_convolution(self) -> bool:
        return self.op.is_a(o.Convolving)

    @property
    def weights_come_first(self) -> bool:
        return self.x is not self.op.operands[0]

    @property
    def channel_axis(self) -> int:
        """Of `x`."""
        return 1 if self.is_convolution else self.x.rank - 1 - self.weights_come_first

    @property
    def pads(self) -> bool:
        kind = self.op.kind
        return isinstance(kind, o.Convolving) and {*kind.window.low, *kind.window.high} != {0}

    @property
    def groups(self) -> int:
        return self.op.kind.groups if isinstance(self.op.kind, o.Convolving) else 1

    @property
    def by_channel(self) -> Array:
        """The weights as [groups, outputs, inputs, window]."""
        if self.is_convolution:
            outputs, inputs = self.weights.shape[:2]
            return self.weights.reshape(self.groups, outputs // self.groups, inputs, -1)
        return self.weights.reshape(1, -1, self.weights.shape[-1], 1)


class Finder:
    """One for all the programs of a build."""

    def __init__(self, options: Options) -> None:
        self._options, self._names = options, dict[str, str]()
        self._counts = Counter[str]()
        self.unused = dict.fromkeys(options.keep_unquantized)

    def layer(self, op: Op) -> Layer | None:
        if not op.is_a(o.MatMul, o.Convolving) or op.result.dtype.kind in "biuc":
            return None
        x, source = op.operands[:2]
        if (weights := _array(source)) is not None:
            weights = weights.mT if op.is_a(o.MatMul) else weights
        elif op.is_a(o.MatMul) and (weights := _array(x)) is not None:
            x, source = source, x
        else:
            return None
        if op.is_a(o.BiasedConvolution):
            if (scale := known(op.operands[2])) is None or known(op.operands[3]) is None:
                return None
            weights = weights if (scale == 1).all() else weights * scale
        elif op.is_a(o.MatMul) and math.prod(weights.shape[:-2]) == 1:
            weights = weights.reshape(weights.shape[-2:])
        sizes = (*weights.shape, op.kind.groups if isinstance(op.kind, o.Convolving) else 1)
        digest = f"{'x'.join(map(str, sizes))}:{digest_of(weights)}"
        layer = Layer(op, self._name(op, source, digest), digest, x, weights)
        layer.kept = self._asked(layer) or _obstacle(layer, self._options)
        return layer

    def _name(self, op: Op, source: Value, digest: str) -> str:
        if digest not in self._names:
            while move := source.made_by(o.Move):
                source = move.operands[0]
            kind = "convolution" if op.is_a(o.Convolving) else "product"
            given = "" if _MADE_UP.match(name := source.weight or "") else dotted(name)
            count = self._counts[given or kind]
            self._counts[given or kind] += 1
            self._names[digest] = given if given and not count else f"{given or kind}#{count}"
        return self._names[digest]

    def _asked(self, layer: Layer) -> str | None:
        found = [
            entry
            for entry in self._options.keep_unquantized
            if fnmatchcase(f".{layer.name}", f"*.{entry.replace('[', '[[]')}")
            or names_op(entry, layer.op)
        ]
        for entry in found:
            self.unused.pop(entry, None)
        return f"keep_unquantized names {found[0]}" if found else None


def is_residual(op: Op) -> bool:
    return op.is_a(o.Add) and any(x.made_by(o.Convolving) for x in op.operands)


def picks_its_weights(op: Op) -> bool:
    """Whether it multiplies by one of a constant stack of matrices, as in a loop over layers."""

    def is_picked(x: Value) -> bool:
        while step := x.made_by(o.Move, o.Convert, o.Gather):
            x = step.operands[0]
            if step.is_a(o.Gather) and x.array is not None:
                return x.rank > 2 and x.dtype.kind not in "biu" and x.dtype.itemsize > 1
        return False

    return op.is_a(o.MatMul, o.Convolving) and any(map(is_picked, op.operands[:2]))


def block_size(layer: Layer, options: Options) -> int | None:
    """The builder fuses int4 only if a row has several blocks."""
    depth, most = layer.weights.shape[-1], options.block_size or _DEFAULT_BLOCK
    return next((x for x in (128, 64, 32, 16) if x <= most and depth % x == 0 < depth - x), None)


def _array(x: Value) -> Array | None:
    """A constant's, also behind moves that folding has left so as not to copy it."""
    move = x.made_by(o.Reshape, o.Transpose, o.Slice, o.Broadcast)
    if not move or (array := _array(move.operands[0])) is None:
        return x.array
    if move.is_a(o.Broadcast):
        return None
    return move.kind.evaluate(move, array)


def _obstacle(layer: Layer, options: Options) -> str | None:
    kind, mode, weights = layer.op.kind, options.quantize, layer.weights
    if weights.dtype not in HALVES:
        remedy = "; give --fp16 or --bf16" * (options.precision == "fp32")
        return f"it is in {MLIR_NAME[weights.dtype]}, not in half precision{remedy}"
    if isinstance(kind, o.Convolving):
        if mode not in ("int8", "fp8"):
            return f"the builder has no convolution for {mode}; use int8 or fp8"
        if max(kind.input_dilations) > 1 or weights.ndim > 5:
            return "the builder has no quantized form of such a convolution"
    if (depth := layer.by_channel.shape[2]) < SHALLOW:
        return f"an output reads only {depth} of its channels"
    if mode == "int4-weights" and not block_size(layer, options):
        return f"its depth of {depth} is not several blocks of 16"
    if mode == "nvfp4" and (depth % o.FP4_BLOCK or weights.ndim > 2):
        return f"nvfp4 takes one matrix, whose depth is a multiple of {o.FP4_BLOCK}"
    if not np.isfinite(weights).all():
        return "its weights are not all finite"
    return None
