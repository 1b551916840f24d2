"""What one module may ask of the compiler."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Limits:
    decompressed_bytes: int = 32 * 2**30
    """Of a module, a weights file or a sample."""
    nesting: int = 64
    """Of regions and calls."""
    ops: int = 1_000_000
    """After inlining."""
    folded_bytes: int = 8 * 2**30
    """Of one constant."""
    sample_seconds: float = 600
    memory_bytes: int = 2**63
    """Of the build and its check's reference together."""


def private_bytes(pid: int) -> int:
    """Resident memory, less the mapped files that the kernel can drop."""
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
