"""Counts the bytes that each kernel reads and writes."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from hlo2trt_conversions.network.kernels.listing import Buffer, Launch


def bytes_moved(
    launches: Sequence[Launch], inferred: Mapping[Buffer, int] = {}
) -> dict[Launch, int]:
    """`inferred` has dynamic buffers' element counts. A kernel that lacks one is left out."""
    sizes, whole = dict[Buffer, int](), Counter[str]()
    for x in (x for launch in launches for x in launch.reads + launch.outputs):
        if (count := inferred.get(x) if -1 in x.dims else math.prod(x.dims)) is not None:
            sizes[x] = -(-count * x.bits // 8)
            whole[x.name] = max(whole[x.name], sizes[x])

    def by_name(buffers: Iterable[Buffer]) -> Counter[str]:
        """Slices of a tensor are listed under its name. They add up to no more than all of it."""
        found = Counter[str]()
        for x in buffers:
            found[x.name] = min(found[x.name] + sizes[x], whole[x.name])
        return found

    return {
        launch: _moved(launch, by_name(launch.reads), by_name(launch.outputs))
        for launch in launches
        if all(x in sizes for x in launch.reads + launch.outputs)
    }


def _moved(launch: Launch, read: Counter[str], written: Counter[str]) -> int:
    if in_place := written.keys() & read.keys():
        # Only the updates are touched. A long kernel's name may end before its scatter.
        if {"Scat", "Etc"} & {*launch.steps}:
            others = sum(size for name, size in written.items() if name not in in_place)
            return 2 * sum(size for name, size in read.items() if name not in in_place) + others
    if "Gath" in launch.steps and launch.type == "kgen":
        # A gather reads no more of its table than it writes.
        return sum(min(size, written.total()) for size in read.values()) + written.total()
    return read.total() + written.total()
