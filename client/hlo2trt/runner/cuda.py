"""GPU memory and streams, through the CUDA runtime."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import runtime
from numpy.typing import NDArray

from hlo2trt.errors import Error, RuntimeUnavailableError
from hlo2trt.runner.dlpack import DeviceArray

_ALIGNMENT = 256  # What TensorRT asks of a tensor's address, and cudaMalloc gives.


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *results = reply
    if status != runtime.cudaError_t.cudaSuccess:
        raise Error(f"CUDA failed with {status.name}.")
    return results[0] if results else None


def why_no_gpu(device: int = 0) -> str | None:
    status, count = runtime.cudaGetDeviceCount()
    if status != runtime.cudaError_t.cudaSuccess:
        return f"CUDA finds no GPU with a driver that it can use ({status.name})"
    return None if 0 <= device < count else f"CUDA finds {count} GPUs, so none numbered {device}"


class _Allocation:
    def __init__(self, nbytes: int) -> None:
        # TensorRT wants an address even for an empty tensor.
        self.address = int(_checked(runtime.cudaMalloc(max(nbytes, 1))))
        # cudaFree waits for the device, so memory that was shared outlives its readers.
        weakref.finalize(self, runtime.cudaFree, self.address)


class Gpu:
    def __init__(self, device: int) -> None:
        if reason := why_no_gpu(device):
            raise RuntimeUnavailableError(f"A TensorRT engine needs an NVIDIA GPU, but {reason}.")
        self.device = device
        with self.current():
            flags = runtime.cudaStreamNonBlocking
            self.stream = int(_checked(runtime.cudaStreamCreateWithFlags(flags)))

    @staticmethod
    @cache
    def numbered(device: int) -> "Gpu":
        return Gpu(device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the thread's device, and leaves the caller's as it was."""
        before = _checked(runtime.cudaGetDevice())
        _checked(runtime.cudaSetDevice(self.device))
        try:
            yield
        finally:
            _checked(runtime.cudaSetDevice(before))

    def synchronize(self) -> None:
        _checked(runtime.cudaStreamSynchronize(self.stream))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with self.current():
            memory = _Allocation(math.prod(shape) * dtype.itemsize)
        return DeviceArray(memory.address, shape, dtype, self.device, memory)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Between any two addresses, of the host or a device."""
        if nbytes:
            kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
            with self.current():
                _checked(runtime.cudaMemcpyAsync(destination, source, nbytes, kind, self.stream))
                self.synchronize()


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
    result = gpu.empty(value.shape, value.dtype)
    gpu.copy(result.address, source, result.nbytes)
    return result


def to_host(value: DeviceArray) -> NDArray[Any]:
    result = np.empty(value.shape, value.dtype)
    Gpu.numbered(value.device).copy(result.ctypes.data, value.address, value.nbytes)
    return result
