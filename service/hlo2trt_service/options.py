"""Build options as people write them: a JSON document, plus flags or query parameters."""

import codecs
import json
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from pydantic import ValidationError

from hlo2trt.errors import Error, InvalidOptionsError, InvalidRequestError, from_validation
from hlo2trt.options import Options

FLAG_NAMES = {*Options.model_fields, "min_shapes", "opt_shapes", "max_shapes", "fp16", "bf16"}
"""The keywords of `read_options`."""


def read_options(
    document: dict[str, Any],
    *,
    dims: Sequence[str] = (),
    thresholds: Sequence[str] = (),
    min_shapes: str | None = None,
    opt_shapes: str | None = None,
    max_shapes: str | None = None,
    fp16: bool | None = None,
    bf16: bool | None = None,
    **flags: Any,
) -> Options:
    """The options in `document`, overridden by each flag that was given."""
    flags = {name: value for name, value in flags.items() if value is not None and value != []}
    given: dict[str, Any] = document | flags | _half(fp16, bf16, flags)
    if dims and isinstance(given.setdefault("dims", {}), dict):
        given["dims"] = given["dims"] | _pairs(dims, example="batch=1:8:32")
    if thresholds and isinstance(given.setdefault("thresholds", {}), dict):
        given["thresholds"] = _with_thresholds(given["thresholds"], thresholds)
    if min_shapes or opt_shapes or max_shapes:
        given["profiles"] = [_profile(*map(_shapes, (min_shapes, opt_shapes, max_shapes)))]
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise from_validation(InvalidOptionsError, error.errors()) from None


def _half(fp16: bool | None, bf16: bool | None, flags: dict[str, Any]) -> dict[str, str]:
    """trtexec's switches, each of which stands for two options."""
    if fp16 and bf16:
        raise InvalidOptionsError("Give fp16 or bf16, not both.")
    if not (fp16 or bf16):
        return {}
    meant = {"precision": "fp16" if fp16 else "bf16", "activations": "half"}
    for name, value in meant.items():
        if flags.get(name, value) != value:
            raise InvalidOptionsError(
                f"{meant['precision']} sets {name} to {value}, but {name} is given as "
                f"{flags[name]}. Leave one of them out."
            )
    return meant


def _with_thresholds(given: dict[str, Any], flags: Sequence[str]) -> dict[str, Any]:
    """Each flag is `out0:min_cosine=0.999`, or without its output is for every one."""
    found = dict(given)
    for key, value in _pairs(flags, example="out0:min_cosine=0.999").items():
        output, _, name = key.rpartition(":")
        if isinstance(limits := found.get(output or "*", {}), dict):
            found[output or "*"] = limits | {name: value}
    return found


def read_labels(pairs: Iterable[str]) -> dict[str, str]:
    return _pairs(pairs, example="team=vision")


def _pairs(pairs: Iterable[str], example: str) -> dict[str, str]:
    found = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InvalidRequestError(f"{pair!r} has no '='. Write it as {example}.")
        found[key] = value
    return found


def stem(filename: str) -> str:
    """What to call the files built from a module of that name."""
    name = PurePosixPath(filename.replace("\\", "/")).name
    return PurePosixPath(name.removesuffix(".gz").removesuffix(".zst")).stem.lstrip(".") or "module"


def read_json(document: bytes | str | None, refusal: type[Error], what: str) -> dict[str, Any]:
    """A JSON object, or nothing. From bytes, `json` detects a BOM and UTF-16 by itself."""
    data = document.encode(errors="replace") if isinstance(document, str) else document
    if not data or not data.removeprefix(codecs.BOM_UTF8).strip():
        return {}
    try:
        given = json.loads(data)
        json.dumps(given, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
    except (ValueError, RecursionError) as error:
        raise refusal(f"{what} cannot be read as JSON: {error}.") from None
    if not isinstance(given, dict):
        raise refusal(f"{what} must be a JSON object.")
    return given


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


def _profile(*bounds: dict[str, list[int]]) -> dict[str, dict[str, list[int]]]:
    """As in trtexec, a missing min or max is the opt shape; a missing opt is the max."""
    low, usual, high = bounds
    if lonely := low.keys() - usual.keys() - high.keys():
        raise InvalidOptionsError(f"{min(lonely)} has a min shape but no opt or max shape.")
    return {
        name: {"min": low.get(name, opt), "opt": opt, "max": high.get(name, opt)}
        for name, opt in (high | usual).items()
    }
