"""What one module may ask of the compiler."""

from dataclasses import dataclass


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
