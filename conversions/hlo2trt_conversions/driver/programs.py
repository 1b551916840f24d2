"""From a request's sources to programs that agree on their state and share their weights."""

from collections.abc import Sequence

from hlo2trt.errors import InvalidBoundsError, InvalidModuleError, UnsupportedError
from hlo2trt_conversions.driver import checking
from hlo2trt_conversions.driver.constants import require_foldable
from hlo2trt_conversions.driver.quantizing import Quantizing
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.entries.selection import keeps_weights_outside
from hlo2trt_plan.graph.types import I4
from hlo2trt_plan.pipeline import Measure, optimise
from hlo2trt_plan.program import Program
from hlo2trt_plan.segmentation.segments import with_copies
from hlo2trt_plan.sharing.scales import fix_scales
from hlo2trt_plan.sharing.state import hold_state, with_aliases
from hlo2trt_plan.sharing.uses import LARGEST_KEPT
from hlo2trt_plan.sharing.weights import Store, store_weights


def prepared(
    source: Source,
    measures: Sequence[Measure | None] = (),
    quantizing: Quantizing | None = None,
) -> tuple[list[Program], Store]:
    sources, options, store = source.every, source.asked, Store()
    measures = measures or [None] * len(sources)
    programs = [*map(_optimised, sources, measures)]
    if fix_scales([each.module for each in sources], programs):
        programs = [*map(_optimised, sources, measures)]
    programs = hold_state((quantizing or Quantizing(source))(programs), source.limits)
    if keeps_weights_outside(options, sum(len(each.profiles) for each in sources)):
        programs = store_weights(programs, store, source.limits, every_constant=options.simulatable)
    for program in programs if options.simulatable and not options.quantize else ():
        _require_one_copy(program)
    return [with_copies(with_aliases(program)) for program in programs], store


def _optimised(source: Source, measure: Measure | None) -> Program:
    if not source.module.main.results:
        raise InvalidModuleError(f"The function {source.module.entry} returns nothing.")
    try:
        program = optimise(source.module, source.options, source.limits, measure=measure)
    except (InvalidBoundsError, InvalidModuleError) as error:
        # The bounds of several profiles name their own entries.
        if not source.needs_runner or len(source.profiles) > 1:
            raise
        raise error.about(f"Entry {source.side.entries[0]}") from None
    require_foldable(program.graph.body, source.limits)
    checking.require_known_outputs(source.options, program.output_names)
    return program


def _require_one_copy(program: Program) -> None:
    for op in program.graph.body.ops:
        if any(
            x.array is not None and x.dtype == I4 and x.array.size > LARGEST_KEPT
            for x in op.results
        ):
            raise UnsupportedError.because(
                op.origin.cause("int4 weights stay in the engine, so simulatable would copy them.")
            )
