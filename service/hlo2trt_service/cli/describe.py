"""Builds, plans and bundles as text for a person."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PureWindowsPath

from pydantic import BaseModel

from hlo2trt.builds import Stage
from hlo2trt.capabilities import dotted, listed
from hlo2trt.errors import Cause
from hlo2trt.kernels import KernelReport
from hlo2trt.manifest import Entry, Manifest, Target, TensorSpec, if_used, is_one_engine, is_stored
from hlo2trt.options import Options
from hlo2trt.quantization import Quantization
from hlo2trt.report import Check, OutputCheck, Plan, PlannedOp, PlannedSegment, Reason
from hlo2trt.terminal import size, visible
from hlo2trt.triton import VERSION_COMPATIBLE_FLAG
from hlo2trt_service.cli import quantization

_RUNTIMES = {"tensorrt-rtx": "TensorRT for RTX", "tensorrt": "TensorRT"}


class Summary(BaseModel):
    """What `hlo2trt build --json` prints."""

    output: str
    build: str | None = None
    """Its id on the server."""
    cached: bool = False
    target: Target
    segments: list[str]
    checks: list[Check]
    stages: list[Stage]
    peak_memory_bytes: int | None
    kernels: KernelReport | None = None
    """Only if asked for."""
    graphs: dict[str, str] = {}
    """Those that `print_after` asks for."""
    more_kernels: list[KernelReport] = if_used([])
    """Of each entry after the first."""
    entries: list[str] = if_used([])
    state: list[str] = if_used([])
    warnings: list[str] = if_used([])
    quantization: Quantization | None = if_used(None)
    scales: str | None = if_used(None)
    """The file that `--save-scales` wrote."""
    reasons: list[Reason] = if_used([])
    """Why the model splits."""

    def tell(self, plan: Plan) -> None:
        self.graphs, self.warnings, self.entries = plan.graphs, plan.warnings, [*plan.entries]
        self.state, self.quantization = [state.name for state in plan.state], plan.quantization
        self.reasons = [reason for segment in plan.segments for reason in segment.reasons]

    def list_kernels(self, of_entry: Callable[[str | None], KernelReport]) -> None:
        self.kernels, self.more_kernels = of_entry(None), [*map(of_entry, self.entries[1:])]


def build(summary: Summary, verbose: bool = False) -> str:
    whole = is_one_engine(summary.segments)
    held = "one engine" if whole else f"segments {', '.join(summary.segments)}"
    if summary.entries:
        held = f"entries {', '.join(summary.entries)} in {held}"
        if count := len(summary.state):
            held += f", with {count} state tensor{'s' * (count > 1)},"
    seconds = sum(stage.seconds or 0 for stage in summary.stages)
    how = "from the cache" if summary.cached else f"built in {seconds:.2f} s"
    numbers = summary.target.compute_capabilities
    gpus = f" on compute capability {listed(numbers)}" if numbers else ""
    lines = [f"Wrote {summary.output}: {held} for {_runtime(summary.target)}{gpus}, {how}."]
    lines += [f"Wrote the scales to {summary.scales}."] * bool(summary.scales)
    if told := [f"  {reason}" for reason in dict.fromkeys(map(str, summary.reasons))]:
        lines += ["Why it is not one engine:", *(told if verbose else _first(told))]
    lines += [*_warnings(summary.warnings), *quantization.as_lines(summary.quantization, verbose)]
    return harmless([*lines, *checks(summary.checks), *_graphs(summary.graphs)]).strip()


def _warnings(found: Sequence[str]) -> Iterator[str]:
    return (f"Warning: {warning}" for warning in found)


def _graphs(graphs: Mapping[str, str]) -> Iterator[str]:
    for stage, text in graphs.items():
        yield from ("", f"After {stage}:", text.rstrip())


def checks(found: Sequence[Check]) -> Iterator[str]:
    for check in found:
        subject = "the network" if check.checked == "network" else "the engine"
        against = {"sample": " against its outputs", "xla": " against XLA", None: ""}
        verdict = "is inconclusive" if check.verdict == "inconclusive" else check.verdict
        subject = "the check" if check.verdict == "inconclusive" else subject
        inputs = f" ({check.inputs})" if check.inputs else ""
        of = f" of {check.entry}" if check.entry else ""
        how = f"{against[check.reference]} on {check.ran_on}"
        yield f"Sample {check.sample}{of}{inputs}: {subject} {verdict}{how}."
        worst = sorted(check.outputs, key=lambda x: -(x.relative_error or 0))
        outputs = worst if check.entry else check.outputs
        lines = [f"  {x.name}: {told}." for x in outputs if (told := _figures(x))]
        yield from _first(lines) if check.entry else lines
        if check.verdict != "failed":  # whose error tells it
            said = check.detail, check.first_overflow, check.advice
            yield from (f"  {told}" for told in said if told)
    yield from dict.fromkeys(note for check in found for note in check.notes)


def _figures(found: OutputCheck) -> str:
    figures = {
        "largest error {:.3g}": found.max_abs_error,
        "relative error {:.3g}": found.relative_error,
        "the module's own {:.3g}": found.rounding_error,
        "cosine {:.6g}": found.cosine,
        f"top-{found.top_k} agreement {{:.4g}}": found.top_k_agreement,
    }
    return ", ".join(form.format(x) for form, x in figures.items() if x is not None)


def plan(found: Plan, verbose: bool) -> str:
    lines = [*_entries(found)] if found.entries else [f"Entry: {found.entry}", *_signature(found)]
    if found.weight_bytes:
        lines.append(f"Weights outside the engines: {size(found.weight_bytes)}")
    lines += _warnings(found.warnings)
    for number, segment in enumerate(found.segments):
        lines += ["", f"Segment {number}: {segment.backend}, {len(segment.ops)} ops"]
        lines += [f"  {line}" for line in _segment(segment, verbose)]
    if layers := [*quantization.as_lines(found.quantization, verbose)]:
        lines += ["", *layers]
    if found.departures:
        lines += ["", "Departures from the StableHLO spec:", *(f"  {d}" for d in found.departures)]
    if found.notes:
        lines += ["", "Left in a slower form:", *(f"  {note}" for note in found.notes)]
    if verbose:
        lines += ["", "Simplified module:", found.module]
    return harmless([*lines, *_graphs(found.graphs)])


def manifest(found: Manifest) -> str:
    warning = ["This bundle FAILED its check, and was kept by keep_failed."] * found.failed_check
    lines = [*warning, *(_entries(found) if found.entries else _signature(found)), "Segments:"]
    for segment in found.segments:
        lines.append(
            f"  {segment.file}: {segment.backend}, {size(segment.bytes)}, checksum verified"
        )
    if stored := found.weights:
        swappable = sum(bool(tensor.recipe) for tensor in stored.tensors)
        lines.append(
            f"Weights: {stored.file}, {size(stored.bytes)}, checksum verified. "
            f"{swappable} of its {len(stored.tensors)} tensors can be swapped."
        )
    if samples := found.samples:
        total = size(sum(sample.bytes for sample in samples))
        lines.append(
            f"Samples: {len(samples)}, {total}, checksums verified. "
            "`hlo2trt verify` runs them on a GPU."
        )
    defaults = Options().model_dump(mode="json")
    if chosen := {k: v for k, v in found.options.items() if defaults.get(k) != v}:
        lines += ["Options:", *(f"  {name}: {value}" for name, value in chosen.items())]
    lines.append("Built by: " + ", ".join(f"{k} {v}" for k, v in found.versions.items()))
    return harmless([*lines, "To load it:", *(f"  {need}" for need in requirements(found))])


def requirements(found: Manifest) -> list[str]:
    """Which runtime and which GPUs can load the bundle."""
    backends, target = {segment.backend for segment in found.segments}, found.target
    needs = []
    if "tensorrt" in backends:
        later = found.options.get("version_compatible")
        release = "or a later release of that major version" if later else "and no other release"
        needs += [f"Runtime: {_runtime(target)}, {release}.", f"GPUs: {_gpus(found)}"]
        if target.backend == "tensorrt-rtx":
            needs.append("Classic TensorRT and Triton need a build with --backend tensorrt.")
        if later:
            needs.append(
                "Trust in its engines' native code: allow_host_code=True, or for Triton "
                f"{VERSION_COMPATIBLE_FLAG}."
            )
        if found.options.get("strip_weights"):
            same = "" if found.options.get("refit") else ", with the very same ones"
            needs.append(f"Its engines hold no weights until they are refitted{same}.")
    if "xla" in backends:
        needs.append("JAX, for its xla segments. Run it with hlo2trt.load or `hlo2trt run`.")
    if found.entries:
        needs.append("A runner that reads format version 2: hlo2trt.Session or hlo2trt.load.")
    if any(segment.network for segment in found.segments):
        needs.append("Or no GPU at all, with `hlo2trt run --simulate`.")
    return needs


def _gpus(found: Manifest) -> str:
    target = found.target
    if target.backend == "tensorrt-rtx":
        return _rtx_gpus(target)
    return {
        "ampere_plus": "compute capability 8.0 and later.",
        "same_compute_capability": f"those with the compute capability of {target.gpu}.",
    }.get(found.options.get("hardware_compatibility", "none"), f"{target.gpu} only.")


def _rtx_gpus(target: Target) -> str:
    if not (numbers := target.compute_capabilities):
        return (
            "compute capability 8.6, 8.9, 12.0 or 12.1. It is built for 8.0 (A100) too, but "
            "NVIDIA's support matrix lists neither that nor 9.0 (H100)."
        )
    why = f", as it holds {listed(target.narrowed_by)}" if target.narrowed_by else ""
    doubt = " NVIDIA's support matrix does not list 8.0." * (80 in numbers)
    return f"compute capability {', '.join(map(dotted, numbers))}{why}.{doubt}"


def _runtime(target: Target) -> str:
    return f"{_RUNTIMES[target.backend]} {target.version}"


def _first(lines: list[str], most: int = 6) -> list[str]:
    rest = [f"  ... and {len(lines) - most} more, which --json shows."]
    return lines[:most] + rest if len(lines) > most + 1 else lines


def _entries(found: Plan | Manifest) -> Iterator[str]:
    for name, entry in found.entries.items():
        yield f"Entry {name}, of segment {', '.join(map(str, entry.segments))}:"
        yield from (f"  {line}" for line in _signature(entry))
        if uses := entry.state:
            in_place, written = sum(x.in_place for x in uses), sum(bool(x.output) for x in uses)
            yield (
                f"  State: {in_place} updated in place, {written - in_place} replaced, "
                f"{len(uses) - written} only read."
            )
    if found.state:
        shapes = (", ".join("?" if n is None else str(n) for n in x.shape) for x in found.state)
        yield "State:"
        yield from _first(
            [f"  {x.name}: {x.dtype}[{dims}]" for x, dims in zip(found.state, shapes)]
        )


def _signature(found: Plan | Manifest | Entry) -> Iterator[str]:
    """Without an entry's state."""
    uses, own = (found.state, found.own_profiles) if isinstance(found, Entry) else ([], None)
    hidden = {name for use in uses for name in (use.input, use.output)}
    for title, specs in (("Inputs:", found.inputs), ("Outputs:", found.outputs)):
        yield title
        yield from (f"  {_tensor(spec)}" for spec in specs if spec.name not in hidden)
    for number, profile in enumerate(found.profiles):
        if own is not None and number not in own:
            continue
        if ranges := [f"{name}={r.min}:{r.opt}:{r.max}" for name, r in profile.items()]:
            yield f"Profile {number}: {', '.join(ranges)}"
    yield from (f"Requires: {assertion.formula}" for assertion in found.assertions)


