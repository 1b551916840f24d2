"""The stages before segmentation, in order: from a module and its options to one graph."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import Names, Options, Printed
from hlo2trt_plan.analysis.bounds import Input, InputBounds
from hlo2trt_plan.analysis.deciding import deciding_inputs
from hlo2trt_plan.analysis.explaining import explaining
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.entries.forcing import forced_names
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.printing import as_text, module_as_text
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.lowering.canonical import canonical
from hlo2trt_plan.lowering.padding.padding import padded
from hlo2trt_plan.lowering.pairs.pairing import complex_values, paired
from hlo2trt_plan.precision import narrowing, projections
from hlo2trt_plan.precision.keeping import Keeping, Peaks
from hlo2trt_plan.precision.mixed import in_half, uses_half
from hlo2trt_plan.precision.positions_first import positions_first
from hlo2trt_plan.precision.quantized import scales
from hlo2trt_plan.precision.quantized.fusing import fused
from hlo2trt_plan.program import Program
from hlo2trt_plan.raising import PATTERNS, convolution
from hlo2trt_plan.simplify import emit, slices, transposes
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import BASIC, Rebuild
from hlo2trt_plan.simplify.rules import Rules

Measure = Callable[[Program], Peaks]
"""Runs a program on samples."""


def inputs_of(module: Module, options: Options) -> list[Input]:
    names = _names(options.input_names, len(module.inputs), "in")
    return [
        Input(name, module.main.arguments[position].type, module.annotations[position])
        for name, position in zip(names, module.inputs)
    ]


def optimise(
    module: Module,
    options: Options,
    limits: Limits = Limits(),
    *,
    watch: bool = False,
    measure: Measure | None = None,
) -> Program:
    """With `watch`, the graph remembers which of its values stand for those of the reference.

    `measure` is given the program while it is still in f32, if its ranges can decide anything.
    """
    inputs = inputs_of(module, options)
    outputs = _names(options.output_names, len(module.main.results), "out")
    names = Counter([*(each.name for each in inputs), *outputs])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InvalidOptionsError(f"The name {repeated[0]} is given to two tensors.")
    printed: dict[str, str] = {}

    def after(stage: Printed, graph: Graph) -> Graph:
        if is_printed(stage, options):
            printed[stage] = as_text(graph.body, module.entry, [each.name for each in inputs])
        return graph

    def remedy() -> str:
        deciding = (inputs[index].name for index in sorted(deciding_inputs(module, limits)))
        names = " and ".join(name for name in deciding if name not in bounds.value_names)
        return f"It lacks `value_bounds` for {names}, which would avoid that. " * bool(names)

    if is_printed("read", options):
        printed["read"] = module_as_text(module)
    bounds = InputBounds(inputs, options)
    with explaining(bounds, options, lambda wider: canonical(module, wider, limits)):
        lowered = canonical(module, bounds, limits)
    graph = lowered.graph
    if watch:
        graph = replace(graph, watched={x: x for op in graph.body.ops for x in op.results})

    narrowings = {} if options.keep_f64 else narrowing.narrowings(graph, asked=options.narrow_f64)
    first = Rebuild(narrowing.narrowed) if narrowings else Rebuild()
    graph = replace(graph, departures=graph.departures | narrowings)
    of_complex = {op.origin for op in graph.body.walk() if any(complex_values(op))}
    if narrowings and (of_complex or options.complex_as_pairs):  # only complex64 is paired
        graph, first = first.graph(graph, BASIC, limits), Rebuild()
    graph = paired(graph, forced_names(options), limits, signature=options.complex_as_pairs)
    graph = after("lower", padded(graph, lowered.requirements, limits, remedy))
    products = (op for op in graph.body.walk() if op.is_a(o.MatMul)) if of_complex else ()
    transforms = any(op.origin.op == o.Fft.name for op in products)

    patterns = Rules(BASIC, PATTERNS, *[_FAST_TOP_K] * options.fast_top_k)
    graph = after("raise", first.graph(graph, patterns, limits))
    layout = [transposes.rules, convolution.rules, slices.rules]
    to_f16 = options.precision == "fp16"
    layout.append(scales.rules(to_f16=to_f16, refittable=options.is_refittable))
    if uses_half(graph, options):
        layout.append(projections.rules(rounds=options.precision != "fp32"))
    graph = after("simplify", Rebuild().graph(graph, Rules(BASIC, *layout), limits))
    program = Program(
        graph,
        lowered.graph,
        bounds,
        lowered.requirements,
        outputs,
        lowered.highest_precision or transforms,
        bool(narrowings),
        printed,
        module.state,
    )
    if uses_half(graph, options):
        may_overflow = (options.precision, options.activations) == ("fp16", "half")
        peaks = measure(program) if measure and may_overflow else {}
        graph = positions_first(
            in_half(graph, options, Keeping(options.keep_fp32, peaks, of_complex), limits), limits
        )
    return replace(program, graph=after("precision", fused(graph, options, limits)))


def is_printed(stage: Printed, options: Options) -> bool:
    return stage in options.print_after or "all" in options.print_after


def _names(given: Names | None, count: int, prefix: str) -> list[str]:
    """An entry's own options list them."""
    return [*given] if given else [f"{prefix}{index}" for index in range(count)]


_FAST_TOP_K = Rules()


@_FAST_TOP_K.on(o.TopK)
def _in_any_order(op: Op[o.TopK], x: Value) -> Sequence[Value] | None:
    if not op.kind.exact or op.kind.smallest:
        return None
    active.get().depart("Ties and NaN come in any order, as the options ask.")
    return emit.top_k(x, op.result.shape[-1], exact=False)
