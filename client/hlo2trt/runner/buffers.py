"""Makes arrays on a GPU, for engines to read and write."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hlo2trt.runner.cuda import Gpu
from hlo2trt.runner.dlpack import DeviceArray

_ALIGNMENT = 256  # What TensorRT asks of a tensor's address, and cudaMalloc gives.


def empty(gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    memory = gpu.allocate(math.prod(shape) * dtype.itemsize)
    return DeviceArray(memory.address, shape, dtype, gpu.device, memory)


def to_device(value: NDArray[Any] | DeviceArray, device: int) -> DeviceArray:
    """The value where an engine on that GPU can read it, copied only if it must be."""
    if isinstance(value, DeviceArray):
        source = value.address
        if value.device == device and source and source % _ALIGNMENT == 0:
            return value
    else:
        value = np.asarray(value, order="C")
        source = value.ctypes.data
    gpu = Gpu.numbered(device)
    result = empty(gpu, value.shape, value.dtype)
    gpu.copy(result.address, source, result.nbytes)
    return result
