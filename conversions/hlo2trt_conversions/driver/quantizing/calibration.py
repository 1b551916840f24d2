"""Runs the calibration files through the simulator, and keeps a histogram of each layer's input."""

from collections.abc import Callable, Sequence

import numpy as np

from hlo2trt.errors import InvalidInputError
from hlo2trt_conversions.driver import checking, planning
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.quantizing import data
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph.types import F16, F32, Array
from hlo2trt_plan.quantization.histogram import Histogram
from hlo2trt_plan.quantization.layers import Layer
from hlo2trt_plan.quantization.quantizer import Quantizer
from hlo2trt_plan.segmentation.segments import with_copies


class Calibration:
    def __init__(self, quantizer: Quantizer, total: int, on_call: Callable[[int], None]) -> None:
        self._quantizer, self._total, self._on_call = quantizer, total, on_call
        self.seen: dict[str, dict[int, Histogram]] = {}
        """For each input, of the even calls and of the odd ones, or of an only call's halves."""
        self._calls = 0

    def run(self, index: int, source: Source, files: Sequence[data.File]) -> None:
        """Of one program."""
        program, probes = self._quantizer.probed(index)
        backend = backends.backend(source.options.backend)
        planned = planning.plan(with_copies(program), backend, source.options)
        watched = {
            (part, tensor.made.name): probes[value]
            for part in planned.parts
            if isinstance(part, Conversion)
            for value, tensor in part.tensors.items()
            if value in probes and tensor.made is not None
        }

        def observe(conversion: Conversion, name: str, array: Array) -> None:
            if layer := watched.get((conversion, name)):
                self._add(layer, array)

        for file in files:
            for call in data.calls(source, program, file):
                with file.blamed():
                    checking.simulated(source, planned, observe)(**call)
                self._calls += 1
                self._on_call(self._calls)

    def _add(self, layer: Layer, array: Array) -> None:
        values = np.moveaxis(array.astype(F32), layer.channel_axis, -1)
        if not np.isfinite(values).all():
            remedy = " If the file has no infinity, f16 is too narrow: use --bf16." * (
                array.dtype == F16
            )
            cause = layer.op.origin.cause(f"The input of {layer.name} is not finite.{remedy}")
            raise InvalidInputError.because(cause)
        halves = self.seen.setdefault(self._quantizer.input_of(layer), {})
        rows = values.reshape(-1, values.shape[-1])
        parts = np.array_split(rows, 2 if self._total == 1 else 1)
        for half, part in enumerate(parts, self._calls % 2):
            if half not in halves:
                halves[half] = Histogram(rows.shape[1])
            halves[half].add(part)
