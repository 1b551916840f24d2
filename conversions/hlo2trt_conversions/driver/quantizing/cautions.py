"""Warns where quantization does less than its options suggest."""

import math
from collections.abc import Iterator, Sequence

from hlo2trt.kernels import KernelReport
from hlo2trt.options import Options
from hlo2trt.quantization import Quantization, QuantizedLayer

_SAVED_BYTES = {"int8": 1, "fp8": 1, "int4": 1.5, "nvfp4": 1.5}
"""For each weight, against half precision."""
_LEAST_SAVED_SHARE, _LEAST_MOVED = 1 / 3, 2**20


def of_options(options: Options, *, has_scales: bool) -> list[str]:
    calibrates = options.needs_calibration and not has_scales
    applies = {
        "calibration_method": calibrates,
        "calibration_percentile": calibrates and options.calibration_method == "percentile",
        "smoothing": calibrates and options.quantize == "int8",
        "block_size": options.quantize == "int4-weights",
        "keep_unquantized": bool(options.quantize),
    }
    return [
        f"{name} has no effect {_circumstance(name, options, has_scales)}."
        for name, does in applies.items()
        if not does and getattr(options, name) != Options.model_fields[name].default
    ]


def _circumstance(name: str, options: Options, has_scales: bool) -> str:
    if not options.quantize:
        return "without quantize"
    if has_scales and name != "block_size":
        return "on saved scales"
    if options.needs_calibration and name == "calibration_percentile":
        return "unless calibration_method is percentile"
    return f"with {options.quantize}"


def why_nothing(layers: Sequence[QuantizedLayer]) -> str:
    if not layers:
        return (
            "Nothing was quantized: no product or convolution has float constants for weights. "
            "If they are arguments, bind them with --weights."
        )
    return f"Nothing was quantized. {layers[0].name} is not, because {layers[0].kept_because}."


def of_bytes(report: Quantization | None, kernels: KernelReport, entry: str) -> Iterator[str]:
    """Quantized layers need more kernels, whose bytes grow with the activations."""
    layers = (x for x in (report.layers if report else ()) if x.weights)
    own = (x for x in layers if not x.entry or entry in x.entry.split(", "))
    saved = sum(math.prod(x.shape) * _SAVED_BYTES[x.weights or ""] for x in own)
    if (
        moved := kernels.totals.bytes or 0
    ) > _LEAST_MOVED and 0 < saved < _LEAST_SAVED_SHARE * moved:
        yield (
            f"A call of {entry} moves {moved / 1e6:,.1f} MB, and its quantized weights save only "
            f"{saved / 1e6:,.1f} MB, so half precision may move less. Compare with hlo2trt diff."
        )
