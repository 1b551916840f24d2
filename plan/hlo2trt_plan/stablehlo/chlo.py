"""CHLO's own definitions of its elementwise functions, in StableHLO."""

from collections.abc import Sequence
from functools import cache

from jaxlib.mlir import ir
from jaxlib.mlir.passmanager import PassManager

from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import MLIR_NAME, DType
from hlo2trt_plan.stablehlo.reader import Reader


def definition(name: str, operands: Sequence[DType], result: DType) -> Module:
    """The function on scalars."""
    return _definition(name, tuple(operands), result)


@cache
def _definition(name: str, operands: tuple[DType, ...], result: DType) -> Module:
    types, returned = [f"tensor<{MLIR_NAME[t]}>" for t in operands], f"tensor<{MLIR_NAME[result]}>"
    names = [f"%x{index}" for index in range(len(types))]
    arguments = ", ".join(f"{x}: {type}" for x, type in zip(names, types))
    text = f"""
        func.func @main({arguments}) -> {returned} {{
          %y = "{name}"({", ".join(names)}) : ({", ".join(types)}) -> {returned}
          return %y : {returned}
        }}"""
    reader = Reader(name)

    def parse() -> ir.Module:
        module = ir.Module.parse(text, reader.context)
        pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
        PassManager.parse(pipeline, reader.context).run(module.operation)
        return module

    return reader.of_parsed(parse, None)
