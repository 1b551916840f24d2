"""Says which kernels cost more than they need to, why, and what to do about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hlo2trt.kernels import Advice, AdviceCode, Kernel, KernelReport, SourceLine
from hlo2trt.options import Options
from hlo2trt_conversions.driver.kernels.expanding import Expanded, expanded
from hlo2trt_conversions.network.kernels import attention
from hlo2trt_conversions.network.kernels.listing import Launch
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.program import Program

_LEAST_SHARE, _LEAST_BYTES = 0.01, 2**16
"""Smaller moves are not worth a reader's time."""
_USE_HALF = "Build with --fp16 or --bf16."
_QUANTIZED = "Quantized weights"
_Topic = AdviceCode | Literal["expanded", "folded"]
"""Released clients know no other codes, so the last two are told as a `move`."""
_HEADLINES: dict[_Topic, tuple[str, str]] = {
    "expanded": (
        _QUANTIZED + "{at} are expanded on every call",
        _QUANTIZED + " of {n} ops{at} are expanded on every call",
    ),
    "folded": (
        _QUANTIZED + "{at} are stored expanded",
        _QUANTIZED + " of {n} ops{at} are stored expanded",
    ),
    "unfused_attention": ("Attention{at} is not fused", "{n} attentions{at} are not fused"),
    "f32_product": ("A product{at} runs in f32", "{n} products{at} run in f32"),
    "move": ("A kernel{at} does no arithmetic", "{n} kernels{at} do no arithmetic"),
    "host_copy": (
        "A copy to the host{at} stalls the GPU",
        "{n} copies to the host{at} stall the GPU",
    ),
}


class Finding(NamedTuple):
    topic: _Topic
    source: SourceLine
    reason: str
    launches: Sequence[Launch]


def warnings_in(report: KernelReport) -> list[str]:
    """The advice that a build gives unasked: its quantization makes it slower."""
    return [each.message for each in report.advice if each.message.startswith(_QUANTIZED)]


