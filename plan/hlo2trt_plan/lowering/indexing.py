"""Gather and scatter, in all their forms, as one index into the indexed axes merged together."""

from collections.abc import Mapping, Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Region, Value, Verbatim
from hlo2trt_plan.graph.types import BOOL, I32, I64
from hlo2trt_plan.lowering import caches
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.counting import counts_along
from hlo2trt_plan.sizes.expressions import Dim, Shape, at_least, bounds, product, static
from hlo2trt_plan.sizes.intervals import TRUE

_MOST_PIECES = 256


def _starts(indices: Value, numbers: Verbatim, field: str) -> tuple[dict[int, Value], Shape]:
    """The start along each indexed axis of the operand, and the batch shape that each has."""
    (vector,) = numbers.numbers("index_vector_dim") or (0,)
    batch, axes = replaced(indices.shape, vector), numbers.numbers(field)
    if vector == indices.rank:
        return dict.fromkeys(axes, indices), batch
    parts = (emit.narrow(indices, vector, index, 1) for index in range(len(axes)))
    return {axis: emit.reshape(part, batch) for axis, part in zip(axes, parts)}, batch


def _batch_starts(
    at: Lowering, x: Value, batch: Shape, numbers: Verbatim, own: str, theirs: str
) -> dict[int, Value]:
    (vector,) = numbers.numbers("index_vector_dim") or (0,)
    starts = {}
    for axis, position in zip(numbers.numbers(own), numbers.numbers(theirs)):
        position -= position > vector
        at.require_equal(x.shape[axis], batch[position])
        starts[axis] = emit.iota(batch[position], axis=position, rank=len(batch))
    return starts


def _merged_index(
    shape: Shape, axes: Sequence[int], starts: Mapping[int, Value], window: Shape, batch: Shape
) -> Value:
    """Positions in `axes` merged. Its axes are the batch's, then the window's that are not 1."""
    spans = [axis for axis in axes if window[axis] != 1]
    rank, count = len(batch) + len(spans), product(shape[axis] for axis in axes)
    wide = emit.index_type(count) == I64 or any(start.dtype == I64 for start in starts.values())
    dtype = I64 if wide else I32
    index = offsets = emit.full((1,) * rank, 0, dtype)
    for place, axis in enumerate(axes):
        stride = product(shape[later] for later in axes[place + 1 :])
        if axis in starts:
            start = emit.convert(starts[axis], dtype)
            index += emit.reshape(start, start.shape + (1,) * (rank - start.rank)) * stride
        if axis in spans:
            offsets += emit.iota(window[axis], dtype, len(batch) + spans.index(axis), rank) * stride
    return emit.broadcast(index + offsets, (*batch, *(window[axis] for axis in spans)))


@lowers("gather", "dynamic_gather")
def gather(
    at: Lowering, op: Written, x: Value, indices: Value, sizes: Value | None = None
) -> Value:
    numbers = op.attrs["dimension_numbers"]
    window = op.attrs["slice_sizes"] if sizes is None else at.sizes(sizes)
    given, batch = _starts(indices, numbers, "start_index_map")
    for size, wanted in zip(x.shape, window):
        at.require(at_least(size, wanted), f"a slice of {wanted} must fit an axis of size {size}")
    starts = {
        axis: emit.clamped(start, x.shape[axis] - window[axis])
        for axis, start in given.items()
        if window[axis] != x.shape[axis]
    }
    starts |= _batch_starts(
        at, x, batch, numbers, "operand_batching_dims", "start_indices_batching_dims"
    )
    axes = sorted(starts)
    before = list(range(axes[0])) if axes else []
    after = [axis for axis in range(len(before), x.rank) if axis not in starts]

    # Batch axes are labelled -1, -2, ... and the window's by their axis in the operand.
    batch_labels = [-1 - index for index in range(len(batch))]
    size_of = dict(zip(batch_labels, batch)) | dict(enumerate(window))
    dropped = numbers.numbers("collapsed_slice_dims") + numbers.numbers("operand_batching_dims")
    offsets, batches = (a for a in range(x.rank) if a not in dropped), iter(batch_labels)
    offset_dims = numbers.numbers("offset_dims")
    wanted = [next(offsets if a in offset_dims else batches) for a in range(op.result.rank)]
    if any(size_of[label] == 0 for label in wanted):
        return emit.full([size_of[label] for label in wanted], 0, x.dtype)

    trimmed = [x.shape[axis] if axis in starts else window[axis] for axis in range(x.rank)]
    x = emit.strided(x, (0,) * x.rank, trimmed, (1,) * x.rank)
    index = _merged_index(x.shape, axes, starts, window, batch)
    table = _merge(x, before, axes, after)
    taken = emit.take(table, index, len(before))
    have = [label for label in before + batch_labels + axes + after if size_of[label] != 1]
    order = [have.index(label) for label in wanted if label in have]
    taken = emit.transpose(emit.reshape(taken, [size_of[label] for label in have]), order)
    return emit.reshape(taken, [size_of[label] for label in wanted])


