"""An example of every op in the StableHLO spec, and the support table made by planning each.

`make tables` rewrites conversions/support.json and the table in docs/ops.md.
"""
# ruff: noqa: E501 (one example to a line)

import re
from pathlib import Path

from pydantic import TypeAdapter

from hlo2trt.errors import UnsupportedError
from hlo2trt.report import OpSupport
from hlo2trt_conversions.driver.support import TABLE
from tests.harness import one_op, plan_of

MANUAL = Path(__file__).parents[2] / "docs" / "ops.md"
TOKEN = "!stablehlo.token"
GROUPS = "replica_groups = dense<[[0]]> : tensor<1x1xi64>"
CHANNEL = (
    "channel_handle = #stablehlo.channel_handle<handle = 1, type = {}>, is_host_transfer = true"
)
CONVOLUTION = (
    "dimension_numbers = #stablehlo.conv<[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]>, "
    "feature_group_count = 1 : i64, batch_group_count = 1 : i64"
)
GATHER = (
    "dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], "
    "index_vector_dim = 1>"
)
NORM = "epsilon = 0.5 : f32, feature_index = 1 : i64"


def region(op, result="f32"):
    attributes = "comparison_direction = #stablehlo<comparison_direction GT>" * (op == "compare")
    return f"""{{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = "stablehlo.{op}"(%a, %b) {{{attributes}}} : (tensor<f32>, tensor<f32>) -> tensor<{result}>
      stablehlo.return %c : tensor<{result}> }}"""


def op(name, signature, attributes="", *regions, constants=None):
    """`signature` is as "4xf32 i32 -> 4xf32". `constants` gives operands by position."""
    operands, results = (
        [part if part[0] in "!t" else f"tensor<{part}>" for part in side.split()]
        for side in signature.split("->")
    )
    attributes = re.sub(r"= \[([\d, ]*)\](?=,|$)(?![^<]*>)", r"= array<i64: \1>", attributes)
    text = one_op(name, operands, attributes, results, f"({', '.join(regions)})" * bool(regions))
    for position, value in (constants or {}).items():
        declared = f"%x{position}: {operands[position]}"
        text = text.replace(f", {declared}", "").replace(declared, "")
        constant = f"%x{position} = stablehlo.constant dense<{value}> : {operands[position]}"
        text = text.replace("{\n", f"{{\n{constant}\n", 1)
    return text


def elementwise(names, arity, *types):
    return {
        name: {t: op(name, f"{f'4x{t} ' * arity}-> 4x{t}") for t in types} for name in names.split()
    }


