"""What one module may ask of the compiler."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hlo2trt.errors import LimitExceededError

MOST_ELEMENTS = 2**40
"""TensorRT's own limit on a tensor."""
MOST_AXES = 64
"""NumPy's."""


@dataclass(frozen=True)
class Limits:
    decompressed_bytes: int = 32 * 2**30
    """Of a module, a weights file or a sample."""
    nesting: int = 64
    """Of regions, calls, tuples and attributes."""
    ops: int = 1_000_000
    """After inlining."""
    folded_bytes: int = 8 * 2**30
    """Of one constant."""
    sample_seconds: float = 600
    memory_bytes: int = 2**63
    """Of the build and its check's reference together."""

    def require_depth(self, depth: int, what: str) -> None:
        if depth > self.nesting:
            raise LimitExceededError(
                f"{what} nest more than {self.nesting} deep (HLO2TRT_MAX_NESTING)."
            )


def require_holdable(shape: Sequence[object]) -> None:
    """Only fixed sizes count. So does what is beside a 0, since strides would overflow."""
    if len(shape) > MOST_AXES:
        raise LimitExceededError(f"A tensor has {len(shape):,} axes; the limit is {MOST_AXES}.")
    if math.prod(x for x in shape if isinstance(x, int) and x > 0) > MOST_ELEMENTS:
        sizes = "x".join("?" if x == -1 else str(x) for x in shape)
        raise LimitExceededError(
            f"A tensor of {sizes} is past the limit of {MOST_ELEMENTS:,} (2^40) elements."
        )


def private_bytes(pid: int) -> int:
    """Resident memory, less the mapped files that the kernel can drop."""
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
