"""Runs one upload in each of the ways that the check asks for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jax.interpreters.mlir import ir_attribute
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2trt.runner.xla import XlaProgram, specialized
from hlo2trt_conversions.driver.reference import mlir
from hlo2trt_conversions.driver.reference.opening import bytecode, opened
from hlo2trt_conversions.driver.reference.requests import NoReferenceError, Upload, Way, Wider
from hlo2trt_conversions.driver.reference.widening import widen
from hlo2trt_plan.graph.types import Array
from hlo2trt_plan.stablehlo import attributes
from hlo2trt_plan.stablehlo.context import new_context

_MOST_INTERPRETED = 10**6
"""Of ops times elements. The interpreter takes about a microsecond for each."""


class Program:
    def __init__(self, upload: Upload) -> None:
        self._bound, self._opened = upload.bound, opened(upload)
        self._host = [
            at for at, position in enumerate(self._opened.kept) if position in upload.host
        ]
        self._compiled: dict[Way, XlaProgram] = {
            "xla": XlaProgram(self._opened.bytecode, self._host)
        }

    def run(self, way: Way, inputs: Sequence[Array]) -> list[Array]:
        given = iter(inputs)
        count = len(inputs) + len(self._bound)
        every = [self._bound[at] if at in self._bound else next(given) for at in range(count)]
        arrays = [*(every[position] for position in self._opened.kept), *self._opened.weights]
        if way == "interpreter":
            return self._interpreted(arrays)
        if not isinstance(way, Wider):
            return self._compiled[way](arrays)
        grid = np.random.default_rng(way.seed).uniform(0.5, 1)
        return self._wider(way)([*arrays, np.float32(grid), np.float32(way.errors)])

    def _wider(self, way: Wider) -> XlaProgram:
        if (key := replace(way, errors=0, seed=0)) not in self._compiled:
            with new_context(), ir.Location.unknown():
                widen(module := ir.Module.parse(self._opened.bytecode), key)
                module.operation.verify()
                self._compiled[key] = XlaProgram(bytes(bytecode(module)), self._host)
        return self._compiled[key]

    def _interpreted(self, arrays: Sequence[Array]) -> list[Array]:
        with new_context(), ir.Location.unknown():
            module = ir.Module.parse(specialized(self._opened.bytecode, arrays))
            ops = list(mlir.walk(module.operation))
            # It would abort on any of these.
            if any(op.name == "stablehlo.custom_call" for op in ops):
                raise NoReferenceError("it has custom calls")
            if any("?" in str(x.type) for op in ops for x in op.results):
                raise NoReferenceError("it has sizes that depend on data")
            if any(
                "complex" in str(x.type) for x in mlir.ops_in(mlir.main_of(module))[-1].operands
            ):
                raise NoReferenceError("it has complex results")
            if len(ops) * max((array.size for array in arrays), default=1) > _MOST_INTERPRETED:
                raise NoReferenceError("it is too large")
            mlir.run_passes(module, "func.func(chlo-legalize-to-stablehlo)")
            results = stablehlo.eval_module(module, [*map(ir_attribute, arrays)])
            return [np.array(attributes.dense_tensor(x)) for x in results]
