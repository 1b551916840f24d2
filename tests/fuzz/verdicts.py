from typing import Literal, NamedTuple


class Verdict(NamedTuple):
    kind: Literal["right", "split", "wrong", "failed", "xla"]
    """`split` is right, but not one engine. `xla` is XLA's fault: it crashed, or computed amiss."""
    detail: str

    def because(self, reason):
        return Verdict(self.kind, f"{self.detail}: {reason}")
