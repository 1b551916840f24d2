"""Other ways to compute what a module means: in a wider type, and by StableHLO's interpreter."""

import re

import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from hlo2trt.runner.xla import specialized
from hlo2trt_plan.stablehlo.attributes import dense_tensor

_FLOAT = re.compile(r"(?<=[<x])(?:bf16|f16|f32)(?=>)")
_CONSTANT = re.compile(r"%(\w+) = (stablehlo\.constant .* : (tensor<\w+>))( loc\(.*\))?$")
_ONLY_STABLEHLO = "builtin.module(func.func(chlo-legalize-to-stablehlo))"


def widened(text, element):
    """JAX's text, computing in the float type `element` with the very same constants."""

    def retyped(part):
        return _FLOAT.sub(element, part)

    def line_in(line):
        if (found := _CONSTANT.search(line)) and retyped(found[3]) != found[3]:
            name, constant, type, _ = found.groups()
            conversion = f"stablehlo.convert %narrow_{name} : ({type}) -> {retyped(type)}"
            return f"%narrow_{name} = {constant}\n%{name} = {conversion}"
        return retyped(line)

    return "\n".join(map(line_in, without_algorithms(text).splitlines()))


def without_algorithms(text):
    """JAX's attention names one that only repeats its types, and XLA's CPU backend may lack it."""
    return re.sub(r"algorithm = <[^>]*>", "precision = [DEFAULT, DEFAULT]", text)


def interpreted(text, arrays):
    static = specialized(text.encode(), arrays)
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(static)
        PassManager.parse(_ONLY_STABLEHLO).run(module.operation)
        results = stablehlo.eval_module(module, [*map(mlir.ir_attribute, arrays)])
        return [np.array(dense_tensor(x)) for x in results]
