import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import Error, InvalidModuleError
from tests.harness import (
    assert_matches_xla,
    assert_same,
    build,
    f32,
    i32,
    normal,
    one_op,
    plan_of,
    read,
    small,
)

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
NAMES = {"float32": "f32", "float16": "f16", "bool": "i1", "float8_e4m3fn": "f8E4M3FN"}
NAMES |= {"float4_e2m1fn": "f4E2M1FN", "float8_e8m0fnu": "f8E8M0FNU"}


def type_of(x):
    name = NAMES.get(x.dtype.name) or x.dtype.name.replace("int", "i")
    return f"tensor<{''.join(f'{size}x' for size in x.shape)}{name}>"


def module_of(name, arrays, wanted, attributes="", body=""):
    text = one_op("OP", [*map(type_of, arrays)], attributes, [*map(type_of, wanted)], body)
    return text.replace("stablehlo.OP", name if "." in name else f"stablehlo.{name}")


def assert_gives(name, arrays, wanted, attributes="", body="", more="", **options):
    built = build(read(module_of(name, arrays, wanted, attributes, body) + more, **options))
    assert built.backends == ["tensorrt"]
    assert_same(built.model(*arrays), wanted)
    return built


def assert_call_gives(target, arrays, wanted, attributes="", **settings):
    attributes = f'call_target_name = "{target}"' + (attributes and f", {attributes}")
    return assert_gives("custom_call", arrays, wanted, attributes, **settings)


@pytest.mark.parametrize("name", ["sinh", "cosh", "tan", "asin", "acos", "asinh", "acosh", "atanh"])
def test_mhlo_functions(name):
    x = f32([0.1, 0.5, 0.9]) + np.float32(name == "acosh")
    want = getattr(np, name.replace("a", "arc", name[0] == "a"))(x)
    assert_call_gives(f"mhlo.{name}", [x], [want])


@pytest.mark.parametrize("fast", [False, True])
def test_the_smallest_k_put_nan_last_and_ties_in_order(fast):
    x = f32([[3, np.nan, 1, -np.inf, 1, 2], [np.nan, np.nan, np.nan, 5, np.inf, 0]])
    places = np.argsort(x, kind="stable")[:, :4].astype(np.int32)
    wanted, settings = [np.take_along_axis(x, places, 1), places], "k = 4 : i64, largest = false"
    assert_call_gives(
        "mhlo.topk", [x], wanted, f"mhlo.attributes = {{{settings}}}", fast_top_k=fast
    )


@pytest.mark.parametrize(
    ("comparison", "key"),
    [
        ("GT, %a, %b, TOTALORDER", np.negative),
        ("LT, %a, %b", np.positive),
        ("GT, %x, %y", lambda x: -abs(x)),
    ],
)
def test_xlas_top_k_follows_its_comparator(comparison, key):
    comparator = f"""
    func.func private @first(%a: tensor<f32>, %b: tensor<f32>) -> tensor<i1> {{
      %x = stablehlo.abs %a : tensor<f32>
      %y = stablehlo.abs %b : tensor<f32>
      %c = stablehlo.compare {comparison} : (tensor<f32>, tensor<f32>) -> tensor<i1>
      return %c : tensor<i1>
    }}"""
    x = normal(2, 9)
    places = np.argsort(key(x))[:, :3].astype(np.int32)
    wanted = [np.take_along_axis(x, places, 1), places]
    built = assert_call_gives(
        "TopK", [x], wanted, "called_computations = [@first]", more=comparator
    )
    assert ("chlo.top_k" in built.plan.module) == ("TOTALORDER" in comparison)


