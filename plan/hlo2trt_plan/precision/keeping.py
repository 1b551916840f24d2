"""What stays f32 because the options name it, a sample would overflow it, or it was complex."""

import re
from collections.abc import Container, Iterable, Mapping
from pathlib import PurePosixPath

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Value

Peaks = Mapping[Value | Op, float]
"""The largest finite magnitude that a sample gave each value, and each attention's scores."""

_LINES = re.compile(r"(.+):(\d{1,9})(?:-(\d{1,9}))?")
LARGEST_F16 = 65504
LARGEST_SAFE = LARGEST_F16 / 4
"""Other inputs will go further than the samples did."""


class Keeping:
    def __init__(self, entries: Iterable[str], peaks: Peaks, of_complex: Container[Origin]) -> None:
        """`of_complex` are the module's ops on complex numbers, which are now on their parts."""
        self._entries, self._peaks, self._of_complex = list(entries), peaks, of_complex

    def reason(self, op: Op) -> str | None:
        """Why the op stays f32, as a clause."""
        if entry := next((x for x in self._entries if names_op(x, op)), None):
            return f"keep_fp32 names {entry}"
        if op.origin in self._of_complex:
            return "it computes with complex numbers"
        values = (*op.results, *op.operands[:3])  # not an attention's masks
        reached = max(self._peaks.get(op, 0), *(self._peaks.get(x, 0) for x in values))
        if reached > LARGEST_SAFE:
            return f"a sample reaches {reached:.3g} there, and f16 ends at {LARGEST_F16}"
        return None

    def unused(self, ops: Iterable[Op]) -> list[str]:
        left = self._entries
        for op in ops if left else ():
            left = [entry for entry in left if not names_op(entry, op)]
        return left


def entry_for(op: Op) -> str:
    """What names it in `keep_fp32`: the user's own line, if it has one."""
    own = op.origin.own
    file, line = _parts(own.file or "")[-1:], own.line
    return f"{file[0]}:{line}" if file and line else (op.origin.op or op.name).partition(".")[2]


def names_op(entry: str, op: Op) -> bool:
    origins = op.origin, op.kind.scored_at if isinstance(op.kind, o.Attention) else op.origin
    if not (lines := _LINES.fullmatch(entry)):
        names = [op.name, *(origin.op or "" for origin in origins)]
        return any(entry in (name, name.partition(".")[2]) for name in names)
    path, first, last = _parts(lines[1]), int(lines[2]), int(lines[3] or lines[2])
    return any(
        _parts(place.file or "")[-len(path) :] == path and first <= (place.line or 0) <= last
        for origin in origins
        for place in (origin.own.place, origin.place, origin.stated or origin.place)
    )


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(path.replace("\\", "/")).parts
