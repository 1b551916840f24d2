"""Reductions, windows, sorting and the batch norms."""

from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Written
from hlo2trt_plan.graph.shapes import reduced
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import I32, is_float
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.lowering.contraction import pairs
from hlo2trt_plan.lowering.lowering import Lowering, lowers
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.sizes.expressions import Dim, Shape, at_least


def _promoted(
    at: Lowering, op: Written, operands: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """The inputs and initial values, in the types of the body."""
    count, dtypes = len(op.results), [result.dtype for result in op.results]
    inputs = [*map(emit.convert, at.alike(operands[:count]), dtypes)]
    return inputs, [*map(emit.convert, operands[count : 2 * count], dtypes)]


@lowers("reduce")
def reduce(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    axes, body = op.attrs["dimensions"], at.scalar_region(op.regions[0])
    results = emit.reduce_with(body, *_promoted(at, op, operands), axes)
    shape = [size for axis, size in enumerate(results[0].shape) if axis not in axes]
    return [emit.reshape(result, shape) for result in results]


def _window(op: Written, rank: int) -> Window:
    names = ("window_dimensions", "window_strides", "window_dilations")
    sizes, strides, dilations = (op.attrs.get(name) or (1,) * rank for name in names)
    amounts = pairs(op.attrs.get("padding"), rank)
    return Window(sizes, strides, dilations, amounts[::2], amounts[1::2])


@lowers("reduce_window")
def reduce_window(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    rank = operands[0].rank
    spread = op.attrs.get("base_dilations") or (1,) * rank
    return windowed(at, op, operands, op.regions[0], _window(op, rank), spread)


def windowed(
    at: Lowering,
    op: Written,
    operands: Sequence[Value],
    body: Region,
    window: Window,
    spread: Shape,
) -> Sequence[Value]:
    inputs, initials = _promoted(at, op, operands)
    inputs = [emit.dilate(x, initial, spread) for x, initial in zip(inputs, initials)]
    region = at.scalar_region(body)
    if not window.active_axes:
        return emit.reduce_with(region, inputs, initials, [])
    return emit.with_regions(o.ReduceWindow(window), inputs + initials, region)


@lowers("select_and_scatter")
def select_and_scatter(at: Lowering, op: Written, x: Value, source: Value, initial: Value) -> Value:
    window, dtype = _window(op, x.rank), op.result.dtype
    source = emit.convert(at.conform(source, window.positions(x.shape)), dtype)
    operands, bodies = [x, source, emit.convert(initial, dtype)], map(at.scalar_region, op.regions)
    return emit.with_regions(o.SelectAndScatter(window), operands, *bodies)[0]


@lowers("sort")
def sort(at: Lowering, op: Written, *operands: Value) -> Sequence[Value]:
    axis = op.attrs.get("dimension", -1) % operands[0].rank
    return emit.sort(at.alike(operands), axis, at.scalar_region(op.regions[0]))


@lowers("chlo.top_k")
def top_k(at: Lowering, op: Written, x: Value) -> Sequence[Value]:
    return largest(at, x, op.attrs["k"])


def largest(at: Lowering, x: Value, k: Dim, *, smallest: bool = False) -> Sequence[Value]:
    at.require(at_least(x.shape[-1], k), f"top-k needs at least {k} elements, not {x.shape[-1]}")
    return emit.top_k(x, k, smallest=smallest)


def largest_by_sorting(x: Value, k: Dim, *, smallest: bool = False) -> list[Value]:
    """CHLO's definition of top-k."""
    axis, larger = x.rank - 1, o.Compare("LT" if smallest else "GT", total_order=is_float(x.dtype))
    comes_first = emit.comparing([x.dtype, I32], lambda a, b, *_: [emit.op(larger, a, b)])
    indices = emit.broadcast(emit.iota(x.shape[axis], I32), x.shape)
    return [emit.narrow(y, axis, 0, k) for y in emit.sort([x, indices], axis, comes_first)]


def _per_feature(op: Written, x: Value, *vectors: Value) -> tuple[list[int], list[Value]]:
    """The axes that a batch norm reduces, and its vectors shaped to broadcast along them."""
    axes = [axis for axis in range(x.rank) if axis != op.attrs["feature_index"]]
    return axes, [emit.reshape(vector, reduced(x.shape, axes)) for vector in vectors]


def _mean(x: Value, axes: Sequence[int]) -> Value:
    return emit.reduce(o.Add, x, axes) / emit.count_along(x, axes)


def _flat(x: Value) -> Value:
    return emit.reshape(x, [x.type.size])


@lowers("batch_norm_inference")
def batch_norm_inference(at: Lowering, op: Written, x: Value, *vectors: Value) -> Value:
    _, (scale, offset, mean, variance) = _per_feature(op, x, *vectors)
    return (x - mean) * (
        scale * emit.elementwise(o.Rsqrt(), variance + op.attrs["epsilon"])
    ) + offset


@lowers("batch_norm_training")
def batch_norm_training(at: Lowering, op: Written, x: Value, *vectors: Value) -> list[Value]:
    axes, _ = _per_feature(op, x)
    mean = _mean(x, axes)
    variance = _mean((x - mean) * (x - mean), axes)
    return [batch_norm_inference(at, op, x, *vectors, mean, variance), _flat(mean), _flat(variance)]


@lowers("batch_norm_grad")
def batch_norm_grad(at: Lowering, op: Written, x: Value, *operands: Value) -> list[Value]:
    axes, (scale, mean, variance) = _per_feature(op, x, *operands[:3])
    gradient = at.conform(operands[3], x.shape)
    spread = emit.elementwise(o.Rsqrt(), variance + op.attrs["epsilon"])
    normal = (x - mean) * spread
    of_offset, of_scale = (emit.reduce(o.Add, y, axes) for y in (gradient, gradient * normal))
    explained = (of_offset + normal * of_scale) / emit.count_along(x, axes)
    return [scale * spread * (gradient - explained), _flat(of_scale), _flat(of_offset)]