@pytest.mark.parametrize(
    ("config", "shapes"),
    [
        ("...ij,...jk->...ik", [(2, 3, 4, 5), (2, 3, 5, 6)]),
        ("...ij,...jk->...ki", [(2, 1, 4, 5), (3, 5, 6)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("ij,...k->...", [(2, 3), (4, 5)]),
    ],
)
def test_einsum_with_an_ellipsis(config, shapes):
    arrays = [normal(*shape) for shape in shapes]
    assert_gives("einsum", arrays, [np.einsum(config, *arrays)], f'einsum_config = "{config}"')


@pytest.mark.parametrize(("axis", "batches"), [(1, 1), (2, 1), (2, 2), (-1, 1)])
def test_torch_index_select_with_batches(axis, batches):
    x, indices = normal(2, 3, 4, 5), small(2, 3, 2, high=3)
    picked = jnp.take
    for _ in range(batches):
        picked = jax.vmap(picked, (0, 0, None))
    want = np.asarray(picked(x, indices, axis % 4 - batches))
    attributes = f"dim = {axis} : i64, batch_dims = {batches} : i64"
    assert_gives("torch_index_select", [x, indices], [want], attributes)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32", "int64"])
def test_booleans_are_bits_from_the_lowest(dtype):
    x = (normal(5) * 1e9).astype(np.int64).astype(dtype)
    bits = np.unpackbits(x.view(np.uint8), bitorder="little").reshape(5, -1).astype(bool)
    assert_gives("bitcast_convert", [x], [bits])
    assert_gives("bitcast_convert", [bits], [x])


def test_an_empty_tensor_of_dynamic_size():
    module = """func.func @main(%x: tensor<?xf32>) -> tensor<?x2xf32> {
      %zero = arith.constant 0 : index
      %n = tensor.dim %x, %zero : tensor<?xf32>
      %y = tensor.empty(%n) : tensor<?x2xf32>
      return %y : tensor<?x2xf32>
    }"""
    built = build(read(module, dims={"batch": "1:4"}))
    assert built.backends == ["tensorrt"] and built.model(normal(3))[0].shape == (3, 2)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("step", ["add", "subtract"])
def test_scan(step, backward):
    x, start = normal(3, 7), normal(3)
    body = f"""({{ ^bb0(%v: tensor<3xf32>, %c: tensor<3xf32>):
      %s = stablehlo.{step} %v, %c : tensor<3xf32>
      stablehlo.return %s, %s : tensor<3xf32>, tensor<3xf32> }})"""
    last, every = lax.scan(
        lambda c, v: (getattr(jnp, step)(v, c),) * 2, start, x.T, reverse=backward
    )
    attributes = (
        f"dimension = 1 : i64, is_reverse = {str(backward).lower()}, "
        "operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>"
    )
    built = assert_gives(
        "chlo.scan", [x, start], [np.asarray(every.T), np.asarray(last)], attributes, body
    )
    assert ("CUMULATIVE" in built.layers) == (step == "add")


SUM = "%s = stablehlo.add %v, %c : T"


@pytest.mark.parametrize(
    ("steps", "returned", "function"),
    [
        (SUM, "%s, %c", lambda c, v: (c, v + c)),
        ("%s = stablehlo.add %v, %v : T", "%s, %s", lambda c, v: (v + v, v + v)),
    ],
)
def test_a_scan_that_is_nearly_a_running_sum(steps, returned, function):
    x, start = normal(7, 3), normal(3)
    body = f"({{ ^bb0(%v: T, %c: T): {steps}\n stablehlo.return {returned} : T, T }})"
    attributes = (
        "dimension = 0 : i64, "
        "operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>"
    )
    wanted = [*map(np.asarray, lax.scan(function, start, x)[::-1])]
    assert_gives("chlo.scan", [x, start], wanted, attributes, body.replace("T", "tensor<3xf32>"))


def test_a_scan_with_no_carry_is_no_running_sum():
    body = "({ ^bb0(%v: T): %s = stablehlo.add %v, %v : T\n stablehlo.return %s, %s : T, T })"
    attributes = (
        "dimension = 0 : i64, "
        "operandSegmentSizes = array<i32: 1, 0>, resultSegmentSizes = array<i32: 2, 0>"
    )
    x = normal(7, 3)
    assert_gives("chlo.scan", [x], [x + x] * 2, attributes, body.replace("T", "tensor<3xf32>"))


def ragged(lhs, rhs, sizes, contracted, batched, ragged_axis, stacked):
    """JAX's result, and the attributes of the op that means it."""
    numbers = lax.RaggedDotDimensionNumbers((contracted, batched), [ragged_axis], stacked)
    fields = {
        "lhs_batching": batched[0],
        "rhs_batching": batched[1],
        "lhs_contracting": contracted[0],
        "rhs_contracting": contracted[1],
        "lhs_ragged": [ragged_axis],
        "rhs_group": stacked,
    }
    spelt = ", ".join(f"{name}_dimensions = {axes}" for name, axes in fields.items() if axes)
    want = np.asarray(lax.ragged_dot_general(lhs, rhs, sizes, numbers))
    return [want], f"ragged_dot_dimension_numbers = #chlo.ragged_dot<{spelt}>"


@pytest.mark.parametrize(
    ("lhs", "rhs", "sizes", "numbers"),
    [
        ((9, 4), (3, 4, 5), [2, 0, 5], (([1], [1]), ([], []), 0, [0])),
        ((2, 6, 4), (3, 2, 4, 5), [[1, 2, 3], [0, 4, 1]], (([2], [2]), ([0], [1]), 1, [0])),
        ((2, 6, 4), (4, 3, 5), [[1, 2, 3], [0, 4, 1]], (([2], [0]), ([], []), 1, [1])),
        ((2, 6, 4), (4, 3, 5), [1, 2, 3], (([2], [0]), ([], []), 1, [1])),
        ((4, 9), (9, 5), [2, 0, 5], (([1], [0]), ([], []), 1, [])),
        ((2, 4, 6), (2, 6, 5), [[1, 2, 3], [0, 4, 1]], (([2], [1]), ([0], [0]), 2, [])),
        ((6, 3, 4), (6, 4, 5), [2, 4], (([2], [1]), ([0], [0]), 0, [])),
    ],
)
def test_ragged_dot(lhs, rhs, sizes, numbers):
    arrays = normal(*lhs), normal(*rhs), i32(sizes)
    assert_gives("chlo.ragged_dot", arrays, *ragged(*arrays, *numbers))


@pytest.mark.parametrize(("rows", "groups"), [(2, 16), (1000, 8)])
def test_ragged_dot_works_in_tiles_where_that_is_less_work(rows, groups):
    x, stack, random = normal(rows, 4), normal(groups, 4, 3), np.random.default_rng(0)
    numbers = ([1], [1]), ([], []), 0, [0]
    drawn = [
        random.multinomial(total, random.dirichlet([0.3] * groups)) for total in (rows, rows // 2)
    ]
    every = [i32(sizes) for sizes in (*drawn, np.eye(groups)[-1] * rows, np.zeros(groups))]
    built = assert_gives(
        "chlo.ragged_dot", [x, stack, every[0]], *ragged(x, stack, every[0], *numbers)
    )
    for sizes in every[1:]:
        assert_same(built.model(x, stack, sizes), ragged(x, stack, sizes, *numbers)[0])
    (product,) = (op for op in built.plan.segments[0].ops if op.name == "stablehlo.dot_general")
    tiles, height, _ = map(int, product.results[0][4:-1].split(","))
    assert tiles * height <= 2 * rows


def test_ragged_dot_of_no_rows():
    x, stack, sizes = normal(1000, 4), normal(8, 4, 3), np.zeros(8, np.int32)
    wanted, attributes = ragged(x, stack, sizes, ([1], [1]), ([], []), 0, [0])
    module = module_of("chlo.ragged_dot", [x, stack, sizes], wanted, attributes)
    built = build(read(module.replace("1000x", "?x"), dims={"batch": "0:1000"}))
    assert_same(built.model(x[:0], stack, sizes), [wanted[0][:0]])


def test_nan_in_one_group_stays_there():
    x, stack, sizes = normal(4, 2), normal(2, 2, 3), i32([1, 2])
    wanted, attributes = ragged(x, stack, sizes, ([1], [1]), ([], []), 0, [0])
    stack[0] = x[3] = np.nan
    wanted = [np.where(np.arange(4)[:, None] == 0, np.float32(np.nan), wanted[0])]
    assert_gives("chlo.ragged_dot", [x, stack, sizes], wanted, attributes)


@pytest.mark.parametrize("dtype", [np.int8, E4M3])
@pytest.mark.parametrize(
    ("scale", "spread", "attributes"),
    [
        (f32(0.01), (), 'mode = "tensorrt.pt_q"'),
        (f32([0.5, 0.1, 0.004, 2]), (4, 1), 'mode = "tensorrt.pc_q", axis = 0 : i32'),
        (abs(normal(4, 2)) / 30, None, 'mode = "tensorrt.block_q"'),
    ],
)
def test_quantize_and_dequantize(dtype, scale, spread, attributes):
    x, each = normal(4, 8) * 3, scale.repeat(4, 1) if spread is None else scale.reshape(spread)
    steps = (
        np.clip(np.rint(x / each), -128, 127) if dtype is np.int8 else np.clip(x / each, -448, 448)
    )
    stored = steps.astype(dtype)
    assert_call_gives("tensorrt.quantize", [x, scale], [stored], attributes)
    assert_call_gives(
        "tensorrt.dequantize", [stored, scale], [stored.astype("f4") * each], attributes
    )


def test_constant_scales_give_the_layers():
    module = """func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
      %s = stablehlo.constant dense<0.1> : tensor<f32>
      %q = stablehlo.custom_call @tensorrt.quantize(%x, %s) : (tensor<4x8xf32>, tensor<f32>) -> Q
      %y = stablehlo.custom_call @tensorrt.dequantize(%q, %s) : (Q, tensor<f32>) -> tensor<4x8xf32>
      return %y : tensor<4x8xf32>
    }""".replace("Q", "tensor<4x8xi8>")
    assert plan_of(module).segments[0].layers.keys() >= {"QUANTIZE", "DEQUANTIZE"}


def test_scales_that_do_not_divide_an_axis_are_refused():
    arrays, target = [normal(4, 8), normal(4, 3)], 'call_target_name = "tensorrt.quantize"'
    with pytest.raises(InvalidModuleError, match="cover 6 of an axis of size 8"):
        plan_of(module_of("custom_call", arrays, [small(4, 8, dtype=np.int8)], target))


def test_dynamic_quantize():
    x, outer = normal(3, 32) * 4, f32(0.01)
    x[1, :16] = 0
    blocks = x.reshape(3, 2, 16)
    scales = np.minimum(abs(blocks).max(2) / 6 / outer, 448).astype(E4M3)
    used = np.maximum(scales.astype("f4")[..., None] * outer, 1e-30)
    data = np.clip(blocks / used, -6, 6).astype(E2M1).reshape(3, 32)
    attributes = "axis = 1 : i32, block_size = 16 : i32"
    assert_call_gives("tensorrt.dynamic_quantize", [x, outer], [data, scales], attributes)


def test_a_product_of_block_scaled_operands():
    arrays = [normal(2, rows, 64, dtype=E4M3) for rows in (3, 5)]
    arrays += [
        (2.0 ** small(2, rows, 2, high=3)).astype(ml_dtypes.float8_e8m0fnu) for rows in (3, 5)
    ]
    a, b = (x.astype("f4") * y.astype("f4").repeat(32, 2) for x, y in zip(arrays, arrays[2:]))
    assert_call_gives("__op$block_scaled_dot", arrays, [a @ b.mT])


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "count"), [("THREE_FRY", 2), ("PHILOX", 2), ("PHILOX", 3)])
def test_a_state_of_32_bit_words_is_the_halves_of_xlas(algorithm, count):
    state = np.array([2**63 + 5, 2**32 - 1, 7][:count], np.uint64)
    attributes, bits = (
        f"rng_algorithm = #stablehlo<rng_algorithm {algorithm}>",
        small(9, dtype="u4"),
    )
    module = module_of("rng_bit_generator", [state], [state, bits], attributes)
    following, bits = assert_matches_xla(module, state).model(state)
    for dtype in ("uint32", "int32", "int64"):
        assert_gives(
            "rng_bit_generator", [state.view(dtype)], [following.view(dtype), bits], attributes
        )


def drawing(dtype, distribution, count=1):
    draws = [
        f"%y{index} = stablehlo.rng %a, %b, %shape, distribution = {distribution} "
        f": (tensor<{dtype}>, tensor<{dtype}>, tensor<1xi64>) -> T"
        for index in range(count)
    ]
    types, names = ", ".join(["T"] * count), ", ".join(f"%y{index}" for index in range(count))
    return f"""func.func @main(%a: tensor<{dtype}>, %b: tensor<{dtype}>) -> ({types}) {{
      %shape = stablehlo.constant dense<20000> : tensor<1xi64>
      {chr(10).join(draws)}
      return {names} : {types}
    }}""".replace("T", f"tensor<20000x{dtype}>")


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f32", -2, 6), ("f16", 1, 3), ("i32", -3, 4), ("i32", -(2**31), 2**31 - 1)],
)
def test_uniform_numbers_stay_below_their_end(dtype, low, high):
    built = build(read(drawing(dtype, "UNIFORM")))
    (x,) = built.model(low, high)
    assert built.backends == ["tensorrt"]
    assert low <= x.min() <= x.max() < high
    counts, _ = np.histogram(x.astype(float), 7, (low, high))
    assert abs(counts / counts.mean() - 1).max() < 0.1


