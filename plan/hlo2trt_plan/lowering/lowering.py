"""Walks a module's functions, inlining calls and handing each op to its lowering."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

from hlo2trt.errors import InvalidModuleError, LimitExceededError, UnsupportedError
from hlo2trt_plan.analysis.equalities import Equalities
from hlo2trt_plan.graph.module import Module, Written, written
from hlo2trt_plan.graph.origin import Origin, Place
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import UNKNOWN, Array, TensorType
from hlo2trt_plan.limits import require_holdable
from hlo2trt_plan.lowering import quantized
from hlo2trt_plan.lowering.measuring import Measurements
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, equal, maximum, minimum

Lower = Callable[..., Value | Sequence[Value]]
"""Called with the lowering, the op as written, and its lowered operands."""
_L = TypeVar("_L", bound=Lower)
LOWERINGS: dict[str, Lower] = {}


def lowers(*names: str) -> Callable[[_L], _L]:
    """Names without a dialect are StableHLO's."""

    def register(function: _L) -> _L:
        LOWERINGS.update((x if "." in x else f"stablehlo.{x}", function) for x in names)
        return function

    return register


class Lowering:
    def __init__(
        self,
        module: Module,
        equalities: Equalities,
        measurements: Measurements,
        origin: Origin | None = None,
    ) -> None:
        """`origin`, if given, stands for that of every op."""
        self.module, self.equalities, self.measurements = module, equalities, measurements
        self.values: dict[Value, Value] = {}
        self.highest_precision = False
        """Whether some product asks for it."""
        self.weights: dict[object, list[Array]] = {}
        self.caches: set[Value] = set()
        """The arguments that are state, and so may be updated in place."""
        self.unseen_settings: dict[str, Mapping[str, Any]] = {}
        """For each custom call that the options define, what its first call has and it lacks."""
        self._origin = origin
        self._callers = defaultdict[Region, set[Place]](set)
        self._broadcasts: set[tuple[Dim, Dim]] = set()
        """Pairs whose first is known to be 1 or the second. They keep formulas from growing."""
        self.op_count = self._depth = 0

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        builder = active.get()
        if self._depth >= builder.limits.nesting:
            raise LimitExceededError(
                f"Calls and regions nest more than {builder.limits.nesting} deep, or recurse "
                "(HLO2TRT_MAX_NESTING)."
            )
        self.op_count += len(region.ops) + 1
        if self.op_count > builder.limits.ops:
            raise LimitExceededError(
                f"Inlined, the module has over {builder.limits.ops} ops (HLO2TRT_MAX_OPS)."
            )
        self._depth, caller = self._depth + 1, builder.origin
        self._bind(region.arguments, arguments)
        (callers := self._callers[region]).add(caller.place)
        for op in written(region):
            # Older JAX gives the ops of its own functions the line of whichever call came first.
            own = Origin(op.name, target=op.origin.target, stated=op.origin.stated)
            own = own if op.origin.line and op.origin.place in callers else op.origin
            builder.origin = self._origin or own.inside(caller)
            self._bind(op.results, self._lower(op, [self.values[x] for x in op.operands]))
        self._depth, builder.origin = self._depth - 1, caller
        return [self.values[result] for result in region.results]

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        return self.inline(self.function(name), arguments)

    def function(self, name: str) -> Region:
        if name not in self.module.functions:
            raise self.invalid(f"calls {name}, which has no body")
        return self.module.functions[name]

    def scalar_region(self, region: Region) -> Region:
        types = [TensorType((), argument.dtype) for argument in region.arguments]
        return active.get().region(types, lambda *arguments: self.inline(region, arguments))

    def sizes(self, value: Value) -> Shape:
        return self.measurements.sizes(value)

    def require(self, test: Dim, message: str) -> None:
        self.equalities.require(test, message, active.get().origin)

    def require_equal(self, a: Dim, b: Dim) -> None:
        if a != b:
            origin = active.get().origin
            self.equalities.require_equal(a, b, f"{origin.op} needs {a} to equal {b}", origin)

    def conform(self, x: Value, shape: Sequence[Dim]) -> Value:
        """`x`, which the op's definition says has this shape. UNKNOWN sizes say nothing."""
        if x.shape == shape:
            return x
        if x.rank != len(shape):
            raise self.invalid(f"gets {x.type} where its type has rank {len(shape)}")
        wanted = [have if want == UNKNOWN else want for have, want in zip(x.shape, shape)]
        for have, want in zip(x.shape, wanted):
            self.require_equal(have, want)
            if isinstance(have, int) and isinstance(want, int) and have != want:
                raise self.invalid(f"gets {x.type} where it needs size {want} in place of {have}")
        return emit.reshape(x, wanted)

    def alike(self, values: Sequence[Value], but: int | None = None) -> list[Value]:
        """Values that must have one shape, except along `but`. Numbers win over formulas."""
        shape = [
            UNKNOWN if axis == but else next((s for s in sizes if isinstance(s, int)), sizes[0])
            for axis, sizes in enumerate(zip(*(x.shape for x in values)))
        ]
        return [self.conform(x, shape) for x in values]

    def broadcast_shape(self, shapes: Sequence[Shape]) -> Shape:
        """NumPy's rule, for sizes that may turn out to be 1 only at run time."""
        rank = max(map(len, shapes), default=0)
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
        return tuple(reduce(self._broadcast_size, column) for column in columns)

    def _broadcast_size(self, a: Dim, b: Dim) -> Dim:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        if (a, b) in self._broadcasts or (b, a) in self._broadcasts:
            return b if (a, b) in self._broadcasts else a
        if 1 in bounds(a) and 1 in bounds(b):
            size = maximum(a, b) * minimum(minimum(a, b), 1)  # the larger, unless one is 0
        else:
            size = b if 1 in bounds(a) else a
        self.require_broadcasts(a, size)
        self.require_broadcasts(b, size)
        return size

    def require_broadcasts(self, size: Dim, full: Dim) -> None:
        if 1 not in bounds(size):
            self.require_equal(size, full)
        elif size not in (1, full):
            self._broadcasts.add((size, full))
            message = f"{active.get().origin.op} needs {size} to be 1 or {full}"
            self.require(equal((size - 1) * (size - full)), message)

    def refuse(self, reason: str) -> Exception:
        origin = active.get().origin.own
        return UnsupportedError.because(origin.cause(f"{origin.op} is not supported: {reason}."))

    def invalid(self, fault: str) -> Exception:
        origin = active.get().origin
        return InvalidModuleError.because(origin.cause(f"{origin.op} {fault}."))

    def _lower(self, op: Written, operands: Sequence[Value]) -> Sequence[Value]:
        if op.name not in LOWERINGS:
            raise self.refuse("it is no op of StableHLO, CHLO, or the shape arithmetic around them")
        if quantized.computes_on_quantized(op):
            floats = [*map(quantized.dequantize, operands, op.operands)]
            return [
                *map(quantized.quantize, self._lower(quantized.expressed(op), floats), op.results)
            ]
        found = LOWERINGS[op.name](self, op, *operands)
        return [found] if isinstance(found, Value) else found

    def _bind(self, olds: Sequence[Value], lowered: Sequence[Value]) -> None:
        if [x.dtype for x in olds] != [x.dtype for x in lowered]:
            raise self.invalid("has operands or results of the wrong number or type")
        for old, new in zip(olds, lowered):
            require_holdable(new.shape)
            self.values[old] = self.conform(new, old.shape)
