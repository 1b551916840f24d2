"""ONNX model -> NVIDIA's parser -> simulator: a reading of each layer that is not our own."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import onnx
import tensorrt_rtx as trt
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from hlo2trt_conversions.simulator import SimulationError, simulate
from hlo2trt_conversions.simulator.numerics import DTYPES
from tests.conversions.simulator.modes import modes
from tests.conversions.simulator.networks import LOGGER, new_network


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list
    rtol: float = 1e-3
    atol: float = 1e-7


@dataclass
class Verdict:
    problem: str | None
    """None when the simulator gave the expected outputs."""
    modes: set = field(default_factory=set)


def node_cases():
    """ONNX's own cases, but for those on sequences, optionals and strings."""
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases(None)
    for case in collected:
        inputs, expected = ([as_array(value) for value in side] for side in case.data_sets[0])
        if all(isinstance(each, np.ndarray) and each.dtype != object for each in inputs + expected):
            name = case.name.removeprefix("test_")
            yield Case(name, case.model, inputs, expected, case.rtol, case.atol)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def with_initializers(model, feeds):
    """The parser wants many operands, as axes and shapes, to be constants."""
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    for name, value in list(feeds.items())[1:]:
        frozen.graph.initializer.append(numpy_helper.from_array(value, name))
    del frozen.graph.input[1:]
    return frozen


def judge(case):
    """The verdict on a case, or None if the parser does not take it."""
    feeds = {each.name: value for each, value in zip(case.model.graph.input, case.inputs)}
    for model in (case.model, with_initializers(case.model, feeds)):
        network = new_network()
        parser = trt.OnnxParser(network, LOGGER)  # Owns the weights.
        if parser.parse(model.SerializeToString()):
            problem = compare(case, network, feeds)
            return Verdict(problem, set() if problem else modes(trt, network))
    return None


def compare(case, network, feeds):
    tensors = [network.get_input(each) for each in range(network.num_inputs)]
    if unknown := [each.name for each in tensors if each.name not in feeds]:
        return f"the parser asks for {unknown}"
    # The parser narrows f64 to f32.
    inputs = {each.name: feeds[each.name].astype(DTYPES[each.dtype.name]) for each in tensors}
    try:
        outputs = simulate(trt, network, inputs, weights=feeds)
    except SimulationError as error:
        return str(error)
    for (name, actual), expected in zip(outputs.items(), case.expected, strict=True):
        if actual.shape != expected.shape:
            return f"{name} has shape {actual.shape}, not {expected.shape}"
        if expected.dtype.kind in "iub":
            same = np.array_equal(actual, expected)
        else:
            # As ONNX's own runner does, allow bf16 two of its steps.
            rtol = max(case.rtol, 2**-6) if expected.dtype == DTYPES["BF16"] else case.rtol
            wide = actual.astype(np.float64), expected.astype(np.float64)
            same = np.allclose(*wide, rtol, case.atol, equal_nan=True)
        if not same:
            return f"{name} differs: {actual.ravel()[:8]}, not {expected.ravel()[:8]}"
    return None