def test_two_draws_of_normal_numbers_are_independent():
    x, y = build(read(drawing("f32", "NORMAL", 2))).model(3, 2)
    assert abs(f32([x.mean() - 3, x.std() - 2, np.corrcoef(x, y)[0, 1]])).max() < 0.07


def test_a_loop_that_draws_runs_in_xla():
    def walk(x):
        return lax.fori_loop(0, 9, lambda _, y: y + lax.rng_uniform(f32(0), f32(1), (3,)), x)

    (segment,) = plan_of(walk, normal(3)).segments
    assert "same numbers on every trip" in segment.ops[-1].fallback_reason


@pytest.mark.parametrize(("count", "dtype"), [(2, "uint32"), (4, "uint64")])
def test_other_states_are_not_read_as_halves(count, dtype):
    state, bits = np.arange(count, dtype=dtype), np.zeros(3, np.uint32)
    algorithm = "rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>"
    plan = plan_of(module_of("rng_bit_generator", [state], [state, bits], algorithm))
    assert f"ui64[{count}], ui32[3]" in plan.module


def test_a_scan_of_nothing_needs_a_length():
    module = """func.func @main(%c: T) -> (tensor<?xf32>, T) {
      %y:2 = "chlo.scan"(%c) ({ ^bb0(%v: T): stablehlo.return %v, %v : T, T }) {dimension = 0 : i64,
        operandSegmentSizes = array<i32: 0, 1>, resultSegmentSizes = array<i32: 1, 1>}
        : (T) -> (tensor<?xf32>, T)
      return %y#0, %y#1 : tensor<?xf32>, T }"""
    with pytest.raises(Error, match="dynamic length"):
        plan_of(module.replace("T", "tensor<f32>"))


def test_a_quantize_with_no_result_is_refused():
    module = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
      stablehlo.custom_call @tensorrt.quantize(%x, %x) : (tensor<f32>, tensor<f32>) -> ()
      return %x : tensor<f32> }"""
    with pytest.raises(InvalidModuleError, match="wrong number"):
        plan_of(module)
