"""Runs StableHLO in XLA, which takes only static shapes: one compilation for each that occurs."""

import io
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.dlpack
import numpy as np
from jax.extend import backend
from jax.extend.mlir import refine_polymorphic_shapes
from jax.interpreters import mlir
from jaxlib.cpu import _lapack
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager
from numpy.typing import NDArray

from hlo2trt.errors import Error, InvalidInputError, InvalidModuleError, UnsupportedError
from hlo2trt.manifest import Segment
from hlo2trt.runner.dlpack import DeviceArray, borrow
from hlo2trt.runner.values import Value

_CACHED_SHAPES = 64
_BYTECODE = b"ML\xefR"

stablehlo.register_stablehlo_passes()


class _Argument(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    constant: bytes | None


class XlaProgram:
    """The `main` of a portable artifact, or of MLIR text or bytecode, as a function of arrays.

    The arguments at the positions `host` decide shapes, so they are compiled in as constants.
    It runs on the CPU unless given another JAX `device`.
    """

    def __init__(self, module: bytes, host: Iterable[int] = (), device: Any = None) -> None:
        self._host, self._device = frozenset(host), device or jax.devices("cpu")[0]
        compile_for = partial(_compile, module, self._device)
        self._compiled = lru_cache(_CACHED_SHAPES)(compile_for)

    def __call__(self, arrays: Sequence[Any]) -> list[NDArray[Any]]:
        return [np.array(result) for result in self.run([np.asarray(each) for each in arrays])]

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The same for NumPy's or JAX's arrays, with the results left on the device."""
        with jax.enable_x64(True):
            executable = self._compiled(_arguments(arrays, self._host))
            try:
                results = executable.execute([jax.device_put(a, self._device) for a in arrays])
                return [result.block_until_ready() for result in results]
            except jax.errors.JaxRuntimeError as error:
                raise Error(f"XLA could not run the module: {error}") from error


class XlaSegment:
    """An executor. It runs on the GPU if JAX has one, and on the CPU otherwise."""

    def __init__(self, segment: Segment, module: bytes, device: int = 0) -> None:
        # LAPACK's custom calls exist only on the CPU.
        self.on_gpu = jax.default_backend() == "gpu" and b"lapack_" not in module
        host = [position for position, spec in enumerate(segment.inputs) if spec.host]
        self._segment = segment
        self._program = XlaProgram(module, host, jax.devices()[device] if self.on_gpu else None)

    def __call__(self, inputs: Mapping[str, Value], profile: int) -> dict[str, Value]:
        with jax.enable_x64(True):
            results = self._program.run(
                [self._to_jax(inputs[s.name]) for s in self._segment.inputs]
            )
            return {
                spec.name: borrow(result) if self.on_gpu else np.array(result)
                for spec, result in zip(self._segment.outputs, results)
            }

    def _to_jax(self, value: Value) -> Any:
        shared = self.on_gpu and isinstance(value, DeviceArray)
        return jax.dlpack.from_dlpack(value) if shared else np.asarray(value)


def specialized(module: bytes, arrays: Sequence[Any]) -> bytes:
    """The module as MLIR bytecode, with the static shapes that it has for these arguments."""
    return _static(module, _arguments(arrays, frozenset()))


def _arguments(arrays: Sequence[Any], host: frozenset[int]) -> tuple[_Argument, ...]:
    return tuple(
        _Argument(a.shape, a.dtype, np.asarray(a).tobytes() if at in host else None)
        for at, a in enumerate(arrays)
    )


def _static(source: bytes, arguments: tuple[_Argument, ...]) -> bytes:
    with mlir.make_ir_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = _parse(source, context)
        _specialize(module, arguments)
        bytecode = io.BytesIO()
        module.operation.write_bytecode(bytecode)
    try:
        return bytes(refine_polymorphic_shapes(bytecode.getvalue(), validate_static_shapes=False))
    except jax.errors.JaxRuntimeError as error:
        shapes = ", ".join(str(list(argument.shape)) for argument in arguments)
        raise InvalidInputError(f"The module does not take shapes {shapes}: {error}") from error


def _compile(source: bytes, device: Any, arguments: tuple[_Argument, ...]) -> Any:
    static = _static(source, arguments)
    if b"lapack_" in source:
        _lapack.initialize()  # JAX does so as it lowers; a call without it crashes.
    try:
        options = backend.get_compile_options(1, 1, device_assignment=np.array([[device.id]]))
        return device.client.compile_and_load(static, [device], options)
    except jax.errors.JaxRuntimeError as error:
        raise UnsupportedError(f"XLA could not compile the module: {error}") from error


def _parse(source: bytes, context: Any) -> Any:
    try:
        # `Module.parse` would take a portable artifact too, and leave it in VHLO.
        if source.startswith(_BYTECODE) and source[5:].startswith(b"StableHLO_v"):
            return stablehlo.deserialize_portable_artifact(context, source)
        return ir.Module.parse(source)
    except (ir.MLIRError, ValueError) as error:
        raise InvalidModuleError(f"XLA cannot read the module: {error}") from error


def _specialize(module: Any, arguments: Sequence[_Argument]) -> None:
    """Gives `main` the arguments' static types, and puts constants in place of the bound ones."""
    try:
        body = ir.SymbolTable(module.operation)["main"].regions[0].blocks[0]
    except (KeyError, IndexError) as error:
        raise InvalidModuleError("The module has no function named main.") from error
    types = [ir.RankedTensorType.get(a.shape, mlir.dtype_to_ir_type(a.dtype)) for a in arguments]
    declared = [parameter.type for parameter in body.arguments]
    if len(types) != len(declared) or not all(map(_refines, types, declared)):
        wanted, given = (", ".join(map(str, each)) for each in (declared, types))
        raise InvalidInputError(f"The module takes ({wanted}), not ({given}).")
    if types != declared:
        refine = f"stablehlo-refine-arguments{{types='{','.join(map(str, types))}'}}"
        # Refinement enters no composite, and gives each function only one set of shapes.
        flatten = "func.func(stablehlo-legalize-composite-to-call),inline{default-pipeline=''}"
        PassManager.parse(f"builtin.module({flatten},{refine})").run(module.operation)
    with ir.InsertionPoint.at_block_begin(body):
        for parameter, (shape, dtype, constant) in zip(body.arguments, arguments):
            if constant:
                value = np.frombuffer(constant, dtype).reshape(shape)
                elements = ir.DenseElementsAttr.get(value, signless=dtype.kind != "u")
                parameter.replace_all_uses_with(stablehlo.constant(elements))


def _refines(given: Any, declared: Any) -> bool:
    return (
        isinstance(declared, ir.RankedTensorType)
        and (given.element_type, given.rank) == (declared.element_type, declared.rank)
        and all(size < 0 or size == actual for size, actual in zip(declared.shape, given.shape))
    )
