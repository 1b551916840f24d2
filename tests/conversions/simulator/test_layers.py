"""What ONNX's cases cannot show: where TensorRT promises nothing, and modes its parser skips."""

import ml_dtypes
import numpy as np
import pytest
import tensorrt_rtx as trt
from jax import lax
from numpy import float32, int32, int64, nan
from numpy.testing import assert_allclose, assert_array_equal

from hlo2trt_conversions.simulator import SimulationError
from hlo2trt_conversions.simulator.numerics import garbage
from tests.conversions.simulator.networks import LOGGER, TRT_TYPES, Net, out

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(float32)


def binary(name, a, b):
    net = Net()
    return net.run(net.binary(name, net.input(a), net.input(b)))


def cast(value, dtype):
    net = Net()
    return net.run(net.add_cast(net.input(value), TRT_TYPES[np.dtype(dtype)]))


def test_integer_division_truncates_exactly():
    a, b = int64([7, -7, 7, -7, 2**62 + 1]), int64([2, 2, -2, -2, 1])
    assert binary("DIV", a, b).tolist() == [3, -3, -3, 3, 2**62 + 1]


@pytest.mark.parametrize("dtype", [int32, int64])
def test_floor_division_and_powers_of_integers_are_exact_only_where_f32_is(dtype):
    a, b = dtype([7, -7, 7, -7, 2**24 - 1]), dtype([2, 2, -2, -2, 1])
    assert binary("FLOOR_DIV", a, b).tolist() == [3, -4, -4, 3, 2**24 - 1]
    assert 18542495 - 32 * binary("FLOOR_DIV", dtype([18542495]), dtype([32])) == -1
    assert binary("POW", dtype([3, 3]), dtype([15, 16])).tolist() == [3**15, 3**16 - 1]


def test_a_negative_integer_power_raises():
    with pytest.raises(SimulationError, match="negative power"):
        binary("POW", int32([2]), int32([-1]))


@pytest.mark.parametrize("name", ["DIV", "FLOOR_DIV"])
def test_integer_division_by_zero_raises(name):
    with pytest.raises(SimulationError, match=r"ELEMENTWISE layer .* divided by zero"):
        binary(name, int32([1, 1]), int32([1, 0]))


def test_wide_integers_wrap_and_int8_does_not():
    assert binary("SUM", int32([2**31 - 1]), int32([1])) == -(2**31)
    assert binary("PROD", int64([2**62]), int64([4])) == 0
    assert cast(int64([2**32 + 5]), int32) == 5
    assert binary("SUM", np.int8([127]), np.int8([1])) == garbage(np.dtype(np.int8))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, int32, int64])
def test_a_float_that_does_not_fit_casts_to_garbage(dtype):
    result = cast(float32([2.9, -0.9, nan, np.inf, 2.0**63, -1e30]), dtype)
    assert result.tolist() == [2, 0, *[garbage(np.dtype(dtype))] * 4]


@pytest.mark.parametrize("name", ["MIN", "MAX"])
def test_min_and_max_drop_nan(name):
    assert binary(name, float32([nan, 1]), float32([2, nan])).tolist() == [2, 1]
    net = Net()
    operation = getattr(trt.ReduceOperation, name)
    assert net.run(net.add_reduce(net.input(float32([nan, 3, nan])), operation, 1, False)) == 3


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_after_every_layer_but_not_within_one(dtype):
    assert binary("SUM", np.array([2048], dtype), np.array([1], dtype)) == 2048
    net = Net()
    ones = net.input(np.ones(4096, dtype))
    assert net.run(net.add_reduce(ones, trt.ReduceOperation.SUM, 1, False)) == 4096


@pytest.mark.parametrize(
    ("name", "values", "order"),
    [
        ("MAX", float32([1, nan, 5, 5]), [3, 2, 0, 1]),
        ("MIN", float32([1, nan, 1, 5]), [2, 0, 3, 1]),
        ("MAX", int64([-(2**63), 2**62, 2**62 + 1, 2**62]), [2, 3, 1, 0]),
    ],
)
def test_top_k_puts_the_highest_index_first_and_nan_last(name, values, order):
    net = Net()
    layer = net.add_topk(net.input(values[None]), getattr(trt.TopKOperation, name), 4, 2)
    found, indices = net.run(layer, layer.get_output(1))
    assert indices.tolist() == [order]
    assert_array_equal(found[0], values[order])