ADD, GREATER = region("add"), region("compare", "i1")
QUANTIZED = "4x!quant.uniform<i8:f32,0.5>"
ONE_OF_EACH = [
    ("after_all", f"{TOKEN} -> {TOKEN}"),
    ("all_gather", "4xf32 -> 4xf32", f"all_gather_dim = 0 : i64, {GROUPS}"),
    ("all_reduce", "4xf32 -> 4xf32", GROUPS, ADD),
    ("all_to_all", "4xf32 -> 4xf32", f"split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 1 : i64, {GROUPS}"),
    ("batch_norm_grad", "2x4xf32 4xf32 4xf32 4xf32 2x4xf32 -> 2x4xf32 4xf32 4xf32", NORM),
    ("batch_norm_inference", "2x4xf32 4xf32 4xf32 4xf32 4xf32 -> 2x4xf32", NORM),
    ("batch_norm_training", "2x4xf32 4xf32 4xf32 -> 2x4xf32 4xf32 4xf32", NORM),
    ("bitcast_convert", "4xf32 -> 4xi32"),
    ("broadcast_in_dim", "4xf32 -> 2x4xf32", "broadcast_dimensions = [1]"),
    ("cholesky", "8x8xf32 -> 8x8xf32", "lower = true"),
    ("clamp", "4xi32 4xi32 4xi32 -> 4xi32"),
    ("collective_broadcast", "4xf32 -> 4xf32", GROUPS),
    ("collective_permute", "4xf32 -> 4xf32", "source_target_pairs = dense<0> : tensor<1x2xi64>"),
    ("compare", "4xf32 4xf32 -> 4xi1", "comparison_direction = #stablehlo<comparison_direction LT>"),
    ("complex", "4xf32 4xf32 -> 4xcomplex<f32>"),
    ("concatenate", "4xf32 4xf32 -> 8xf32", "dimension = 0 : i64"),
    ("constant", "-> 2xf32", "value = dense<[1.0, 2.0]> : tensor<2xf32>"),
    ("convert", "4xi32 -> 4xf32"),
    ("convolution", "1x2x4x4xf32 3x2x2x2xf32 -> 1x3x3x3xf32", CONVOLUTION),
    ("custom_call", "4xf32 -> 4xf32", 'call_target_name = "unknown"'),
    ("dot_general", "2x4xf32 4x3xf32 -> 2x3xf32", "dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>"),
    ("dynamic_slice", "8xf32 i32 -> 4xf32", "slice_sizes = [4]"),
    ("dynamic_update_slice", "8xf32 4xf32 i32 -> 8xf32"),
    ("fft", "4xf32 -> 3xcomplex<f32>", "fft_type = #stablehlo<fft_type RFFT>, fft_length = [4]"),
    ("gather", "8xf32 4xi32 -> 4xf32", f"{GATHER}, slice_sizes = [1]"),
    ("get_dimension_size", "4xf32 -> i32", "dimension = 0 : i64"),
    ("imag", "4xcomplex<f32> -> 4xf32"),
    ("infeed", f"{TOKEN} -> 4xf32 {TOKEN}"),
    ("iota", "-> 4xf32", "iota_dimension = 0 : i64"),
    ("is_finite", "4xf32 -> 4xi1"),
    ("map", "4xf32 4xf32 -> 4xf32", "dimensions = [0]", ADD),
    ("optimization_barrier", "4xf32 -> 4xf32"),
    ("outfeed", f"4xf32 {TOKEN} -> {TOKEN}"),
    ("pad", "4xf32 f32 -> 7xf32", "edge_padding_low = [1], edge_padding_high = [2], interior_padding = [0]"),
    ("partition_id", "-> ui32"),
    ("real", "4xcomplex<f32> -> 4xf32"),
    ("recv", f"{TOKEN} -> 4xf32 {TOKEN}", CHANNEL.format(3)),
    ("reduce_precision", "4xf32 -> 4xf32", "exponent_bits = 5 : i32, mantissa_bits = 3 : i32"),
    ("reduce_scatter", "4xf32 -> 4xf32", f"scatter_dimension = 0 : i64, {GROUPS}", ADD),
    ("replica_id", "-> ui32"),
    ("reshape", "4xf32 -> 2x2xf32"),
    ("reverse", "4xf32 -> 4xf32", "dimensions = [0]"),
    ("rng_bit_generator", "2xui64 -> 2xui64 4xui32", "rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>"),
    ("scatter", "8xf32 4xi32 4xf32 -> 8xf32", "scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>", ADD),
    ("select", "4xi1 4xf32 4xf32 -> 4xf32"),
    ("select_and_scatter", "4xf32 2xf32 f32 -> 4xf32", "window_dimensions = [2], window_strides = [2]", GREATER, ADD),
    ("send", f"4xf32 {TOKEN} -> {TOKEN}", CHANNEL.format(2)),
    ("slice", "8xf32 -> 4xf32", "start_indices = [1], limit_indices = [8], strides = [2]"),
    ("sort", "4xf32 -> 4xf32", "dimension = 0 : i64", GREATER),
    ("transpose", "2x4xf32 -> 4x2xf32", "permutation = [1, 0]"),
    ("triangular_solve", "8x8xf32 8x2xf32 -> 8x2xf32", "left_side = true, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>"),
    ("uniform_dequantize", f"{QUANTIZED} -> 4xf32"),
    ("uniform_quantize", f"4xf32 -> {QUANTIZED}"),
]  # fmt: skip
WITH_CONSTANTS = [
    ({1: "[2, 4]"}, "dynamic_broadcast_in_dim", "4xf32 2xi64 -> ?x?xf32", "broadcast_dimensions = [1]"),
    ({2: "1"}, "dynamic_conv", "1x2x4x4xf32 3x2x2x2xf32 2x2xi64 -> 1x3x?x?xf32", CONVOLUTION),
    ({2: "1"}, "dynamic_gather", "8xf32 4xi32 1xi64 -> 4xf32", GATHER),
    ({0: "4"}, "dynamic_iota", "1xi64 -> ?xf32", "iota_dimension = 0 : i64"),
    ({2: "1", 3: "1", 4: "0"}, "dynamic_pad", "4xf32 f32 1xi64 1xi64 1xi64 -> ?xf32"),
    ({1: "2"}, "dynamic_reshape", "4xf32 2xi64 -> ?x?xf32"),
    ({1: "0.0"}, "reduce", "4xf32 f32 -> f32", "dimensions = [0]", ADD),
    ({1: "0xFF800000"}, "reduce_window", "1x1x4x4xf32 f32 -> 1x1x3x3xf32", "window_dimensions = [1, 1, 2, 2]", region("maximum")),
    ({2: "4"}, "rng", "f32 f32 1xi64 -> 4xf32", "rng_distribution = #stablehlo<rng_distribution NORMAL>"),
]  # fmt: skip
WHOLE_FUNCTIONS = {
    "case": """%i = stablehlo.constant dense<1> : tensor<i32>
      %k = stablehlo.subtract %n, %i : tensor<i32>
      %y = "stablehlo.case"(%k) (BRANCHES) : (tensor<i32>) -> T""",
    "if": """%p = stablehlo.compare LT, %n, %m : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %y = "stablehlo.if"(%p) (BRANCHES) : (tensor<i1>) -> T""",
    "while": """%k, %y = stablehlo.while(%i = %n, %z = %x) : tensor<i32>, T cond {
        %p = stablehlo.compare LT, %i, %m : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %p : tensor<i1>
      } do {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %j = stablehlo.add %i, %one : tensor<i32>
        %w = stablehlo.sine %z : T
        stablehlo.return %j, %w : tensor<i32>, T }""",
    "async_start": """%f = "stablehlo.async_start"(%x) ({ ^bb0(%a: T):
        %b = "stablehlo.collective_permute"(%a) {source_target_pairs = dense<0> : tensor<1x2xi64>} : (T) -> T
        stablehlo.return %b : T }) : (T) -> !stablehlo.future<T>
      %y = "stablehlo.async_done"(%f) : (!stablehlo.future<T>) -> T""",
    "composite": '%y = stablehlo.composite "acme.sine" %x {decomposition = @sine} : (T) -> T',
    "tuple": """%t = stablehlo.tuple %x, %n : tuple<T, tensor<i32>>
      %y = stablehlo.get_tuple_element %t[0] : (tuple<T, tensor<i32>>) -> T""",
}
WHOLE_FUNCTIONS["async_done"] = WHOLE_FUNCTIONS["async_start"]
WHOLE_FUNCTIONS["get_tuple_element"] = WHOLE_FUNCTIONS["tuple"]


