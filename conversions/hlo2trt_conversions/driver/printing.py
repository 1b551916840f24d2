"""The segments and their networks as text, for the option `print_after`."""

from collections.abc import Iterator

from hlo2trt.options import Options
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.network.printing import network_as_text
from hlo2trt_plan.graph.printing import as_text
from hlo2trt_plan.graph.ssa import Region
from hlo2trt_plan.pipeline import is_printed


def graphs(planned: Planned, options: Options) -> dict[str, str]:
    found = dict(planned.program.printed)
    if is_printed("segment", options):
        found["segment"] = "".join(_segments(planned))
    if is_printed("convert", options):
        found["convert"] = "".join(
            network_as_text(part.net, f"segment_{index}")
            for index, part in enumerate(planned.parts)
            if isinstance(part, Conversion)
        )
    return found


def _segments(planned: Planned) -> Iterator[str]:
    for index, segment in enumerate(planned.segments):
        body = Region([*segment.inputs.values()], segment.ops, [*segment.outputs.values()])
        name = f"segment_{index}_{'xla' if segment.in_fallback else 'tensorrt'}"
        yield as_text(body, name, [*segment.inputs])
