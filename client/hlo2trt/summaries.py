"""Reduces a build's reports to the figures that its manifest keeps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from hlo2trt import roofline
from hlo2trt.figures import Accuracy, KernelFigures, LayerCount
from hlo2trt.kernels import KernelReport
from hlo2trt.quantization import Quantization
from hlo2trt.report import Check, OutputCheck

_VERDICTS = "passed", "inconclusive", "failed"


def of_kernels(report: KernelReport) -> KernelFigures:
    return KernelFigures(
        **report.totals.model_dump(),
        work=roofline.summed(report.kernels, report.tf32),
        sizes=report.sizes,
        tf32=report.tf32,
        compute_capabilities=report.compute_capabilities,
    )


def of_checks(checks: Sequence[Check], entries: Sequence[str]) -> dict[str, dict[str, Accuracy]]:
    """By entry, then by output."""
    found = defaultdict[str, dict[str, list[tuple[str, OutputCheck]]]](dict)
    for check in checks:
        for entry in check.entry.split(", ") if check.entry else entries:
            for output in check.outputs if check.reference else ():
                found[entry].setdefault(output.name, []).append((str(check.reference), output))
    return {
        entry: {name: worst([_accuracy(*x) for x in each]) for name, each in outputs.items()}
        for entry, outputs in found.items()
    }


def worst(every: Sequence[Accuracy]) -> Accuracy:
    def extreme(pick: Callable[..., float | None], field: str) -> float | None:
        return pick((x for each in every if (x := getattr(each, field)) is not None), default=None)

    return Accuracy(
        verdict=max((each.verdict for each in every), key=_VERDICTS.index),
        samples=sum(each.samples for each in every),
        references=sorted({x for each in every for x in each.references}),
        max_abs_error=extreme(max, "max_abs_error"),
        relative_error=extreme(max, "relative_error"),
        cosine=extreme(min, "cosine"),
        top_k=max(each.top_k for each in every),
        top_k_agreement=extreme(min, "top_k_agreement"),
    )


def of_quantization(quantization: Quantization | None) -> list[LayerCount]:
    layers: Iterable[tuple[str | None, str | None]] = (
        (x.weights, x.activations) for x in (quantization.distinct_layers if quantization else ())
    )
    return [
        LayerCount(weights=weights, activations=activations, layers=count)
        for (weights, activations), count in Counter(layers).most_common()
    ]


def _accuracy(reference: str, output: OutputCheck) -> Accuracy:
    return Accuracy(
        verdict=output.verdict,
        samples=1,
        references=[reference],
        max_abs_error=_rounded(output.max_abs_error, 3),
        relative_error=_rounded(output.relative_error, 3),
        cosine=_rounded(output.cosine, 6),
        top_k=output.top_k,
        top_k_agreement=_rounded(output.top_k_agreement, 4),
    )


def _rounded(figure: float | None, digits: int) -> float | None:
    """Further digits tell only of the order in which this machine sums."""
    return None if figure is None else float(f"{figure:.{digits}g}")
