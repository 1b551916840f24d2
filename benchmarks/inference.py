"""Times an engine on a GPU. Call these in a child: a process that has started CUDA cannot fork."""

import time
from pathlib import Path
from statistics import median

import numpy as np

from hlo2trt.options import Options
from hlo2trt.runner import buffers, cuda
from hlo2trt.runner.engine import Engine
from hlo2trt_conversions.network.backends import backend

WARM_UP_CALLS, TIMED_CALLS = 20, 100


def why_not() -> str | None:
    return cuda.why_no_gpu()


def milliseconds(file: Path, options: Options) -> float:
    """The median call at the profile's `opt` shapes, with inputs and outputs on the device."""
    tool, serialized = backend(options.backend), file.read_bytes()
    engine, times = Engine(tool.trt, serialized, tool.target(options)), []
    inputs = {name: buffers.to_device(x, 0) for name, x in _inputs(serialized, options).items()}
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        began = time.perf_counter()
        engine(inputs, 0)  # It returns when the GPU has finished.
        times.append(time.perf_counter() - began)
    return median(times[WARM_UP_CALLS:]) * 1000


def _inputs(serialized: bytes, options: Options) -> dict[str, np.ndarray]:
    """Ones are a valid image, token and mask. Each route names the inputs in its own way."""
    tool = backend(options.backend)
    runtime = tool.trt.Runtime(tool.builder.logger)
    engine = runtime.deserialize_cuda_engine(serialized)
    return {
        name: np.ones(
            tuple(
                engine.get_tensor_profile_shape(name, 0)[1]
                if options.profiles
                else engine.get_tensor_shape(name)
            ),
            tool.trt.nptype(engine.get_tensor_dtype(name)),
        )
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        if engine.get_tensor_mode(name) == tool.trt.TensorIOMode.INPUT
    }
