"""Builds small real networks by hand."""

import numpy as np
import tensorrt_rtx as trt

from hlo2trt_conversions.simulator import simulate
from hlo2trt_conversions.simulator.numerics import DTYPES

TRT_TYPES = {dtype: getattr(trt.DataType, name) for name, dtype in DTYPES.items()}


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.warnings = []

    def log(self, severity, message):
        if severity == trt.ILogger.Severity.WARNING:
            self.warnings.append(message)


LOGGER = Recorder()
BUILDER = trt.Builder(LOGGER)


def new_network():
    return BUILDER.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))


class Net:
    """An INetworkDefinition that remembers the values of its inputs."""

    def __init__(self):
        self.network, self.inputs, self._weights = new_network(), {}, []

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, value, shape=None):
        name, value = f"in{len(self.inputs)}", np.asarray(value)
        self.inputs[name] = value
        return self.add_input(name, TRT_TYPES[value.dtype], shape or value.shape)

    def weights(self, value):
        self._weights.append(value := np.asarray(value, order="C"))
        return trt.Weights(TRT_TYPES[value.dtype], value.ctypes.data, value.size)

    def constant(self, value):
        return out(self.add_constant(np.shape(value), self.weights(value)))

    def binary(self, name, a, b):
        return out(self.add_elementwise(a, b, getattr(trt.ElementWiseOperation, name)))

    def run(self, *results, **options):
        """The values of `results`, which are tensors or layers; a lone one comes bare."""
        for result in results:
            tensor = out(result) if isinstance(result, trt.ILayer) else result
            self.mark_output(out(self.add_identity(tensor)))
        values = list(simulate(trt, self.network, self.inputs, **options).values())
        return values[0] if len(values) == 1 else values


def out(layer):
    tensor = layer.get_output(0)
    _ = tensor.dtype  # Inferred on first reading, which must come before a loop is closed.
    return tensor