@pytest.mark.parametrize(("shape", "negative"), [((3,), 30), ((-1,), garbage(np.dtype(int32)))])
def test_gather_gives_zero_out_of_range(shape, negative):
    net = Net()
    layer = net.add_gather(net.input(int32([10, 20, 30]), shape), net.input(int32([1, 3, -1])), 0)
    assert net.run(layer).tolist() == [20, 0, negative]


def test_gather_takes_a_batch_axis():
    net, data, indices = Net(), floats(2, 3, 4), int32([[3, 0], [1, 9]])
    layer = net.add_gather(net.input(data), net.input(indices), 2)
    layer.num_elementwise_dims = 1
    assert_array_equal(net.run(layer), [data[0][:, [3, 0]], data[1][:, [1, 1]] * [1, 0]])


@pytest.mark.parametrize("mode", ["ND", "ELEMENT"])
@pytest.mark.parametrize(
    ("places", "message"), [([1, 1], "repeated"), ([0, 3], "out of range"), ([-1, 0], "out of")]
)
def test_scatter_refuses_what_is_undefined(mode, places, message):
    net, indices = Net(), int32(places).reshape((2, 1) if mode == "ND" else 2)
    operands = map(net.input, (floats(3), indices, floats(2)))
    with pytest.raises(SimulationError, match=message):
        net.run(net.add_scatter(*operands, getattr(trt.ScatterMode, mode)))


def test_slices_of_any_stride_take_what_their_formula_says():
    data = floats(4, 5)
    for _ in range(100):
        start, size, stride = (
            RNG.integers(*ends, 2).tolist() for ends in [(-2, 6), (0, 4), (-2, 3)]
        )
        net = Net()
        layer = net.add_slice(net.input(data), start, size, stride)
        layer.mode = trt.SampleMode.FILL
        layer.set_input(4, net.input(float32(7)))
        places = [20 + a + b * np.arange(n) for a, n, b in zip(start, size, stride)]
        assert_array_equal(net.run(layer), np.pad(data, 20, constant_values=7)[np.ix_(*places)])


def test_a_strict_slice_may_not_leave_its_input():
    net = Net()
    layer = net.add_slice(net.input(floats(4)), (0,), (2,), (1,))
    layer.set_input(1, net.input(int32([3])))
    with pytest.raises(SimulationError, match="reads 3 to 4 of axis 0, of size 4"):
        net.run(layer)


@pytest.mark.parametrize(("placeholder", "shape"), [(True, (2, 0)), (False, (0, 0))])
def test_zero_in_a_reshape(placeholder, shape):
    net = Net()
    layer = net.add_shuffle(net.input(floats(2, 0)))
    layer.reshape_dims, layer.zero_is_placeholder = (0, 0), placeholder
    assert net.run(layer).shape == shape


def test_linspace_has_a_step_for_each_axis():
    net = Net()
    layer = net.add_fill((2, 3), trt.FillOperation.LINSPACE, trt.int64)
    layer.set_input(1, net.constant(int64(2**60)))
    layer.set_input(2, net.constant(int64([10, 1])))
    assert (net.run(layer) - 2**60).tolist() == [[0, 1, 2], [10, 11, 12]]


def test_attributes_that_inputs_replace_are_read_back_without_warnings():
    net = Net()
    fill = net.add_fill((1, 3), trt.FillOperation.LINSPACE, trt.float32)
    fill.set_input(1, net.constant(float32(5)))
    fill.set_input(2, net.constant(float32([0, 2])))
    top = net.add_topk(out(fill), trt.TopKOperation.MAX, 1, 2)
    top.set_input(1, net.constant(int32(2)))
    LOGGER.warnings.clear()
    assert net.run(top).tolist() == [[9, 7]]
    assert LOGGER.warnings == []


@pytest.mark.parametrize("rank", [2, 3])
def test_a_grouped_deconvolution_is_a_convolution_of_the_dilated_input(rank):
    x, kernel, strides = floats(2, 4, *[3] * rank), floats(4, 3, *[3] * rank), [2, 1, 3][:rank]
    net = Net()
    layer = net.add_deconvolution_nd(net.input(x), 6, [3] * rank, net.weights(kernel))
    layer.num_groups, layer.stride_nd = 2, strides
    layer.pre_padding, layer.post_padding = [1] * rank, [0] * rank
    swapped = kernel.reshape(2, 2, 3, -1).swapaxes(1, 2)[..., ::-1].reshape(6, 2, *[3] * rank)
    expected = lax.conv_general_dilated(
        x, swapped, [1] * rank, [(1, 2)] * rank, strides, feature_group_count=2
    )
    assert_allclose(net.run(layer), expected, atol=1e-5)


