"""Shape arithmetic in the dialects of torch-mlir, and sizes that come from data.

XLA cannot read these modules, so NumPy and Python give the answers.
"""

import numpy as np
import pytest

from hlo2trt.errors import Error
from tests.harness import f32, i32, read
from tests.rewrites.trials import trial_of


def module(arguments, body, result):
    return f"func.func @main({arguments}) -> {result} {{ {body}\n return %y : {result} }}"


A, B = i32([-7, 7, 6, -1]), i32([2, -2, 3, 5])
P, Q = np.array([False, False, True, True]), np.array([False, True, False, True])
UA, UB = A.view(np.uint32), B.view(np.uint32)
ARITH = {
    "divsi": ("divsi %a, %b : I", A, B, i32([-3, -3, 2, 0])),
    "divui": ("divui %a, %b : I", A, B, (UA // UB).view(np.int32)),
    "addi": ("addi %a, %b : I", A, B, A + B),
    "addi of bits": ("addi %a, %b : P", P, Q, P ^ Q),
    "ori of bits": ("ori %a, %b : P", P, Q, P | Q),
    "slt": ("cmpi slt, %a, %b : I", A, B, A < B),
    "ult": ("cmpi ult, %a, %b : I", A, B, UA < UB),
    "sitofp": ("sitofp %a : I to F", A, B, f32(A)),
    "uitofp": ("uitofp %a : I to F", A, B, f32(UA)),
    "trunci": ("trunci %a : I to P", A, B, A % 2 == 1),
    "extsi": ("extsi %a : P to I", P, Q, -i32(P)),
    "fptosi": ("fptosi %a : F to P", f32([0, -1, 0, -1]), B, Q),
}
TYPES = {"I": "tensor<4xi32>", "P": "tensor<4xi1>", "F": "tensor<4xf32>"}


@pytest.mark.parametrize("name", ARITH)
def test_arith_heeds_signs_and_single_bits(name):
    op, a, b, wanted = ARITH[name]
    first, second, result = (TYPES["IPF"["ibf".index(x.dtype.kind)]] for x in (a, b, wanted))
    body = " ".join(TYPES.get(word, word) for word in f"%y = arith.{op}".split())
    (got,) = trial_of(read(module(f"%a: {first}, %b: {second}", body, result))).model(a, b)
    np.testing.assert_array_equal(got, wanted, strict=True)


def profile(*ranges):
    spans = ({"min": [lo], "opt": [hi], "max": [hi]} for lo, hi in ranges)
    return [{f"in{index}": span for index, span in enumerate(spans)}]


LENGTHS = """%zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %eight = arith.constant 8 : index
  %m = tensor.dim %a, %zero : tensor<?xi32>
  %n = tensor.dim %b, %zero : tensor<?xi32>
  %area = arith.muli %m, %n : index
  %less = arith.subi %m, %eight : index
  %element = tensor.extract %a[%zero] : tensor<?xi32>
  %byte = arith.trunci %element : i32 to i8
  %small = arith.extui %byte : i8 to i32
  %datum = arith.index_cast %small : i32 to index"""
QUOTIENTS = {
    "divui %area, %n": 6,
    "divui %area, %m": 4,
    "divui %eight, %n": 2,
    "divui %datum, %n": 5,
    "divui %area, %datum": 1,
    "divui %less, %one": -2,
    "divui %less, %eight": (2**64 - 2) // 8,
    "muli %m, %n": 24,
}


def of_lengths(op, **options):
    body = f"""{LENGTHS}\n %q = arith.{op} : index
      %i = arith.index_cast %q : index to i64
      %y = tensor.from_elements %i : tensor<1xi64>"""
    text = module("%a: tensor<?xi32>, %b: tensor<?xi32>", body, "tensor<1xi64>")
    return trial_of(read(text, profiles=profile((1, 9), (1, 9)), **options))


@pytest.mark.parametrize("op", QUOTIENTS)
def test_a_quotient_of_sizes(op):
    assert of_lengths(op).model(np.full(6, 20, np.int32), A)[0] == QUOTIENTS[op]


def test_a_quotient_by_zero_is_planned_though_it_is_undefined():
    assert of_lengths("divui %m, %zero").plan.outputs[0].shape == [1]


def broadcast_lengths(*pairs):
    """Each pair names two shapes to broadcast; the result of the k-th is `%k`."""
    shape = "tensor<1xindex>"
    lines = [f"%s{x} = shape.shape_of %{x} : tensor<?xf32> -> {shape}" for x in "ab"]
    lines += [
        f"%{k} = shape.broadcast {x} : {shape}, {shape} -> {shape}" for k, x in enumerate(pairs)
    ]
    lines += [
        f"%y = stablehlo.dynamic_iota %{len(pairs) - 1}, dim = 0 : ({shape}) -> tensor<?xf32>"
    ]
    return module("%a: tensor<?xf32>, %b: tensor<?xf32>", "\n".join(lines), "tensor<?xf32>")


@pytest.mark.parametrize(
    ("first", "second", "length"), [((1, 9), (2, 9), "in1_0"), ((2, 9), (1, 9), "in0_0")]
)
@pytest.mark.parametrize("again", [[], ["%sa, %0"], ["%0, %sa"], ["%0, %sb"]])
def test_a_broadcast_has_the_size_that_cannot_be_1(first, second, length, again):
    text = broadcast_lengths("%sa, %sb", *again)
    trial = trial_of(read(text, profiles=profile(first, second)))
    assert trial.plan.outputs[0].shape == [length]
    assert len(trial.model(*(np.zeros(lo, np.float32) for lo, _ in (first, second)))[0]) == 2


def counting(argument, body):
    """The body defines `%n`, the length of the result."""
    count = """\n%s = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
      %y = stablehlo.dynamic_iota %s, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>"""
    return module(f"%x: {argument}", body + count, "tensor<?xi32>")


def largest(argument):
    shape = argument.rpartition("x")[0]
    return counting(
        argument,
        f"""%i = stablehlo.convert %x : ({argument}) -> {shape}xi32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %n = stablehlo.reduce(%i init: %one) applies stablehlo.maximum across dimensions = [0]
          : ({shape}xi32>, tensor<i32>) -> tensor<i32>""",
    )


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("tensor<2xi32>", "value_bounds"),
        ("tensor<2xf32>", "Clamp it"),
        ("tensor<900xi32>", "value_bounds"),
    ],
)
def test_a_size_from_unbounded_data_says_what_would_bound_it(argument, advice):
    with pytest.raises(Error, match=advice):
        trial_of(read(largest(argument)))