class Adviser:
    def __init__(
        self,
        kernels: Mapping[Launch, Kernel],
        ops: Mapping[Launch, Sequence[Op]],
        program: Program,
        options: Options,
    ) -> None:
        self._kernels, self._ops, self._program, self._options = kernels, ops, program, options
        read = {x.name for launch in kernels for x in launch.inputs}
        self._edges = read ^ {x.name for launch in kernels for x in launch.outputs}
        """The engines' inputs and outputs."""
        self._notes = defaultdict[Origin, list[str]](list)
        for origin, message in program.graph.notes:
            self._notes[origin].append(message)

    def advice(self) -> list[Advice]:
        """Findings with one place and one reason are told together, the most bytes first."""
        groups = defaultdict[tuple[_Topic, SourceLine, str], list[Finding]](list)
        for finding in self._findings():
            groups[finding.topic, finding.source, finding.reason].append(finding)
        indices = {launch: index for index, launch in enumerate(self._kernels)}
        sizes = [kernel.bytes or 0 for kernel in self._kernels.values()]
        least, told = max(_LEAST_SHARE * sum(sizes), _LEAST_BYTES), []
        for (topic, source, reason), group in groups.items():
            kernels = sorted({indices[x] for finding in group for x in finding.launches})
            if topic != "move" or sum(sizes[i] for i in kernels) >= least:
                at = f" at {source.short}" if source.line else ""
                message = (
                    f"{_HEADLINES[topic][len(group) > 1].format(n=len(group), at=at)}: {reason}"
                )
                code: AdviceCode = "move" if topic in ("expanded", "folded") else topic
                told.append(Advice(code=code, message=message, source=source, kernels=kernels))
        return sorted(told, key=lambda advice: -sum(sizes[i] for i in advice.kernels))

    def _findings(self) -> Iterator[Finding]:
        in_attention, lines = set[Launch](), set[SourceLine]()
        expanding = set[Launch]()
        for engine in self._engines():
            for each in expanded(self._program, {x: self._ops[x] for x in engine}):
                expanding.update(each.launches)
                source = SourceLine(file=each.op.origin.file, line=each.op.origin.line)
                topic: _Topic = "expanded" if each.on_each_call else "folded"
                yield Finding(topic, source, self._why_expanded(each), each.launches)
        for found in (x for engine in self._engines() for x in attention.unfused(engine)):
            in_attention.update(found)
            lines.add(source := self._kernels[found.scores].source)
            yield Finding("unfused_attention", source, self._why_unfused(found), found)
        for launch, kernel in self._kernels.items():
            if kernel.is_f32_product and launch not in in_attention:
                if self._options.precision == "fp32":
                    reason = f"the precision is fp32. {_USE_HALF}"
                    yield Finding("f32_product", SourceLine(), reason, [launch])
                else:
                    yield Finding("f32_product", kernel.source, self._why_f32([launch]), [launch])
            elif kernel.kind == "move" and kernel.source not in lines and launch not in expanding:
                # Those go once it is fused.
                yield Finding("move", kernel.source, self._why_moved(launch), [launch])
            elif kernel.kind == "host_copy":
                yield Finding("host_copy", kernel.source, self._why_copied(launch), [launch])

    def _engines(self) -> Iterable[list[Launch]]:
        """One engine at a time, since two may use the same name for different buffers."""
        segments = defaultdict[int, list[Launch]](list)
        for launch, kernel in self._kernels.items():
            segments[kernel.segment].append(launch)
        return segments.values()

    def _why_expanded(self, found: Expanded) -> str:
        if self._options.is_refittable:
            return (
                "weights that can be refitted keep the module's form. "
                "Build without refit and strip_weights."
            )
        if found.op.is_a(o.Convolving):
            return (
                "a convolution reads them as they are only if its input is quantized too. "
                "Quantize both to int8 or to fp8, or keep its weights in half precision."
            )
        if self._options.quantize:
            return (
                "the builder did not fuse them with their product. Try another type, or leave "
                "them out with --keep-unquantized."
            )
        if found.in_bundle:
            return (
                "the builder fuses fewer forms of weights in the bundle. Build with "
                "--weight-storage engine, or use int8 or fp8 with just a scale for each output."
            )
        return (
            "the builder fuses one matrix of int4, or of int8 or fp8 with a scale for each output. "
            "Use one of those, or build the float model with --quantize."
        )

    def _noted(self, ops: Iterable[Op], *, on_attention: bool) -> str:
        """The first note's reason. A note says what happened and, after a colon, why."""
        notes = (note for op in ops for note in self._notes.get(op.origin, ()))
        chosen = (note for note in notes if note.startswith("Attention") == on_attention)
        return next(chosen, "").split(": ", 1)[-1]

    def _why_unfused(self, found: attention.Unfused) -> str:
        in_f32 = [x for x in (found.scores, found.values) if x.operand_type == "f32"]
        if in_f32 and self._options.precision == "fp32":
            return f"the operands are f32. {_USE_HALF}"
        if noted := self._noted((op for x in found for op in self._ops[x]), on_attention=True):
            return noted
        if in_f32:
            return f"the operands are f32, since {self._why_f32(in_f32)}"
        return (
            "the builder did not recognise the form. Write softmax(q @ k.T * scale + mask) @ v, "
            "and let nothing else read the scores."
        )

    def _why_f32(self, launches: Iterable[Launch]) -> str:
        products = [op for x in launches for op in self._ops[x] if op.is_a(o.Product)]
        for on_attention in (False, True):
            if noted := self._noted(products, on_attention=on_attention):
                return noted
        remedy = "" if self._options.tf32 else " Build with --tf32 to allow tensor cores."
        return f"the builder chose that type.{remedy}"

    def _why_moved(self, launch: Launch) -> str:
        types = {x.type for x in launch.inputs + launch.outputs}
        if "Cast" in launch.steps and "f32" in types and types & {"f16", "bf16"}:
            if any(
                x.type == "f32" and x.name in self._edges for x in launch.inputs + launch.outputs
            ):
                return "an f32 input or output is cast. Give it a half type in the module."
            if self._options.precision != "fp32" and self._options.activations == "fp32":
                return (
                    "values are cast between f32 and half. "
                    f"Build with --{self._options.precision} to keep them half."
                )
            return "values are cast between f32 and half. Keep fewer ops in f32."
        if "Tran" in launch.steps:
            return "values are transposed. Produce them in the layout that their reader takes."
        return (
            "values are cast, sliced, padded or copied. Look for a conversion, split or "
            "concatenation that the model can do without."
        )

    def _why_copied(self, launch: Launch) -> str:
        if launch.in_loop or any(op.is_a(o.While) for op in self._ops[launch]):
            return "the host tests a loop's condition at every step. Unroll a loop of fixed length."
        return (
            "the host needs a value to choose a branch or a size. Select between cheap results "
            "instead of branching, and keep sizes independent of data."
        )
