"""Ops that move elements. A `dynamic_*` op differs from its static twin only in where sizes are."""

from collections.abc import Sequence

from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import UNKNOWN
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, Shape, at_least, bounds, ceil_divide, product


def result_shape(at: Lowering, op: Written, sizes: Value | None) -> Shape:
    written = op.results[0].shape
    if UNKNOWN not in written:
        return written
    if sizes is None:
        raise at.refuse("its result has a dynamic size that nothing gives")
    found = at.sizes(sizes)
    for size, declared in zip(found, written):
        at.require_equal(size, size if declared == UNKNOWN else declared)
        require_size(at, size)
    return tuple(
        size if declared == UNKNOWN else declared for size, declared in zip(found, written)
    )


def require_size(at: Lowering, size: Dim) -> None:
    if bounds(size).hi < 0:
        raise at.invalid(f"gives a negative size, {size}")
    at.require(at_least(size), f"the size {size} must not be negative")


@lowers("reshape", "dynamic_reshape", "tensor.reshape")
def reshape(at: Lowering, op: Written, x: Value, sizes: Value | None = None) -> Value:
    shape = result_shape(at, op, sizes)
    have, want = x.type.size, product(shape)
    if isinstance(have, int) and isinstance(want, int) and have != want:
        raise at.invalid(f"cannot make {want} elements of {have}")
    at.require_equal(have, want)
    return emit.reshape(x, shape)


@lowers("tensor.cast", "shape.to_extent_tensor", "shape.index_to_size", "shape.size_to_index")
def cast(at: Lowering, op: Written, x: Value) -> Value:
    return x


@lowers("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(at: Lowering, op: Written, x: Value, sizes: Value | None = None) -> Value:
    shape, axes = result_shape(at, op, sizes), op.attrs["broadcast_dimensions"]
    kept = op.attrs.get("known_nonexpanding_dimensions", ())
    aligned: list[Dim] = [1] * len(shape)
    for index, (axis, size) in enumerate(zip(axes, x.shape)):
        if index in kept or 1 not in bounds(size):
            x = at.conform(x, replaced(x.shape, index, shape[axis]))
        at.require_broadcasts(x.shape[index], shape[axis])
        aligned[axis] = x.shape[index]
    ordered = emit.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    return emit.broadcast(emit.reshape(ordered, aligned), shape)


@lowers("broadcast")
def broadcast(at: Lowering, op: Written, x: Value) -> Value:
    return emit.broadcast(x, op.attrs["broadcast_sizes"] + x.shape)


@lowers("iota", "dynamic_iota")
def iota(at: Lowering, op: Written, sizes: Value | None = None) -> Value:
    shape, axis = result_shape(at, op, sizes), op.attrs["iota_dimension"]
    return emit.broadcast(emit.iota(shape[axis], op.result.dtype, axis, len(shape)), shape)


@lowers("tensor.empty")
def empty(at: Lowering, op: Written, *sizes: Value) -> Value:
    """Its contents are unspecified."""
    given = (at.sizes(size)[0] for size in sizes)
    shape = [next(given) if size == UNKNOWN else size for size in op.result.shape]
    for size in shape:
        require_size(at, size)
    return emit.full(shape, 0, op.result.dtype)


@lowers("transpose")
def transpose(at: Lowering, op: Written, x: Value) -> Value:
    return emit.transpose(x, op.attrs["permutation"])


@lowers("reverse")
def reverse(at: Lowering, op: Written, x: Value) -> Value:
    return emit.reverse(x, op.attrs["dimensions"])


@lowers("concatenate")
def concatenate(at: Lowering, op: Written, *parts: Value) -> Value:
    axis = op.attrs["dimension"]
    return emit.concatenate(at.alike(parts, but=axis), axis)


@lowers("slice")
def slice_(at: Lowering, op: Written, x: Value) -> Value:
    return _slice(at, x, op.attrs["start_indices"], op.attrs["limit_indices"], op.attrs["strides"])


def _slice(at: Lowering, x: Value, starts: Shape, limits: Shape, strides: Shape) -> Value:
    for start, limit, stride, size in zip(starts, limits, strides, x.shape):
        inside = (
            at_least(start) * at_least(limit, start) * at_least(size, limit) * at_least(stride, 1)
        )
        if inside == 0:
            raise at.invalid(f"cannot take {start}:{limit}:{stride} from an axis of size {size}")
        at.require(inside, f"the slice {start}:{limit} must lie within an axis of size {size}")
    shape = [ceil_divide(limit - start, by) for start, limit, by in zip(starts, limits, strides)]
    return emit.strided(x, starts, shape, strides)


@lowers("real_dynamic_slice")
def real_dynamic_slice(
    at: Lowering, op: Written, x: Value, start: Value, limit: Value, stride: Value
) -> Value:
    measurements, strides = at.measurements, at.sizes(stride)
    starts, limits = measurements.tentative(start), measurements.tentative(limit)
    spans = tuple(
        end - begin if written == UNKNOWN else (written - 1) * step + 1 if written else 0
        for begin, end, step, written in zip(starts, limits, strides, op.result.shape)
    )
    if not measurements.is_measured(starts) or measurements.is_measured(spans):
        return _slice(at, x, at.sizes(start), at.sizes(limit), strides)
    # Only the position comes from data. XLA clamps it, as for dynamic_slice.
    positions = [emit.narrow(start, 0, axis, 1) for axis in range(x.rank)]
    window = slice_at(x, positions, spans)
    return _slice(at, window, (0,) * x.rank, spans, strides)


@lowers("dynamic_slice")
def dynamic_slice(at: Lowering, op: Written, x: Value, *starts: Value) -> Value:
    for size, wanted in zip(x.shape, op.attrs["slice_sizes"]):
        at.require(at_least(size, wanted), f"a slice of {wanted} must fit an axis of size {size}")
    return slice_at(x, starts, op.attrs["slice_sizes"])


def slice_at(x: Value, starts: Sequence[Value], shape: Shape) -> Value:
    for axis in sorted(range(x.rank), key=lambda axis: starts[axis].array is None):
        if shape[axis] != x.shape[axis]:
            start = emit.reshape(emit.clamped(starts[axis], x.shape[axis] - shape[axis]), [1])
            if (known := emit.known_sizes(start)) is not None:
                x = emit.narrow(x, axis, known[0], shape[axis])
            else:
                x = emit.take(x, start + emit.iota(shape[axis], start.dtype), axis)
    return x


@lowers("pad")
def pad(at: Lowering, op: Written, x: Value, filler: Value) -> Value:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return _pad(at, x, filler, *(op.attrs[name] for name in names))


@lowers("dynamic_pad")
def dynamic_pad(at: Lowering, op: Written, x: Value, filler: Value, *amounts: Value) -> Value:
    return _pad(at, x, filler, *map(at.sizes, amounts))


def _pad(at: Lowering, x: Value, filler: Value, *amounts: Shape) -> Value:
    low, high, interior = amounts
    x = emit.dilate(x, filler, [gap + 1 for gap in interior])
    for size in map(sum, zip(low, x.shape, high)):
        require_size(at, size)
    return emit.pad(x, filler, low, high)


@lowers("set_dimension_size")
def set_dimension_size(at: Lowering, op: Written, x: Value, size: Value) -> Value:
    axis = op.attrs["dimension"]
    return emit.narrow(x, axis, 0, at.sizes(emit.clamped(size, x.shape[axis]))[0])
