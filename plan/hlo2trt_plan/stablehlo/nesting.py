"""Refuses text that nests so deep that MLIR's parser would crawl, or run out of stack."""

import re

import numpy as np

from hlo2trt.errors import LimitExceededError
from hlo2trt_plan.limits import Limits

_BRACKETS_FOR_A_LEVEL = 32
"""Generous, since a location holds a whole call stack."""
_NO_BRACKETS = re.compile(r'"[^"]*"|//.*|->')
_STEPS = bytes.maketrans(b"([{<)]}>", b"\1\1\1\1\xff\xff\xff\xff")
_OTHERS = bytes(set(range(256)) - set(b"([{<)]}>"))


def require_shallow(text: str, limits: Limits) -> None:
    code = _NO_BRACKETS.sub("", re.sub(r"\\.", "", text)).encode()
    steps = np.frombuffer(code.translate(_STEPS, _OTHERS), np.int8)
    most = _BRACKETS_FOR_A_LEVEL * limits.nesting
    if steps.cumsum(dtype=np.int32).max(initial=0) > most:
        raise LimitExceededError(
            f"The module's brackets nest more than {most} deep, which is "
            f"{_BRACKETS_FOR_A_LEVEL} times the limit on nesting (HLO2TRT_MAX_NESTING)."
        )
