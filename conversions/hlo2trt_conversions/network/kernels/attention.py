"""Finds attention that the builder left as a product, a softmax and another product."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hlo2trt_conversions.network.kernels.listing import Launch

_MOST_STEPS = 4
"""Between a softmax and its products lie only kernels that scale, mask, cast or copy."""


class Unfused(NamedTuple):
    scores: Launch
    softmax: Launch
    values: Launch


def unfused(launches: Sequence[Launch]) -> Iterator[Unfused]:
    earlier, later = defaultdict[Launch, list[Launch]](list), defaultdict(list)
    writers: dict[str, Launch] = {}
    for launch in launches:
        for writer in (writers[x.name] for x in launch.inputs if x.name in writers):
            earlier[launch].append(writer)
            later[writer].append(launch)
        writers.update((x.name, launch) for x in launch.outputs)
    told = set()
    for softmax in launches:
        if "Exp" in softmax.steps and any("Sum" in x.steps for x in (softmax, *later[softmax])):
            scores, values = _nearest([softmax], earlier), _nearest(later[softmax], later)
            if scores and values and values not in told:
                told.add(values)
                yield Unfused(scores, softmax, values)


def _nearest(start: list[Launch], neighbours: Mapping[Launch, list[Launch]]) -> Launch | None:
    """The first product on the way, unless it has weights, as a classifier or a router does."""
    for _ in range(_MOST_STEPS + 1):
        if products := [x for x in start if x.operand_type]:
            return next((x for x in products if x.kind == "matmul" and not x.weights), None)
        start = [*dict.fromkeys(x for launch in start for x in neighbours[launch])]
    return None
