"""How each canonical op is written in StableHLO."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from plan.analysis.expressions import Shape, maximum, static
from plan.graph import names as n
from plan.graph.ssa import Op
from plan.graph.types import BOOL, I32, TensorType
from plan.graph.windows import Window
from plan.simplify.emit import replaced
from plan.stablehlo.text import Printed, arrays, keyword

if TYPE_CHECKING:
    from plan.stablehlo.writer import Writer

Spelling = Callable[..., Printed | Sequence[Printed]]
_S = TypeVar("_S", bound=Spelling)
SPELLINGS: dict[str, Spelling] = {}


def spells(*names: str) -> Callable[[_S], _S]:
    def register(function: _S) -> _S:
        SPELLINGS.update(dict.fromkeys(names, function))
        return function

    return register


def _as_is(out: Writer, op: Op, operands: Sequence[Printed], attrs: str = "") -> list[Printed]:
    return out.op(op.name, operands, [result.type for result in op.results], attrs, op.regions)


def _broadcast(out: Writer, x: Printed, shape: Shape) -> Printed:
    return out.shaped("broadcast_in_dim", x, shape, arrays(broadcast_dimensions=range(len(shape))))


@spells(*n.ELEMENTWISE)
def elementwise(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    shape, attrs = op.result.shape, op.attrs
    operands = tuple(_broadcast(out, x, shape) for x in operands)
    if op.name not in (n.COMPARE, n.IS_NAN):
        return _as_is(out, op, operands, ", ".join(f"{k} = {v} : i32" for k, v in attrs.items()))
    text = keyword("comparison_direction", "comparison_direction", attrs.get("direction", "NE"))
    if attrs.get("total_order"):
        text += ", " + keyword("compare_type", "comparison_type", "TOTALORDER")
    return [out.one("compare", [operands[0], operands[-1]], shape, BOOL, text)]


@spells(n.CONSTANT)
def constant(out: Writer, op: Op) -> Printed:
    return out.constant(op.attrs["value"])


@spells(n.SIZES)
def sizes(out: Writer, op: Op) -> Printed:
    x = out.shaped("reshape", out.sizes(op.attrs["values"]), op.result.shape)
    return out.one("convert", [x], op.result.shape, op.result.dtype)


@spells(n.IOTA)
def iota(out: Writer, op: Op) -> Printed:
    shape, attrs = op.result.shape, "iota_dimension = 0 : i64"
    if static(shape):
        return out.one("iota", [], shape, op.result.dtype, attrs)
    return out.one("dynamic_iota", [out.sizes(shape)], shape, op.result.dtype, attrs)


@spells(n.RESHAPE, n.COPY)
def reshape(out: Writer, op: Op, x: Printed) -> Printed:
    return out.shaped("reshape", x, op.result.shape)


@spells(n.BROADCAST)
def broadcast(out: Writer, op: Op, x: Printed) -> Printed:
    return _broadcast(out, x, op.result.shape)


@spells(n.TRANSPOSE)
def transpose(out: Writer, op: Op, x: Printed) -> Sequence[Printed]:
    return _as_is(out, op, [x], arrays(permutation=op.attrs["permutation"]))


@spells(n.REVERSE)
def reverse(out: Writer, op: Op, x: Printed) -> Sequence[Printed]:
    return _as_is(out, op, [x], arrays(dimensions=op.attrs["axes"]))


@spells(n.CONCATENATE, n.SORT)
def along_an_axis(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    stable = ", is_stable = true" if op.name == n.SORT else ""
    return _as_is(out, op, operands, f"dimension = {op.attrs['axis']} : i64{stable}")


@spells(n.SLICE)
def slice_(out: Writer, op: Op, x: Printed) -> Printed:
    starts, strides, shape = op.attrs["starts"], op.attrs["strides"], op.result.shape
    limits = [
        at + maximum((count - 1) * by + 1, 0) for at, count, by in zip(starts, shape, strides)
    ]
    if static((*starts, *limits, *strides, *x.type.shape)) is not None:
        attrs = arrays(start_indices=starts, limit_indices=limits, strides=strides)
        return out.one("slice", [x], shape, attrs=attrs)
    return out.one("real_dynamic_slice", [x, *map(out.sizes, (starts, limits, strides))], shape)


@spells(n.PAD)
def pad(out: Writer, op: Op, x: Printed, filler: Printed) -> Printed:
    return _padded(out, x, filler, op.attrs["low"], op.result.shape)


def _padded(out: Writer, x: Printed, filler: Printed, low: Shape, shape: Shape) -> Printed:
    high = [full - size - before for full, size, before in zip(shape, x.type.shape, low)]
    none = [0] * len(shape)
    if static((*low, *high, *shape)) is not None:
        attrs = arrays(edge_padding_low=low, edge_padding_high=high, interior_padding=none)
        return out.one("pad", [x, filler], shape, attrs=attrs)
    return out.one("dynamic_pad", [x, filler, *map(out.sizes, (low, high, none))], shape)


@spells(n.GATHER)
def gather(out: Writer, op: Op, x: Printed, indices: Printed) -> Printed:
    axis, rank, shape = op.attrs["axis"], len(indices.type.shape), op.result.shape
    offsets = [at for at in range(len(shape)) if not axis <= at < axis + rank]
    attrs = (
        f"dimension_numbers = #stablehlo.gather<offset_dims = {offsets}, "
        f"collapsed_slice_dims = [{axis}], start_index_map = [{axis}], index_vector_dim = {rank}>"
    )
    window = replaced(x.type.shape, axis, 1)
    if static(window):
        return out.one(
            "gather", [x, indices], shape, attrs=f"{attrs}, {arrays(slice_sizes=window)}"
        )
    return out.one("dynamic_gather", [x, indices, out.sizes(window)], shape, attrs=attrs)


@spells(n.SCATTER)
def scatter(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    attrs = (
        "scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], "
        f"update_window_dims = {[*range(1, op.result.rank)]}, "
        "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    )
    return _as_is(out, op, operands, attrs)


@spells(n.REDUCE)
def reduce(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    axes, kept = op.attrs["axes"], op.result.shape
    shape = tuple(size for axis, size in enumerate(kept) if axis not in axes)
    types = [TensorType(shape, result.dtype) for result in op.results]
    results = out.op("reduce", operands, types, arrays(dimensions=axes), op.regions)
    return [out.shaped("reshape", result, kept) for result in results]


def _padding(window: Window) -> str:
    rows = [[low, high] for low, high in zip(window.low, window.high)]
    return f"padding = dense<{rows or ''}> : tensor<{len(rows)}x2xi64>"


def _padding_operand(out: Writer, window: Window) -> Printed:
    amounts = out.sizes([amount for pair in zip(window.low, window.high) for amount in pair])
    return out.shaped("reshape", amounts, (len(window.low), 2))


@spells(n.REDUCE_WINDOW, n.SELECT_AND_SCATTER)
def windowed(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    window = Window.of(op.attrs)
    if static(size for column in window for size in column) is None:
        ones = (1,) * len(window.sizes)
        given = [*map(out.sizes, (window.sizes, window.strides, ones, window.dilations))]
        attrs = (
            'call_target_name = "stablehlo.dynamic_reduce_window", '
            f"called_computations = [{out.private_function(op.regions[0])}]"
        )
        types = [result.type for result in op.results]
        return out.op(
            "custom_call", [*operands, *given, _padding_operand(out, window)], types, attrs
        )
    lists = {"window_dimensions": window.sizes, "window_strides": window.strides}
    if op.name == n.REDUCE_WINDOW:
        lists["window_dilations"] = window.dilations
    return _as_is(out, op, operands, f"{arrays(**lists)}, {_padding(window)}")


@spells(n.MATMUL)
def matmul(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    batch, rank = op.result.shape[:-2], op.result.rank
    spread = [_broadcast(out, x, batch + x.type.shape[-2:]) for x in operands]
    axes = [*range(rank - 2)]
    attrs = (
        f"dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {axes}, "
        f"rhs_batching_dimensions = {axes}, lhs_contracting_dimensions = [{rank - 1}], "
        f"rhs_contracting_dimensions = [{rank - 2}]>, {_EXACTLY}"
    )
    return _as_is(out, op, spread, attrs)


_EXACTLY = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


@spells(n.CONVOLUTION)
def convolution(out: Writer, op: Op, x: Printed, kernel: Printed) -> Printed:
    window, shape = Window.of(op.attrs), op.result.shape
    spatial = "".join(f", {axis}" for axis in range(len(shape) - 2))
    steps = arrays(
        window_strides=window.strides,
        lhs_dilation=op.attrs["input_dilations"],
        rhs_dilation=window.dilations,
    )
    attrs = (
        f"dimension_numbers = #stablehlo.conv<[b, f{spatial}]x[o, i{spatial}]->[b, f{spatial}]>, "
        f"feature_group_count = {op.attrs['groups']} : i64, batch_group_count = 1 : i64, "
        f"{steps}, {_EXACTLY}"
    )
    if static(window.low + window.high) is not None:
        return out.one("convolution", [x, kernel], shape, attrs=f"{attrs}, {_padding(window)}")
    return out.one("dynamic_conv", [x, kernel, _padding_operand(out, window)], shape, attrs=attrs)


@spells(n.WHILE)
def while_(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    return _as_is(out, op, operands)


@spells(n.CASE)
def case(out: Writer, op: Op, index: Printed) -> Sequence[Printed]:
    return _as_is(out, op, [out.one("convert", [index], (), I32)])


@spells("stablehlo.cholesky", "stablehlo.triangular_solve")
def solver(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    attrs = [
        keyword("transpose_a", "transpose", value)
        if name == "transpose"
        else f"{name} = {value}".lower()
        for name, value in op.attrs.items()
    ]
    return _as_is(out, op, operands, ", ".join(attrs))


@spells("stablehlo.fft")
def fft(out: Writer, op: Op, x: Printed) -> Sequence[Printed]:
    kind = keyword("fft_type", "fft_type", op.attrs["kind"])
    return _as_is(out, op, [x], f"{kind}, {arrays(fft_length=op.attrs['lengths'])}")


@spells("stablehlo.rng")
def rng(out: Writer, op: Op, a: Printed, b: Printed) -> Sequence[Printed]:
    attrs = keyword("rng_distribution", "rng_distribution", op.attrs["distribution"])
    return _as_is(out, op, [a, b, out.sizes(op.result.shape)], attrs)


@spells("stablehlo.rng_bit_generator")
def rng_bit_generator(out: Writer, op: Op, state: Printed) -> Sequence[Printed]:
    attrs, shape = (
        keyword("rng_algorithm", "rng_algorithm", op.attrs["algorithm"]),
        op.results[1].shape,
    )
    if static(shape) is not None:
        return _as_is(out, op, [state], attrs)
    attrs += ', call_target_name = "stablehlo.dynamic_rng_bit_generator"'
    return out.op("custom_call", [state, out.sizes(shape)], [x.type for x in op.results], attrs)


@spells("stablehlo.custom_call")
def custom_call(out: Writer, op: Op, *operands: Printed) -> Sequence[Printed]:
    return _as_is(out, op, operands, op.attrs["printed"])
