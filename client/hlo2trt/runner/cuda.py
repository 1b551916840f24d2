"""GPU memory and streams, through the CUDA runtime."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from cuda.bindings import runtime

from hlo2trt.errors import Error, RuntimeUnavailableError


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


class Allocation:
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

    @property
    def compute_capability(self) -> int:
        """As 89 for 8.9."""
        major, minor = (
            int(_checked(runtime.cudaDeviceGetAttribute(attribute, self.device)))
            for attribute in (
                runtime.cudaDeviceAttr.cudaDevAttrComputeCapabilityMajor,
                runtime.cudaDeviceAttr.cudaDevAttrComputeCapabilityMinor,
            )
        )
        return 10 * major + minor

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

    def allocate(self, nbytes: int) -> Allocation:
        with self.current():
            return Allocation(nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Between any two addresses, of the host or a device."""
        if nbytes:
            kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
            with self.current():
                _checked(runtime.cudaMemcpyAsync(destination, source, nbytes, kind, self.stream))
                self.synchronize()
