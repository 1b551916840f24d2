"""Each input's scales: from calibration, from a file of an earlier build, or for a dry run."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from hlo2trt.errors import InvalidInputError, LimitExceededError
from hlo2trt.options import Options
from hlo2trt.quantization import InputScales, Scales
from hlo2trt_plan.quantization.histogram import Histogram
from hlo2trt_plan.quantization.quantizer import Quantizer
from hlo2trt_plan.quantization.ranges import input_scales

_MOST_BYTES = 2**28


def calibrated(
    quantizer: Quantizer, seen: Mapping[str, Mapping[int, Histogram]], options: Options
) -> Scales:
    assert options.quantize
    scales = Scales(mode=options.quantize, inputs={})
    for name, readers in quantizer.readers.items():
        if name not in seen:
            scales.left_out[name] = "no call of the calibration reached it in an engine"
        elif halves := [half for half in seen[name].values() if half.peaks.any()]:
            scales.inputs[name] = input_scales(halves, readers, quantizer.digests[name], options)
        else:
            scales.left_out[name] = "its input was zero throughout the calibration"
    if seen and not scales.inputs:
        raise InvalidInputError("The calibration files give every layer nothing but zeros.")
    return scales


def assumed(quantizer: Quantizer, options: Options) -> Scales:
    """A dry run shows which layers would be quantized, and any range will do for that."""
    assert options.quantize
    inputs = {name: InputScales(weights="", range=1) for name in quantizer.readers}
    return Scales(mode=options.quantize, inputs=inputs)


def read(path: Path, options: Options) -> Scales:
    if path.stat().st_size > _MOST_BYTES:
        raise LimitExceededError(f"The scales are past the limit of {_MOST_BYTES:,} bytes.")
    try:
        scales = Scales.model_validate_json(path.read_text("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        fault = ": ".join([*map(str, first["loc"]), first["msg"]])[:300] if first else "no UTF-8"
        raise InvalidInputError(f"The scales are not what --save-scales writes: {fault}.") from None
    if scales.mode != options.quantize:
        raise InvalidInputError(f"The scales are for {scales.mode}, not {options.quantize}.")
    if scales.mode != "int8" and any(x.smoothing for x in scales.inputs.values()):
        raise InvalidInputError("The scales have smoothing, which only int8 takes.")
    if scales.mode == "nvfp4" and any(x.means for x in scales.inputs.values()):
        raise InvalidInputError("The scales have means, which nvfp4 does not take.")
    return scales


def warnings(quantizer: Quantizer, scales: Scales) -> list[str]:
    """Of scales from a file. Raises if they are not for these layers."""
    names = quantizer.readers
    if missing := [x for x in names if x not in scales.inputs and x not in scales.left_out]:
        raise InvalidInputError(
            f"The scales have nothing for the input of {missing[0]}. They are of another model, "
            "or of a build that left that layer out."
        )
    given = {name: scales.inputs[name] for name in names if name in scales.inputs}
    changed = [name for name, x in given.items() if x.weights != quantizer.digests[name]]
    more = f" and {len(changed) - 1} more" * (len(changed) > 1)
    return [
        f"The scales were calibrated with other weights of {name}{more}. Calibrate again."
        for name in changed[:1]
    ]
