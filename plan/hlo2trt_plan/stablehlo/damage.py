"""Tells a file that is cut short or damaged from one that is whole and wrong."""

import re
from collections.abc import Sequence

from hlo2trt.errors import Cause, InvalidModuleError
from hlo2trt.formats import GET_IT_AGAIN
from hlo2trt_plan.stablehlo import resources
from hlo2trt_plan.stablehlo.wire import WHAT_TO_SEND

_NO_STRUCTURE = re.compile(r'"(?:[^"\\\n]|\\.)*+"|//[^\n]*')


def damaged(what: str, size: int) -> InvalidModuleError:
    return InvalidModuleError(
        f"The upload is {what} of {size:,} bytes that is cut short or damaged. {GET_IT_AGAIN}"
    )


def of_export(data: memoryview) -> InvalidModuleError:
    """Of one that cannot be read. It has no signature but where its first table is."""
    root = int.from_bytes(data[:4], "little")
    if root % 4 or not 8 <= root <= 256:
        return InvalidModuleError(f"The upload is binary data. {WHAT_TO_SEND}")
    return damaged("a jax.export file", len(data))


def require_whole(bytecode: memoryview, what: str) -> None:
    if not resources.is_whole(bytecode):
        raise damaged(what, len(bytecode))


def advice(text: str | None, causes: Sequence[Cause]) -> str:
    """For a module that does not parse."""
    if text is not None and _ends_early(text, causes):
        return f"The text stops before the module ends, so it seems cut short. {GET_IT_AGAIN}"
    return f"If an exporter wrote it, it may be damaged. {GET_IT_AGAIN} {WHAT_TO_SEND}"


def _ends_early(text: str, causes: Sequence[Cause]) -> bool:
    """A brace is open, or what is missing would have followed: locations are defined last."""
    bare, last = _NO_STRUCTURE.sub("", text), text.rstrip().count("\n") + 1
    is_open = bare.count("{") > bare.count("}")
    is_at_end = not bare.rstrip().endswith("}") and any((x.line or 0) >= last for x in causes)
    return is_open or is_at_end or any("alias was never defined" in x.message for x in causes)