def _segment(segment: PlannedSegment, verbose: bool) -> Iterator[str]:
    inputs = (x for x in segment.inputs if verbose or not is_stored(x.name))
    yield from (f"in:  {_tensor(spec)}" for spec in inputs)
    yield from (f"out: {_tensor(spec)}" for spec in segment.outputs)
    counted: dict[str, Mapping[str, int]] = {
        "ops": Counter(op.name for op in segment.ops),
        "emulated": Counter(op.name for op in segment.ops if op.emulated),
        "patterns": segment.patterns,
        "layers": segment.layers,
    }
    for title, counts in counted.items():
        if counts:
            yield f"{title}: " + ", ".join(f"{n} {k}" for k, n in Counter(counts).most_common())
    for reason in segment.reasons:
        yield f"why: {reason}"
        yield from [f"     {reason.source.strip()[:200]}"] if reason.source else ()
        places = (PureWindowsPath(place).name for place in reason.stack)  # it takes either slash
        yield from [f"     stack: {' <- '.join(places)}"] if reason.stack else ()
    for op in segment.ops:  # the plan of an earlier release has only its ops' reasons
        if verbose or (op.fallback_reason and not segment.reasons):
            yield from (_op(op), *(f"  {_op(inner)}" for inner in op.inner))


def _op(op: PlannedOp) -> str:
    name = f"{op.name} @{op.target}" if op.target else op.name
    reason = f": {op.fallback_reason}" if op.fallback_reason else ""
    told = f"{name} -> {', '.join(op.results)}{reason}"
    return str(Cause(message=told, file=op.file, line=op.line, column=op.column))


def _tensor(spec: TensorSpec) -> str:
    text = f"{spec.name}: {spec.dtype}[{', '.join(map(str, spec.shape))}]"
    text += f", at most {spec.max_shape}" if spec.shape != list(spec.max_shape) else ""
    carrier = "pairs of " * spec.pairs + spec.engine_dtype
    return text + (f", carried as {carrier}" if carrier != spec.dtype else "")


def harmless(lines: Sequence[str]) -> str:
    return visible("\n".join(lines))
