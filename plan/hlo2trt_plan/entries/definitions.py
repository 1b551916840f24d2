"""Gives a module the definitions that the options have for its custom calls."""

from dataclasses import replace

from hlo2trt.errors import Error, InvalidOptionsError
from hlo2trt.options import CustomCall, Options, Plugin
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.stablehlo.reader import Reader


def define_custom_calls(module: Module, options: Options, limits: Limits) -> None:
    def definition(name: str, given: CustomCall) -> Module | Plugin:
        if given.plugin and options.backend == "tensorrt":
            return given.plugin
        if given.module:
            try:
                text = given.module.removeprefix("\ufeff")
                found = Reader(name, limits).of_text(text, given.function)
            except Error as error:
                raise InvalidOptionsError(f"{name}: {error}") from None
            return replace(found, custom_calls=module.custom_calls)
        if not given.function:
            raise InvalidOptionsError(
                f"{name} names only a plugin, and TensorRT for RTX has none. "
                "Give a function too, or use the backend `tensorrt`."
            )
        return replace(module, entry=given.function)

    for target, given in options.custom_calls.items():
        found = definition(f"custom_calls[{target[:100]}]", given)
        module.custom_calls[target] = found, given.attributes
