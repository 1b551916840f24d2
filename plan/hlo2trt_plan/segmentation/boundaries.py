"""What the manifest says of the tensors between segments: formulas, bounds and lifetimes."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from hlo2trt.manifest import Assertion, Formula, SegmentInput, Size, TensorSpec
from hlo2trt.options import Bounds, Range
from hlo2trt_plan.analysis.bounds import at_point
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import (
    F8,
    F32,
    I8,
    I32,
    I64,
    U8,
    U32,
    U64,
    DType,
    TensorType,
    is_integer,
    is_small_float,
)
from hlo2trt_plan.program import Program
from hlo2trt_plan.segmentation.segments import Segment
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, of_atom, substitute, symbols
from hlo2trt_plan.sizes.extremes import extremes
from hlo2trt_plan.sizes.intervals import Interval


def engine_dtype(dtype: DType) -> DType:
    if is_small_float(dtype) and dtype != F8:
        return F32
    if not is_integer(dtype) or dtype in (I8, U8, I64):
        return dtype
    return I64 if dtype in (U32, U64) else I32


class Boundaries:
    def __init__(self, program: Program, segments: Sequence[Segment]) -> None:
        self._program, self._segments = program, segments
        graph, given = program.graph, program.bounds
        used = symbols(size for value in graph.body.arguments for size in value.shape).union(
            *(op.symbols for op in graph.body.ops if graph.measured)
        )
        named = {symbol.text: symbol for symbol in used}
        declared = {name for names in given.value_names.values() for name in names}
        known = segments[0].sizes if segments else given.sizes
        self.sizes: list[Size] = [
            s for name, s in known.items() if name in named or name in declared
        ]
        self.profiles = [
            {
                size.name: profile.get(size.name) or _whole(named[size.name].bounds)
                for size in self.sizes
            }
            for profile in given.profiles
        ]
        self._range = cache(self._range_of)

    def _range_of(self, size: Dim, index: int) -> Range:
        given = self.profiles[index]
        profile = {x.text: given[x.text] for x in symbols([size]) if x.text in given}
        span = extremes(size, {name: Interval(r.min, r.max) for name, r in profile.items()})
        usual = bounds(substitute(size, at_point(profile, "opt"))).lo
        return Range(min=min(span.lo, usual), opt=usual, max=max(span.hi, usual))

    def _bounds(self, sizes: Shape, index: int, least: int) -> Bounds:
        spans = [self._range(size, index) for size in sizes]
        low, usual, high = (
            [max(getattr(s, point), least) for s in spans] for point in ("min", "opt", "max")
        )
        return Bounds(min=low, opt=usual, max=high)

    def spec(self, name: str, value: Value, declared: DType | None = None) -> TensorSpec:
        """`declared` is the module's own type, where the graph's was narrowed."""
        profiles = range(len(self.profiles))
        return TensorSpec(
            name=name,
            dtype=(declared or value.dtype).name,
            engine_dtype=engine_dtype(value.dtype).name,
            shape=[_formula(size) for size in value.shape],
            max_shape=[max(self._range(size, i).max for i in profiles) for size in value.shape],
        )

    @property
    def inputs(self) -> list[TensorSpec]:
        program = self._program
        return [
            *map(
                self._declared,
                program.input_names,
                program.graph.body.arguments,
                program.reference.body.arguments,
            )
        ]

    @property
    def outputs(self) -> list[TensorSpec]:
        program = self._program
        return [
            *map(
                self._declared,
                program.output_names,
                program.graph.body.results,
                program.reference.body.results,
            )
        ]

    def _declared(self, name: str, value: Value, declared: Value) -> TensorSpec:
        """The graph may have narrowed or paired its type, or hold it in another layout."""
        pairs = declared.dtype.kind == "c" != value.dtype.kind
        shape = declared.shape if pairs or name in self._program.held else value.shape
        spec = self.spec(name, Value(TensorType(shape, value.dtype)), declared.dtype)
        return spec.model_copy(update={"pairs": pairs})

    @property
    def assertions(self) -> list[Assertion]:
        names = {size.name for size in self.sizes}
        return [
            Assertion(formula=str(each.test), message=str(each.origin.cause(each.message)))
            for each in self._program.requirements
            if {symbol.text for symbol in symbols([each.test])} <= names
        ]

    def segment_inputs(self, segment: Segment) -> list[SegmentInput]:
        return [
            SegmentInput(
                **dict(self.spec(name, value)),
                host=name in segment.host,
                size=symbol.text if (symbol := segment.host.get(name)) else None,
            )
            for name, value in segment.inputs.items()
        ]

    def segment_outputs(self, segment: Segment) -> list[TensorSpec]:
        return [self.spec(name, value) for name, value in segment.outputs.items()]

    def segment_profiles(self, segment: Segment) -> list[dict[str, Bounds]]:
        given, profiles = self._program.bounds, []
        for index in range(len(self.profiles)):
            profile = {}
            for name, value in segment.inputs.items():
                if name in segment.host:
                    symbol = segment.host[name]
                    values = (
                        [of_atom(symbol)]
                        if symbol
                        else map(given.variable, given.value_names[name])
                    )
                    profile[name] = self._bounds(tuple(values), index, np.iinfo(np.int64).min)
                elif symbols(value.shape):
                    profile[name] = self._bounds(value.shape, index, 0)
            profiles.append(profile)
        return profiles

    def freed_after(self, index: int) -> list[str]:
        """Inputs and intermediates that the segment is the last to touch."""
        segment, kept = self._segments[index], set(self._program.output_names)
        kept.update(name for later in self._segments[index + 1 :] for name in later.inputs)
        touched = [name for name in segment.inputs if not segment.host.get(name)] + [
            *segment.outputs
        ]
        return [name for name in touched if name not in kept]


def _formula(size: Dim) -> Formula:
    return size if isinstance(size, int) else str(size)


def _whole(span: Interval) -> Range:
    """A size that is read from data has no usual value; the largest is the safest to tune for."""
    return Range(min=span.lo, opt=span.hi, max=span.hi)