def whole_function(body):
    branches = "{ %z = stablehlo.dot %x, %x : (T, T) -> T\n stablehlo.return %z : T }, "
    text = f"""func.func @main(%x: T, %n: tensor<i32>, %m: tensor<i32>) -> T {{
      {body.replace("BRANCHES", branches + "{ stablehlo.return %x : T }")}
      return %y : T }}
    func.func private @sine(%x: T) -> T {{ %y = stablehlo.sine %x : T\n return %y : T }}"""
    return re.sub(r"\bT\b", "tensor<4x4xf32>", text)


EXAMPLES = {
    **elementwise("add subtract multiply divide remainder power maximum minimum", 2, "f32", "i32"),
    **elementwise("abs negate sign", 1, "f32", "i32"),
    **elementwise("and or xor", 2, "i1", "i32"),
    **elementwise("not", 1, "i1", "i32"),
    **elementwise("shift_left shift_right_arithmetic shift_right_logical", 2, "i32"),
    **elementwise("popcnt count_leading_zeros", 1, "i32"),
    **elementwise("atan2", 2, "f32"),
    **elementwise("cbrt ceil cosine exponential exponential_minus_one floor log", 1, "f32"),
    **elementwise("log_plus_one logistic round_nearest_afz round_nearest_even rsqrt", 1, "f32"),
    **elementwise("sine sqrt tan tanh", 1, "f32"),
    **{row[0]: {"": op(*row)} for row in ONE_OF_EACH},
    **{row[0]: {"": op(*row, constants=constants)} for constants, *row in WITH_CONSTANTS},
    **{name: {"": whole_function(body)} for name, body in WHOLE_FUNCTIONS.items()},
}


def _outcome(module):
    try:
        segments = plan_of(module, complex_as_pairs=True).segments
    except UnsupportedError as error:
        return "refused", str(error).partition("is not supported: ")[2].rstrip(".")
    ops = [op for segment in segments for op in segment.ops]
    if reasons := [op.fallback_reason for op in ops if op.fallback_reason]:
        return "fallback", reasons[0]
    count = sum(count for kind, count in segments[0].layers.items() if kind != "CONSTANT")
    support = "emulated" if any(op.emulated for op in ops) else "native"
    return support, f"{count} layer{'s' * (count != 1)}"


def support_table():
    rows = []
    for name, examples in sorted(EXAMPLES.items()):
        outcomes = {type: _outcome(module) for type, module in examples.items()}
        (support, note), *others = outcomes.values()
        if others:
            note = "; ".join(f"{type}: {kind}, {cost}" for type, (kind, cost) in outcomes.items())
        rows.append(OpSupport(name=f"stablehlo.{name}", support=support, note=note))
    return rows


def manual_with(rows):
    lines = [
        f"| `{row.name.removeprefix('stablehlo.')}` | {row.support} | {row.note} |" for row in rows
    ]
    head = "| Op | Support | Cost or reason |\n|---|---|---|\n"
    return MANUAL.read_text().partition(head)[0] + head + "\n".join(lines) + "\n"


if __name__ == "__main__":
    table = support_table()
    TABLE.write_bytes(TypeAdapter(list[OpSupport]).dump_json(table, indent=1) + b"\n")
    MANUAL.write_text(manual_with(table))
