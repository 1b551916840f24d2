"""Bounds of shapes as text: a range for each axis, or trtexec's three lists of shapes."""

from pydantic import ValidationError

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import Range

Bounds = dict[str, list[int]]


def bounds(text: str) -> Bounds:
    """`1:8:32x4`: a range, or one size, for each axis or element."""
    try:
        ranges = [Range.model_validate(x) for x in ([] if text == "scalar" else text.split("x"))]
    except ValidationError:
        raise InvalidOptionsError(
            f"{text!r} are not bounds. Write min:opt:max, with min <= opt <= max, or one size for "
            "each axis, as 1:8:32x4."
        ) from None
    return {point: [getattr(each, point) for each in ranges] for point in Range.model_fields}


def profile(text: str) -> dict[str, Bounds]:
    """`in0=1:8:32x4,in1=1:8:32`."""
    found: dict[str, Bounds] = {}
    for item in text.split(","):
        name, _, ranges = item.strip().rpartition("=")
        if not name:
            raise InvalidOptionsError(f"{item!r} names no input. Write it as in0=1:8:32x4.")
        if name in found:
            raise InvalidOptionsError(f"{name} is given two shapes in {text!r}.")
        found[name] = bounds(ranges)
    return found


def trtexec_profile(*texts: str | None) -> dict[str, Bounds]:
    """From the min, opt and max shapes. A missing min or max is the opt; a missing opt, the max."""
    low, usual, high = map(_shapes, texts)
    if lonely := low.keys() - usual.keys() - high.keys():
        raise InvalidOptionsError(f"{min(lonely)} has a min shape but no opt or max shape.")
    return {
        name: {"min": low.get(name, opt), "opt": opt, "max": high.get(name, opt)}
        for name, opt in (high | usual).items()
    }


def _shapes(text: str | None) -> dict[str, list[int]]:
    """trtexec's spelling: `in0:1x3x224x224,in1:1x8`."""
    shapes = {}
    for item in text.split(",") if text else ():
        quoted, _, sizes = item.strip().rpartition(":")
        name = quoted.strip("'\"")
        lengths = [] if sizes == "scalar" else sizes.split("x")
        if not (name and name.isprintable()) or not all(
            n.isdecimal() and len(n) < 20 for n in lengths
        ):
            raise InvalidOptionsError(f"{item!r} is not a shape. Write it as in0:1x3x224x224.")
        if name in shapes:
            raise InvalidOptionsError(f"{name} is given two shapes in {text!r}.")
        shapes[name] = [int(n) for n in lengths]
    return shapes
