"""Runs a serialized TensorRT engine on a GPU."""

import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from hlo2trt.errors import Error, RuntimeUnavailableError
from hlo2trt.manifest import Target
from hlo2trt.runner import plugins
from hlo2trt.runner.buffers import empty, to_device
from hlo2trt.runner.cuda import Gpu
from hlo2trt.runner.dlpack import DeviceArray
from hlo2trt.runner.values import Value, dtype_named

_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT64": "int64",
    "INT32": "int32",
    "INT8": "int8",
    "UINT8": "uint8",
    "BOOL": "bool",
}


class Engine:
    """An executor. Calls take turns, since they share one execution context."""

    def __init__(
        self,
        trt: ModuleType,
        serialized: bytes,
        target: Target,
        device: int = 0,
        allow_host_code: bool = False,
        *,
        has_plugins: bool = False,
    ) -> None:
        self._trt, self._gpu, self._lock = trt, Gpu.numbered(device), threading.Lock()
        self._logger = _logger(trt)
        with self._gpu.current():
            if has_plugins:
                libraries = plugins.libraries_in(os.environ.get(plugins.SETTING, ""))
                plugins.register(trt, self._logger, libraries)
            self._runtime = trt.Runtime(self._logger)
            self._runtime.engine_host_code_allowed = allow_host_code
            self._engine = self._runtime.deserialize_cuda_engine(serialized)
            self._context: Any = (
                None if self._engine is None else self._engine.create_execution_context()
            )
        if self._context is None:
            gpus = target.gpu or ", ".join(f"SM{each}" for each in target.compute_capabilities)
            raise RuntimeUnavailableError(
                f"{target.backend} {trt.__version__} cannot load, on GPU {device}, an engine that "
                f"{target.version} built for {gpus or 'its default GPUs'}: {self._logger.drain()}"
            )
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        modes = {name: self._engine.get_tensor_mode(name) for name in names}
        self._inputs = [name for name, mode in modes.items() if mode == trt.TensorIOMode.INPUT]
        self._outputs = [name for name, mode in modes.items() if mode == trt.TensorIOMode.OUTPUT]
        self._allocator = _allocator(trt, self._gpu)

    def __call__(self, inputs: Mapping[str, Value], profile: int) -> dict[str, Value]:
        with self._lock, self._gpu.current():
            if self._context.active_optimization_profile != profile:
                done = self._context.set_optimization_profile_async(profile, self._gpu.stream)
                self._check(done, f"select profile {profile}")
            tensors = {name: self._bind_input(name, inputs[name]) for name in self._inputs}
            try:
                unspecified = self._context.infer_shapes()
            except RuntimeError as error:
                unspecified = [str(error)]
            self._check(not unspecified, f"infer shapes ({', '.join(unspecified)})")
            bound = {id(inputs[name]): tensors[name] for name in self._inputs}
            for name in self._outputs:
                memory = inputs.get(name)  # An input's own, if the engine writes it in place.
                tensors[name] = self._bind_output(name, bound.get(id(memory), memory))
            done = self._context.execute_async_v3(self._gpu.stream)
            self._gpu.synchronize()  # Until here TensorRT uses what `tensors` keeps alive.
            self._check(done, "run the engine")
            return {name: self._result(name, tensors[name]) for name in self._outputs}

    def _bind_input(self, name: str, value: Value) -> Value:
        if value.dtype != self._dtype(name):
            raise Error(f"The engine takes {name} as {self._dtype(name)}, not {value.dtype}.")
        self._check(
            self._context.set_input_shape(name, value.shape), f"give {name} shape {value.shape}"
        )
        if self._on_host(name):
            return self._bind(name, np.asarray(value, order="C"))
        return self._bind(name, to_device(value, self._gpu.device))

    def _bind_output(self, name: str, memory: Value | None) -> Value:
        shape, dtype = tuple(self._context.get_tensor_shape(name)), self._dtype(name)
        if -1 in shape:  # It depends on data, so TensorRT asks for the memory as it runs.
            self._check(
                self._context.set_output_allocator(name, self._allocator), f"allocate {name}"
            )
            return DeviceArray(0, shape, dtype, self._gpu.device, None)
        if isinstance(memory, DeviceArray) and not self._on_host(name):
            if (memory.shape, memory.dtype) == (shape, dtype):
                return self._bind(name, memory)
        make = np.empty if self._on_host(name) else partial(empty, self._gpu)
        return self._bind(name, make(shape, dtype))

    def _bind(self, name: str, value: Value) -> Value:
        address = value.address if isinstance(value, DeviceArray) else value.ctypes.data
        self._check(self._context.set_tensor_address(name, address), f"bind {name}")
        return value

    def _result(self, name: str, bound: Value) -> Value:
        if -1 not in bound.shape:
            return bound
        memory: DeviceArray = self._allocator.memory.pop(name)
        return replace(memory, shape=self._allocator.shapes.pop(name), dtype=bound.dtype)

    def _dtype(self, name: str) -> np.dtype[Any]:
        return dtype_named(_DTYPES[self._engine.get_tensor_dtype(name).name])

    def _on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == self._trt.TensorLocation.HOST)

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise Error(f"TensorRT could not {action}: {self._logger.drain()}")


@cache
def _logger(trt: ModuleType) -> Any:
    """One for the process, as TensorRT keeps the first that it is given."""

    class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self._errors.append(message)

        def drain(self) -> str:
            errors, self._errors = self._errors, []
            return " ".join(errors) or "its log gives no reason."

    return Logger()


def _allocator(trt: ModuleType, gpu: Gpu) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.memory: dict[str, DeviceArray] = {}
            self.shapes: dict[str, tuple[int, ...]] = {}

        def reallocate_output_async(self, name: str, memory: int, size: int, *_: int) -> int:
            self.memory[name] = empty(gpu, (size,), np.dtype(np.uint8))
            return self.memory[name].address

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