def bounds(count, most):
    return {"in0": {"min": [0] * count, "opt": [1] * count, "max": [most] * count}}


def test_an_input_that_has_bounds_is_not_asked_for_them():
    body = "%n = stablehlo.power %x, %x : tensor<i32>"
    with pytest.raises(Error, match="Clamp it"):
        trial_of(read(counting("tensor<i32>", body), value_bounds=bounds(1, 9)))


def test_the_product_of_a_few_bounded_inputs_needs_no_engine_to_find_it():
    body = """%i = stablehlo.convert %x : (tensor<2xi32>) -> tensor<2xi16>
      %one = stablehlo.constant dense<1> : tensor<i16>
      %p = stablehlo.reduce(%i init: %one) applies stablehlo.multiply across dimensions = [0]
        : (tensor<2xi16>, tensor<i16>) -> tensor<i16>
      %n = stablehlo.convert %p : (tensor<i16>) -> tensor<i32>"""
    trial = trial_of(read(counting("tensor<2xi32>", body), value_bounds=bounds(2, 9)))
    assert len(trial.model(i32([2, 5]))[0]) == 10
    assert len(trial.plan.segments) == 1


def test_bounds_on_the_values_of_a_large_input_bound_a_size():
    trial = trial_of(read(largest("tensor<900xi32>"), value_bounds=bounds(900, 9)))
    assert len(trial.model(np.resize(i32([2, 5]), 900))[0]) == 5


def test_a_size_from_data_inside_a_branch_stays_there():
    body = """%y = "stablehlo.if"(%p) ({
        %m = stablehlo.popcnt %x : tensor<1xi32>
        %line = stablehlo.dynamic_iota %m, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %sum = stablehlo.reduce(%line init: %zero) applies stablehlo.add across dimensions = [0]
          : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
        stablehlo.return %sum : tensor<i32>
      }, { stablehlo.return %z : tensor<i32> }) : (tensor<i1>) -> tensor<i32>"""
    arguments = "%p: tensor<i1>, %x: tensor<1xi32>, %z: tensor<i32>"
    model = trial_of(read(module(arguments, body, "tensor<i32>"))).model
    for p, x, total in [(True, 0, 0), (True, 15, 6), (True, -1, 496), (False, 15, 9)]:
        assert model(np.bool_(p), i32([x]), i32(9))[0] == total


def test_an_op_that_has_no_formula_is_measured_and_its_operand_is_not():
    body = """%c = stablehlo.convert %x : (tensor<i8>) -> tensor<i32>
      %n = stablehlo.popcnt %c : tensor<i32>"""
    trial = trial_of(read(counting("tensor<i8>", body)))
    assert len(trial.model(np.int8(7))[0]) == 3
    assert [size.name for size in trial.plan.sizes] == ["_size0"]


def test_known_vectors_are_divided_element_by_element():
    body = """%a = arith.constant dense<[8, 9]> : tensor<2xi32>
      %b = arith.constant dense<[2, 3]> : tensor<2xi32>
      %y = arith.divui %a, %b : tensor<2xi32>"""
    assert trial_of(read(module("%x: tensor<i32>", body, "tensor<2xi32>"))).model(i32(0))[
        0
    ].tolist() == [4, 3]


def test_a_window_whose_start_comes_from_data_is_clamped_whole():
    body = """%start = stablehlo.popcnt %n : tensor<1xi32>
      %one = stablehlo.constant dense<1> : tensor<1xi32>
      %width = stablehlo.constant dense<3> : tensor<1xi32>
      %end = stablehlo.add %start, %width : tensor<1xi32>
      %y = stablehlo.real_dynamic_slice %x, %start, %end, %one
        : (tensor<6xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xi32>"""
    trial = trial_of(read(module("%x: tensor<6xi32>, %n: tensor<1xi32>", body, "tensor<?xi32>")))
    assert trial.model(i32(range(6)), i32([31]))[0].tolist() == [3, 4, 5]
