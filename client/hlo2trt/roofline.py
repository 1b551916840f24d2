"""Estimates how long kernels take, from a GPU's published peak rates."""

from collections import defaultdict
from collections.abc import Iterable

from hlo2trt.errors import InvalidRequestError
from hlo2trt.figures import Work
from hlo2trt.kernels import Estimate, Gpu, Kernel, KernelReport, LineEstimate, SourceLine

_TABLE = [
    # name, title, compute capability, GB/s, then TFLOPS: f32, TF32, half, and 8-bit integers
    ("rtx-4090", "GeForce RTX 4090", 89, 1008, 82.6, 82.6, 165.2, 660.6),
    ("rtx-5090", "GeForce RTX 5090", 120, 1792, 104.8, 104.8, 209.5, 838),
    ("rtx-4070", "GeForce RTX 4070", 89, 504, 29.1, 29.1, 58.3, 233.2),
    ("rtx-3090", "GeForce RTX 3090", 86, 936, 35.6, 35.6, 71.2, 284.7),
    ("l40s", "L40S", 89, 864, 91.6, 183, 362, 733),
    ("l4", "L4", 89, 300, 30.3, 60, 121, 242),
    ("a10", "A10", 86, 600, 31.2, 62.5, 125, 250),
    ("a100", "A100 SXM 80 GB", 80, 2039, 19.5, 156, 312, 624),
    ("t4", "T4", 75, 320, 8.1, 8.1, 65, 130),
]
GPUS = {
    name: Gpu(
        name=name,
        title=title,
        compute_capability=capability,
        bytes_per_second=bandwidth * 1e9,
        f32_flops=f32 * 1e12,
        tf32_flops=tf32 * 1e12,
        half_flops=half * 1e12,
        int8_flops=int8 * 1e12,
    )
    for name, title, capability, bandwidth, f32, tf32, half, int8 in _TABLE
}
_DEFAULT_LEAST_CAPABILITY = 80


def gpu_named(name: str) -> Gpu:
    if gpu := GPUS.get(name.strip().lower().replace(" ", "-")):
        return gpu
    raise InvalidRequestError(f"There are no figures for the GPU {name!r}. Try {', '.join(GPUS)}.")


def estimated(report: KernelReport, name: str | None = None) -> KernelReport:
    """The report with times on that GPU, or else on the first that its engines can run on."""
    able = [gpu for gpu in GPUS.values() if can_run(gpu, report.compute_capabilities)]
    gpu = gpu_named(name) if name else next(iter(able or GPUS.values()))
    times = [seconds([kernel], gpu, report.tf32) for kernel in report.kernels]
    lines = defaultdict[SourceLine, list[int]](list)
    for index, kernel in enumerate(report.kernels):
        lines[kernel.source].append(index)

    def line(source: SourceLine, indices: list[int]) -> LineEstimate:
        by_kind = defaultdict[str, float](float)
        for index in indices:
            by_kind[report.kernels[index].kind] += times[index]
        total = sum(by_kind.values())
        return LineEstimate(source=source, seconds=total, seconds_by_kind=by_kind, kernels=indices)

    slowest = sorted((line(*each) for each in lines.items()), key=lambda each: -each.seconds)
    unable = [] if gpu in able else [f"These engines were not built for the {gpu.title}."]
    timed = [k.model_copy(update={"estimated_seconds": t}) for k, t in zip(report.kernels, times)]
    estimate = Estimate(gpu=gpu, seconds=sum(times), lines=slowest)
    return report.model_copy(
        update={"kernels": timed, "estimate": estimate, "caveats": report.caveats + unable}
    )


def summed(kernels: Iterable[Kernel], tf32: bool) -> list[Work]:
    """A few sums that take as long as the kernels do, on each of `GPUS`."""
    sums: dict[tuple[object, ...], Work] = {}
    for kernel in kernels:
        times = (_times(kernel, gpu, tf32) for gpu in GPUS.values())
        kind = kernel.operand_type, *(moving > computing for moving, computing in times)
        work = sums.setdefault(kind, Work(operand_type=kernel.operand_type, bytes=0, flops=0))
        work.bytes += kernel.bytes or 0
        work.flops += kernel.flops
    return [*sums.values()]


def seconds(kernels: Iterable[Kernel | Work], gpu: Gpu, tf32: bool) -> float:
    return sum(max(_times(kernel, gpu, tf32)) for kernel in kernels)


def can_run(gpu: Gpu, capabilities: list[int]) -> bool:
    if capabilities:
        return gpu.compute_capability in capabilities
    return gpu.compute_capability >= _DEFAULT_LEAST_CAPABILITY


def _times(kernel: Kernel | Work, gpu: Gpu, tf32: bool) -> tuple[float, float]:
    """To move its bytes, and to do its arithmetic."""
    rates = {
        None: gpu.f32_flops,
        "f32": gpu.tf32_flops if tf32 else gpu.f32_flops,
        "i8": gpu.int8_flops,
        "f8": 2 * gpu.half_flops,  # with sums in f32, as for half precision
        "f4": 2 * gpu.int8_flops,
    }
    rate = rates.get(kernel.operand_type, gpu.half_flops)
    return (kernel.bytes or 0) / gpu.bytes_per_second, kernel.flops / rate