def _merge(x: Value, before: list[int], axes: list[int], after: list[int]) -> Value:
    def sizes(group: list[int]) -> list[Dim]:
        return [x.shape[axis] for axis in group]

    ordered = emit.transpose(x, before + axes + after)
    return emit.reshape(ordered, [*sizes(before), product(sizes(axes)), *sizes(after)])


@lowers("torch_index_select")
def torch_index_select(at: Lowering, op: Written, x: Value, indices: Value) -> Value:
    axis, count = op.attrs["dim"] % x.rank, op.attrs["batch_dims"]
    count += indices.rank * (count < 0)
    if not 0 <= count <= min(axis, indices.rank):
        raise at.invalid("has more batch dimensions than come before its axis")
    places = emit.clamped(indices, x.shape[axis] - 1)
    if not count:
        return emit.take(x, places, axis)
    outer, own = x.shape[:axis], indices.shape[count:]
    places = at.conform(places, outer[:count] + own)
    dtype = emit.index_type(height := product(x.shape[: axis + 1]))
    places = emit.reshape(emit.convert(places, dtype), outer[:count] + (1,) * (axis - count) + own)
    places += emit.reshape(
        emit.iota(product(outer), dtype) * x.shape[axis], outer + (1,) * len(own)
    )
    return emit.take(emit.reshape(x, (height, *x.shape[axis + 1 :])), places)