def test_convolution_takes_an_empty_batch():
    net = Net()
    x = net.input(floats(0, 2, 4, 4), (-1, 2, 4, 4))
    layer = net.add_convolution_nd(x, 3, (2, 2), net.weights(floats(3, 2, 2, 2)))
    assert net.run(layer).shape == (0, 3, 3, 3)


def test_causal_attention_may_align_with_the_last_key():
    net, values = Net(), float32([1, 2, 6]).reshape(1, 1, 3, 1)
    operands = map(net.input, (np.zeros((1, 1, 2, 1), float32), floats(1, 1, 3, 1), values))
    attention = net.add_attention(*operands, trt.AttentionNormalizationOp.SOFTMAX, False)
    attention.causal_kind = trt.CausalMaskKind.LOWER_RIGHT
    assert_allclose(net.run(attention.get_output(0)).ravel(), [1.5, 3], 1e-6)


def test_the_first_normalization_layer_scales_whole_groups():
    net, x = Net(), float32([1, 3, 10, 30]).reshape(1, 4, 1, 1)
    scale, bias = (net.constant(float32(each).reshape(1, 2, 1, 1)) for each in ([1, 2], [0, 5]))
    layer = net.add_normalization(net.input(x), scale, bias, 0b1100)
    layer.num_groups = 2
    assert_allclose(net.run(layer).ravel(), [-1, 1, 3, 7], 1e-5)


def test_opaque_weights_come_from_the_side_table():
    net, bf16 = Net(), ml_dtypes.bfloat16
    table = {"conv/kernel": np.array([2], bf16), "conv/bias": np.array([1], bf16)}
    table["image"] = np.array([3, 4], bf16)
    image = net.add_constant((1, 1, 1, 2), net.weights(table["image"]))
    kernel, bias = net.weights(table["conv/kernel"]), net.weights(table["conv/bias"])
    convolution = net.add_convolution_nd(out(image), 1, (1, 1), kernel, bias)
    image.name, convolution.name = "image", "conv"
    assert net.run(convolution, weights=table).ravel().tolist() == [7, 9]
    with pytest.raises(SimulationError, match="'image' is not in the side table"):
        net.run(weights={key: table[key] for key in ("conv/kernel", "conv/bias")})
    with pytest.raises(SimulationError, match="is 2 of float16, but the layer holds 2 of BF16"):
        net.run(weights=table | {"image": np.float16([3, 4])})


def test_the_side_table_never_overrides_what_tensorrt_shows():
    net = Net()
    layer = net.add_constant((1,), net.weights(float32([1])))
    assert net.run(layer, weights={layer.name: float32([2])}) == 1


def test_int4_weights_dequantize_by_block():
    net, values = Net(), np.arange(-8, 8).repeat(4).reshape(2, 32).astype(ml_dtypes.int4)
    packed = np.zeros(32, np.uint8)  # Never read back.
    layer = net.add_constant((2, 32), trt.Weights(trt.int4, packed.ctypes.data, 64))
    scale = float32([[1, 2], [3, 4]])
    result = net.add_dequantize(out(layer), net.constant(scale), trt.float32)
    expected = values.astype(float32) * scale.repeat(16, 1)
    assert_array_equal(net.run(result, weights={layer.name: values}), expected)


@pytest.mark.parametrize(
    ("operation", "mean", "deviation"),
    [("RANDOM_UNIFORM", 4, 12**-0.5 * 2), ("RANDOM_NORMAL", 3, 5)],
)
def test_a_random_fill_has_its_distribution(operation, mean, deviation):
    net = Net()
    layer = net.add_fill((200, 200), getattr(trt.FillOperation, operation), trt.float32)
    layer.alpha, layer.beta = 3, 5
    drawn = net.run(layer)
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), rel=0.03)


def test_an_unknown_layer_is_refused():
    net = Net()
    with pytest.raises(SimulationError, match=r"LRN layer .* no layer of this type"):
        net.run(net.add_lrn(net.input(floats(1, 3, 2, 2)), 3, 1, 1, 1))
