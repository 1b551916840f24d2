"""The type of what is not quantized. The builder fuses narrow types only with half precision."""

from hlo2trt.options import Options
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import HALVES

_PRODUCTS = "dot", "dot_general", "einsum", "convolution", "dynamic_conv"


def with_half_precision(options: Options, module: Module) -> Options:
    """As with --fp16, unless the options or the module's products have a half type already."""
    if not options.quantize or options.precision != "fp32":
        return options
    ops = (op for function in module.functions.values() for op in function.walk())
    products = (op for op in ops if op.name.removeprefix("stablehlo.") in _PRODUCTS)
    if any(x.dtype in HALVES for op in products for x in op.operands):
        return options
    return options.model_copy(update={"precision": "fp16", "activations": "half"})