@lowers("scatter")
def scatter(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    count, numbers = len(op.results), op.attrs["scatter_dimension_numbers"]
    targets, updates = at.alike(operands[:count]), at.alike(operands[count + 1 :])
    shape, window_dims = targets[0].shape, numbers.numbers("update_window_dims")
    given, batch = _starts(operands[count], numbers, "scatter_dims_to_operand_dims")

    dropped = numbers.numbers("inserted_window_dims") + numbers.numbers("input_batching_dims")
    spans = (updates[0].shape[axis] for axis in window_dims)
    window = tuple(1 if axis in dropped else next(spans) for axis in range(len(shape)))
    order = [axis for axis in range(updates[0].rank) if axis not in window_dims] + [*window_dims]
    updates = [emit.transpose(update, order) for update in updates]
    updates = [at.conform(update, batch + update.shape[len(batch) :]) for update in updates]

    starts = {axis: emit.as_index(start) for axis, start in given.items()}
    inside = emit.full((1,) * len(batch), True, BOOL)
    for axis, start in starts.items():
        inside &= (start >= 0) & (start <= shape[axis] - window[axis])
    if emit.range_of(inside) != TRUE and any(window[axis] != 1 for axis in starts):
        active.get().depart(
            "A window that lies partly outside the operand is skipped whole, as XLA does; "
            "the spec would update the part inside."
        )
    batching = _batch_starts(
        at, targets[0], batch, numbers, "input_batching_dims", "scatter_indices_batching_dims"
    )
    repeats = product(batch) != product(shape[axis] for axis in batching)
    dtypes = [result.dtype for result in op.results]
    body = at.scalar_region(op.regions[0])
    only_stores = count == 1 and [*body.results] == [body.arguments[1]]
    if targets[0] in at.caches and only_stores and dtypes == [targets[0].dtype]:
        if found := _into_cache(targets[0], updates[0], starts | batching, inside, batch, window):
            return [found]
    return _scatter(
        [*map(emit.convert, targets, dtypes)],
        starts | batching,
        inside,
        [*map(emit.convert, updates, dtypes)],
        (batch, window),
        body,
        unique=op.attrs.get("unique_indices", False) or not repeats,
    )


def _into_cache(
    cache: Value,
    update: Value,
    starts: Mapping[int, Value],
    inside: Value,
    batch: Shape,
    window: Shape,
) -> Value | None:
    """If there is one window, or one for each index of the first axis, in order."""
    count = product(batch)
    if count != 1:
        if (count, window[0]) != (cache.shape[0], 1) or 0 not in starts or count not in batch:
            return None
        if not counts_along(emit.broadcast(starts[0], batch), batch.index(count)):
            return None
        window = (count, *window[1:])
    return caches.updated(cache, emit.reshape(update, window), starts, inside)


def _scatter(
    targets: Sequence[Value],
    starts: Mapping[int, Value],
    inside: Value,
    updates: Sequence[Value],
    layout: tuple[Shape, Shape],
    body: Region,
    *,
    unique: bool,
) -> Sequence[Value]:
    """`layout` is the batch and window shapes; the updates hold their elements in that order."""
    shape, (batch, window) = targets[0].shape, layout
    if 0 in shape or 0 in batch + window:
        return targets
    axes = [axis for axis in range(len(shape)) if axis in starts or window[axis] != shape[axis]]
    if unique and axes:  # more indices cost less than transposing the whole operand twice
        axes = list(range(axes[-1] + 1))
    rest = [axis for axis in range(len(shape)) if axis not in axes]
    rows = _merged_index(shape, axes, starts, window, batch)
    tables = [_merge(x, [], axes, rest) for x in targets]
    height, count = tables[0].shape[0], rows.type.size
    inside = emit.reshape(inside, inside.shape + (1,) * (rows.rank - inside.rank))
    rows = emit.reshape(emit.select(inside, rows, height), [count])
    skips = emit.range_of(inside) != TRUE
    emit.assume(rows, 0, bounds(height).hi - (not skips))

    updates = [emit.reshape(x, (product(batch), *window)) for x in updates]
    updates = [emit.transpose(x, [0, *(1 + axis for axis in axes + rest)]) for x in updates]
    updates = [emit.reshape(x, (count, *tables[0].shape[1:])) for x in updates]
    results = emit.scatter(tables, rows, updates, body, unique=unique, skips=skips)
    results = [emit.reshape(x, [shape[axis] for axis in axes + rest]) for x in results]
    return [emit.transpose(x, emit.inverse(axes + rest)) for x in results]


@lowers("dynamic_update_slice")
def dynamic_update_slice(
    at: Lowering, op: Written, x: Value, update: Value, *given: Value
) -> Value:
    starts = {}
    for axis, (size, span) in enumerate(zip(x.shape, update.shape)):
        at.require(at_least(size, span), f"an update of {span} must fit an axis of size {size}")
        if span != size:
            starts[axis] = emit.clamped(given[axis], size - span)
    if not starts:
        return update
    inside = emit.full((), True, BOOL)
    if x in at.caches and (found := caches.updated(x, update, starts, inside)):
        return found
    (axis, start), *others = starts.items()
    if not others and start.scalar is not None:
        end = start.scalar + update.shape[axis]
        head, tail = _pieces(x, axis, 0, start.scalar), _pieces(x, axis, end, x.shape[axis])
        return emit.concatenate([*head, update, *tail], axis)
    body = emit.combining([x.dtype], lambda _, new: [new])
    return _scatter([x], starts, inside, [update], ((), update.shape), body, unique=True)[0]


def _pieces(x: Value, axis: int, start: Dim, end: Dim) -> list[Value]:
    """A span of `x`, from the parts that it joins, so that many updates make one concatenation."""
    joined = x.made_by(o.Concatenate)
    parts = joined.operands if joined and joined.kind.axis == axis else ()
    numbers = static([start, end, *(part.shape[axis] for part in parts)])
    if not numbers or not 0 < len(parts) <= _MOST_PIECES:
        return [emit.narrow(x, axis, start, end - start)]
    (low, high, *sizes), pieces = numbers, []
    for part, size in zip(parts, sizes):
        if (count := min(high, size) - max(low, 0)) > 0:
            pieces.append(emit.narrow(part, axis, max(low, 0), count))
        low, high = low - size, high - size
    return pieces
