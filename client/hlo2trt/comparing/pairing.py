"""Sets two sides' facts beside each other."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from hlo2trt import roofline
from hlo2trt.comparing import facts
from hlo2trt.comparing.facts import Facts, Label
from hlo2trt.comparing.subjects import Subject
from hlo2trt.comparing.table import Cell, Diff, Row, Section, Side, Value
from hlo2trt.kernels import Estimate, Gpu

_WITH_RATIOS = "count", "bytes", "flops", "seconds", "error"
_OfEntry = Callable[[Subject, str], Facts]


def compare(a: Subject, b: Subject, gpu: str | None = None) -> Diff:
    gpus = [roofline.gpu_named(gpu)] * 2 if gpu else _default_gpus(a, b)
    rows = [
        *_rows("model", "digests", facts.digests(a), facts.digests(b)),
        *_rows("build", "target", facts.target(a), facts.target(b)),
        *_rows("build", "segments", facts.layout(a), facts.layout(b)),
        *_rows("options", "options", facts.options(a, b), facts.options(b, a)),
        *_rows("quantization", "layers", facts.quantized(a), facts.quantized(b)),
        *_rows("size", "engines", facts.size(a), facts.size(b)),
        *_rows("size", "all files", facts.total_size(a), facts.total_size(b)),
    ]
    pairs = _paired(a.entries, b.entries)
    for entries in pairs:
        for row in _of_entry((a, b), entries, gpus):
            row.entry = entries[0] if len(pairs) > 1 else None
            rows.append(row)
    first, second = (
        Side(name=x.name, build=x.build, gpu=own.name if own else None)
        for x, own in zip((a, b), gpus)
    )
    return Diff(a=first, b=second, rows=rows, notes=[*_notes(a, b, gpus, rows)])


def _paired(a: Sequence[str], b: Sequence[str]) -> list[tuple[str, str]]:
    """By name, unless neither side has a choice."""
    if len(a) <= 1 and len(b) <= 1:
        return [("".join(a), "".join(b))]
    return [(name, name) for name in dict.fromkeys([*a, *b])]


def _of_entry(
    sides: Sequence[Subject], entries: Sequence[str], gpus: Sequence[Gpu | None]
) -> Iterator[Row]:
    def told(of_a: _OfEntry, of_b: _OfEntry | None = None) -> Iterator[Facts]:
        for side, entry, tell in zip(sides, entries, (of_a, of_b or of_a)):
            yield (
                "no such entry"
                if side.manifest and entry not in side.entries
                else tell(side, entry)
            )

    yield from _rows("signature", "inputs", *told(facts.inputs))
    yield from _rows("signature", "outputs", *told(facts.outputs))
    yield from _rows("signature", "bounds", *told(facts.bounds))
    yield from _rows("kernels", "kernels", *told(facts.kernels))
    times = told(*(partial(facts.time, gpu=gpu) for gpu in gpus))
    for row in _rows("kernels", "estimated time", *times):
        yield row if gpus[0] == gpus[1] else row.model_copy(update={"differs": None, "ratio": None})
    yield from _rows("accuracy", "outputs", *told(facts.accuracy))


def _rows(section: Section, group: str, a: Facts, b: Facts) -> Iterator[Row]:
    """Where no side names a row but one cannot tell, a row named after the group says so."""
    labels = dict.fromkeys(label for side in (a, b) if isinstance(side, dict) for label in side)
    for label in labels or [Label(group)]:
        first, second = (
            Cell(missing=side) if isinstance(side, str) else Cell(value=side.get(label))
            for side in (a, b)
        )
        x, y = first.value, second.value
        if x is None and y is None and (labels or not (first.missing or second.missing)):
            continue
        yield Row(
            section=section,
            output=label.output,
            name=label.name,
            unit=label.unit,
            a=first,
            b=second,
            differs=None if first.missing or second.missing else x != y,
            ratio=_ratio(x, y) if label.unit in _WITH_RATIOS else None,
        )


def _ratio(a: Value, b: Value) -> float | None:
    if not (a and isinstance(a, int | float) and isinstance(b, int | float)):
        return None
    return b / a


def _default_gpus(a: Subject, b: Subject) -> list[Gpu | None]:
    """The first that runs both, or else the first that runs each."""
    able = [
        [
            gpu
            for gpu in roofline.GPUS.values()
            if all(roofline.can_run(gpu, x.compute_capabilities) for x in side.kernels.values())
        ]
        for side in (a, b)
    ]
    shared = [gpu for gpu in able[0] if gpu in able[1]]
    return [next(iter(shared or own), None) for own in able]


def _notes(a: Subject, b: Subject, gpus: Sequence[Gpu | None], rows: list[Row]) -> Iterator[str]:
    for letter, side in zip("AB", (a, b)):
        if side.note:
            yield f"{letter} {side.note}"
        if (
            side.kernels
            and side.manifest
            and any(x.backend == "xla" for x in side.manifest.segments)
        ):
            yield f"What {letter} runs in XLA is left out of its kernels and its time."
    if any(row.unit == "seconds" for row in rows):
        titles = [f"the {gpu.title}" if gpu else "no GPU" for gpu in gpus]
        if gpus[0] == gpus[1]:
            where = f"Time is estimated on {titles[0]}."
        else:
            where = f"No known GPU runs both, so A's time is on {titles[0]} and B's on {titles[1]}."
        yield f"{where} {Estimate.model_fields['basis'].default}"
    if a.accuracy and b.accuracy:
        yield (
            "Accuracy is each side's worst over its own samples, against its own reference. "
            "The two were not compared with each other."
        )
