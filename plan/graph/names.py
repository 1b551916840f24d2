"""The canonical ops. docs/architecture.md gives the operands and attributes of each."""

from plan.graph.ssa import CONSTANT as CONSTANT


def _stablehlo(names: str) -> list[str]:
    return [f"stablehlo.{name}" for name in names.split()]


ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER = _stablehlo("add subtract multiply divide remainder")
MAXIMUM, MINIMUM, POWER, NEGATE, ABS, SIGN = _stablehlo("maximum minimum power negate abs sign")
AND, OR, XOR, NOT, COMPARE, SELECT, CONVERT = _stablehlo("and or xor not compare select convert")
SHIFT_LEFT, SHIFT_RIGHT = _stablehlo("shift_left shift_right_logical")
SHIFT_RIGHT_SIGNED, POPCNT, CLZ = _stablehlo("shift_right_arithmetic popcnt count_leading_zeros")
EXP, LOG, SQRT, RSQRT, TANH, LOGISTIC = _stablehlo("exponential log sqrt rsqrt tanh logistic")
FLOOR, CEIL, ROUND, BITCAST = _stablehlo("floor ceil round_nearest_even bitcast_convert")
ERF, ERFC, TOP_K = "chlo.erf", "chlo.erfc", "chlo.top_k"

RESHAPE, TRANSPOSE, BROADCAST, IOTA = _stablehlo("reshape transpose broadcast_in_dim iota")
SLICE, PAD, REVERSE, CONCATENATE = _stablehlo("slice pad reverse concatenate")
GATHER, SCATTER, SORT, WHILE, CASE = _stablehlo("gather scatter sort while case")
REDUCE, REDUCE_WINDOW, SELECT_AND_SCATTER = _stablehlo("reduce reduce_window select_and_scatter")
MATMUL, CONVOLUTION = _stablehlo("dot_general convolution")
SIZES, FLOOR_DIVIDE, IS_NAN = "hlo2trt.sizes", "hlo2trt.floor_divide", "hlo2trt.is_nan"

RELU, CLIP, SILU, GELU = "hlo2trt.relu", "hlo2trt.clip", "hlo2trt.silu", "hlo2trt.gelu"
MEAN, SOFTMAX, LOG_SOFTMAX = "hlo2trt.mean", "hlo2trt.softmax", "hlo2trt.log_softmax"
LAYER_NORM, RMS_NORM, ARGMAX = "hlo2trt.layer_norm", "hlo2trt.rms_norm", "hlo2trt.argmax"
QUANTIZE, DEQUANTIZE = "hlo2trt.quantize", "hlo2trt.dequantize"
ATTENTION, AVERAGE_POOL, RESIZE = "hlo2trt.attention", "hlo2trt.average_pool", "hlo2trt.resize"
CUMULATIVE_SUM, BIASED_CONVOLUTION = "hlo2trt.cumulative_sum", "hlo2trt.biased_convolution"
COPY = "hlo2trt.copy"
"""Gives a segment something to do for a result that is an argument or a constant."""

ACTIVATIONS = frozenset({RELU, CLIP, SILU, GELU})
COMMUTATIVE = frozenset({ADD, MULTIPLY, MAXIMUM, MINIMUM, AND, OR, XOR})
KEPT_CHLO = frozenset({ERF, "chlo.asin", "chlo.acos", "chlo.atan", "chlo.cosh"})
"""The CHLO functions that have a layer. The others are replaced by their definitions."""

ELEMENTWISE = frozenset(
    {
        *(SUBTRACT, DIVIDE, REMAINDER, POWER, NEGATE, ABS, SIGN, NOT, COMPARE, SELECT, CONVERT),
        *(SHIFT_LEFT, SHIFT_RIGHT, SHIFT_RIGHT_SIGNED, POPCNT, CLZ, BITCAST),
        *(EXP, LOG, SQRT, RSQRT, TANH, LOGISTIC, FLOOR, CEIL, ROUND, ERFC),
        *(FLOOR_DIVIDE, IS_NAN),
        *_stablehlo("sine cosine tan atan2 cbrt exponential_minus_one log_plus_one is_finite"),
        *_stablehlo("round_nearest_afz reduce_precision complex real imag"),
        *COMMUTATIVE,
        *KEPT_CHLO,
        *ACTIVATIONS,
    }
)
"""Operands have the result's rank and broadcast along their axes of size 1."""

MOVES = frozenset({RESHAPE, TRANSPOSE, BROADCAST, SLICE, REVERSE})
"""Each element of the result is an element of the one operand."""

RAISED = ACTIVATIONS | {
    *(MEAN, SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM, ARGMAX, QUANTIZE, DEQUANTIZE),
    *(ATTENTION, AVERAGE_POOL, RESIZE, CUMULATIVE_SUM, BIASED_CONVOLUTION),
}
"""Patterns that were recognised. Each has a definition in simpler ops."""
