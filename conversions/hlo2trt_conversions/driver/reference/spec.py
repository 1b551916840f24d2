"""Respells the ops that XLA's CPU backend computes otherwise than the spec says."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2trt_conversions.driver.reference import mlir


def hold_to_the_spec(module: Any) -> None:
    for op in mlir.walk(module.operation):
        if op.name == "stablehlo.add" and mlir.element(op.result.type) == "i1":
            with ir.InsertionPoint(op):  # XLA's CPU backend would take XOR
                mlir.replace(op, mlir.make("or", op.result.type, *op.operands))
        elif op.name in _EXTREMES and mlir.element(op.result.type).startswith("complex"):
            with ir.InsertionPoint(op):  # XLA would compare only the real parts
                mlir.replace(op, _EXTREMES[op.name](*op.operands))
        elif op.name == "stablehlo.sort":  # of the orders that are allowed, the one we promise
            op.attributes["is_stable"] = ir.BoolAttr.get(True)


def _first_in_order(direction: str, a: Any, b: Any) -> Any:
    def compared(part: Any, how: str) -> Any:
        return stablehlo.compare(part(a), part(b), stablehlo.ComparisonDirectionAttr.get(how))

    by_real, by_imag = compared(stablehlo.real, direction), compared(stablehlo.imag, direction)
    wins = stablehlo.select(compared(stablehlo.real, "EQ"), by_imag, by_real)
    return stablehlo.select(wins, a, b)


def _clamped(low: Any, x: Any, high: Any) -> Any:
    low, high = (y if y.type.rank else _spread(y, x) for y in (low, high))
    return _first_in_order("LT", _first_in_order("GT", x, low), high)


def _spread(scalar: Any, like: Any) -> Any:
    if like.type.has_static_shape:
        return stablehlo.broadcast_in_dim(like.type, scalar, [])
    one = ir.Type.parse("tensor<1xi32>")
    axes = range(like.type.rank)
    sizes = [stablehlo.reshape(one, stablehlo.get_dimension_size(like, axis)) for axis in axes]
    return stablehlo.dynamic_broadcast_in_dim(
        like.type, scalar, stablehlo.concatenate(sizes, 0), []
    )


_EXTREMES: dict[str, Callable[..., Any]] = {
    "stablehlo.maximum": partial(_first_in_order, "GT"),
    "stablehlo.minimum": partial(_first_in_order, "LT"),
    "stablehlo.clamp": _clamped,
}
