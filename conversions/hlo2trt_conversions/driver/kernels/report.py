"""Joins the builder's list with the graph: each kernel's source lines, bytes and arithmetic."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hlo2trt.kernels import Kernel, KernelReport, KernelTotals, SourceLine
from hlo2trt.options import Options
from hlo2trt_conversions.driver import targets
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.kernels import arithmetic
from hlo2trt_conversions.driver.kernels.advice import Adviser
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.network.kernels.listing import Launch, parse
from hlo2trt_conversions.network.kernels.sizing import Sizing
from hlo2trt_conversions.network.kernels.traffic import bytes_moved
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op

log = logging.getLogger("hlo2trt.build")


def of_network(listing: str, network: Any) -> KernelReport:
    """For a network from elsewhere, such as the ONNX parser's: no sources and no arithmetic."""
    launches = parse(listing, network)
    moved = bytes_moved(launches)
    kernels = [_kernel(0, launch, {}, moved.get(launch)) for launch in launches]
    return KernelReport(totals=_totals(kernels), kernels=kernels)


def of_build(
    planned: Planned, listings: Mapping[int, str], options: Options, profile: int = 0
) -> KernelReport | None:
    """`listings` has the builder's list for each segment that is an engine."""
    if options.backend != "tensorrt-rtx" or not options.record_kernels:
        return None
    try:
        return _of_segments(planned, listings, options, profile)
    except Exception as error:  # The list's form is undocumented, and the engine is still good.
        log.warning("The builder's list of kernels could not be read: %r", error)
        return None


def _of_segments(
    planned: Planned, listings: Mapping[int, str], options: Options, profile: int
) -> KernelReport:
    profiles = planned.boundaries.profiles
    sizing, kernels, ops = (
        Sizing(profiles[profile]),
        dict[Launch, Kernel](),
        dict[Launch, list[Op]](),
    )
    for index, listing in listings.items():
        part = planned.parts[index]
        assert isinstance(part, Conversion)
        is_dynamic = any(planned.boundaries.segment_profiles(part.segment))
        launches = parse(listing, part.net.definition, len(profiles) if is_dynamic else 1, profile)
        ops |= (own := _ops(launches, part))
        moved, flops = bytes_moved(launches, sizing.elements(own)), _flops(own, sizing)
        kernels |= {x: _kernel(index, x, flops[x], moved.get(x)) for x in launches}
    listed = [*kernels.values()]
    return KernelReport(
        totals=_totals(listed),
        kernels=listed,
        sizes=sizing.sizes,
        tf32=options.tf32 and not planned.program.highest_precision,
        compute_capabilities=targets.of_program(planned, options),
        advice=Adviser(kernels, ops, planned.program, options).advice(),
        caveats=[*_caveats(planned, listed, sizing.sizes, len(profiles) > len(options.entries))],
    )


def _ops(launches: Sequence[Launch], conversion: Conversion) -> dict[Launch, list[Op]]:
    """A kernel that the builder adds of itself belongs with its inputs' writers, or its reader."""
    net, found = conversion.net, dict[Launch, list[Op]]()
    writers: dict[str, list[Op]] = {}
    constant = net.trt.LayerType.CONSTANT
    for launch in launches:
        # A constant is shared, so says nothing of where a kernel came from.
        layers = [i for i in sorted(launch.layers) if net.layer_type(i) != constant]
        listed = [op for i in layers if (op := conversion.owners.get(i))]
        # Every kernel in a loop or a branch lists that too.
        own = [op for op in listed if not op.is_a(o.While, o.Case)] or listed
        own = own or [op for x in launch.inputs for op in writers.get(x.name, ())]
        found[launch] = [*dict.fromkeys(own)]
        writers.update((x.name, found[launch]) for x in launch.outputs)
    readers: dict[str, list[Op]] = {}
    for launch in reversed(launches):
        later = (readers[x.name] for x in launch.outputs if x.name in readers)
        found[launch] = found[launch] or next(later, [])
        readers.update((x.name, found[launch]) for x in launch.inputs)
    return found


def _flops(ops: Mapping[Launch, list[Op]], sizing: Sizing) -> dict[Launch, dict[Op, int]]:
    """An op's arithmetic is shared among its kernels; a product's, among those that multiply."""
    homes = defaultdict[Op, list[Launch]](list)
    for launch, own in ops.items():
        for op in own if launch.kind not in ("move", "host_copy") else ():
            homes[op].append(launch)
    shares = {launch: dict.fromkeys(own, 0) for launch, own in ops.items()}
    for op, launches in homes.items():
        if op.is_a(o.Product):
            launches = [launch for launch in launches if launch.operand_type] or launches
        for launch in launches:
            shares[launch][op] = sizing.number(arithmetic.flops(op)) // len(launches)
    return shares


def _kernel(segment: int, launch: Launch, flops: Mapping[Op, int], moved: int | None) -> Kernel:
    lines = Counter[tuple[str | None, int | None]]()
    for op, count in flops.items():
        if op.origin.line:
            lines[op.origin.file, op.origin.line] += count
    return Kernel(
        segment=segment,
        name=launch.name,
        kind=launch.kind,
        reads=[*map(str, launch.reads)],
        writes=[*map(str, launch.outputs)],
        operand_type=launch.operand_type,
        bytes=moved,
        flops=sum(flops.values()),
        in_loop=launch.in_loop,
        ops=[*dict.fromkeys(op.name for op in flops)],
        sources=[SourceLine(file=file, line=line) for (file, line), _ in lines.most_common()],
    )


def _totals(kernels: Sequence[Kernel]) -> KernelTotals:
    kinds = Counter(kernel.kind for kernel in kernels)
    return KernelTotals(
        kernels=len(kernels),
        bytes=sum(kernel.bytes or 0 for kernel in kernels),
        unsized_kernels=sum(kernel.bytes is None for kernel in kernels),
        flops=sum(kernel.flops for kernel in kernels),
        f32_products=sum(kernel.is_f32_product for kernel in kernels),
        fused_attentions=kinds["attention"],
        moves=kinds["move"],
        host_copies=kinds["host_copy"],
    )


def _caveats(
    planned: Planned, kernels: Sequence[Kernel], sizes: Mapping[str, int], has_more_profiles: bool
) -> Iterator[str]:
    if sizes:
        usual = ", ".join(f"{name}={size}" for name, size in sizes.items())
        yield f"Dynamic sizes are inferred from the module's shapes, at {usual}."
    if unsized := sum(kernel.bytes is None for kernel in kernels):
        yield (
            f"The bytes of {unsized} of the {len(kernels)} kernels are unknown and left out: "
            "they have dynamic sizes that the builder does not tell."
        )
    if any(kernel.in_loop for kernel in kernels):
        yield "A loop's body is counted once, however often it runs."
    if any(op.is_a(o.Case) for op in planned.program.graph.body.walk()):
        yield "Every branch of a conditional is counted."
    if has_more_profiles:
        yield "Only the first shape profile's kernels are listed."
    if in_xla := [str(i) for i, segment in enumerate(planned.segments) if segment.in_fallback]:
        yield f"What runs in XLA is left out: segment {', '.join(in_xla)}."
