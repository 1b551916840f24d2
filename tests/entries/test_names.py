"""Entries, and the names and structure of their inputs and outputs."""

from typing import NamedTuple

import pytest

import hlo2trt
from hlo2trt.errors import InvalidBoundsError, InvalidInputError, InvalidOptionsError
from tests.entries.bundles import exported
from tests.harness import assert_same, f32

pytestmark = pytest.mark.filterwarnings("ignore:Simulated")

X = f32([1, 2, 3])


class Pair(NamedTuple):
    left: object
    right: object


def mix(token, layers, pair):
    return {
        "logits": token + layers[0]["k"],
        "token": -token,
        "rest": (pair.left, layers[1]["k"] * pair.right),
    }


ARGUMENTS = X, [{"k": 2 * X}, {"k": 3 * X}], Pair(4 * X, 5 * X)
MIX = exported(mix, *ARGUMENTS).mlir_module()
FUNCTIONS = """
func.func @double(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.add %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @negate(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.negate %x : tensor<3xf32>
  return %y : tensor<3xf32>
}"""


def names(built):
    return [spec.name for spec in built.manifest.inputs + built.manifest.outputs]


def test_names_from_the_module_need_no_new_format(build):
    built = build(MIX, names="module", simulatable=False)
    assert built.manifest.format_version == 1
    inputs = ["token", "layers.0.k", "layers.1.k", "pair.left", "pair.right"]
    assert names(built) == [*inputs, "logits", "rest.0", "rest.1", "result.token"]


def test_a_mapping_renames_one_tensor_or_a_whole_part(build):
    renamed = {"in0": "ids", "layers": "cache", "pair.right": "scale"}
    built = build(MIX, input_names=renamed, output_names={"result['rest']": "more"})
    assert names(built) == [
        "ids",
        "cache.0.k",
        "cache.1.k",
        "in3",
        "scale",
        "out0",
        "more.0",
        "more.1",
        "out3",
    ]
    with pytest.raises(
        InvalidOptionsError, match=r"names tokens, which no entry has.*in0 \(token\)"
    ):
        build(MIX, input_names={"tokens": "ids"})
    with pytest.raises(InvalidOptionsError, match="given to two tensors"):
        build(MIX, input_names={"token": "in1"})


def test_a_module_without_names_keeps_the_numbers(build):
    assert names(build(FUNCTIONS, entry="negate", names="module")) == ["in0", "out0"]


def test_inputs_go_by_position_name_or_structure(build, start):
    session, wanted = start(built := build(MIX, names="module")), mix(*ARGUMENTS)
    flat = [X * scale for scale in range(1, 6)]
    token, layers, pair = ARGUMENTS
    for outputs in (
        session.call("main", *ARGUMENTS),
        session.call("main", *flat),
        session.call("main", token, pair=pair._asdict(), layers=layers),
        session.call("main", **dict(zip(names(built), flat))),
    ):
        assert outputs.nested.keys() == wanted.keys()
        assert_same(
            [outputs["logits"], *outputs.nested["rest"]], [wanted["logits"], *wanted["rest"]]
        )
    assert_same(hlo2trt.load(built.path, simulate=True)(*ARGUMENTS)[:1], [wanted["logits"]])
    with pytest.raises(InvalidInputError, match=r"lack layers\.1\.k"):
        session.call("main", token, layers[:1], pair)
    with pytest.raises(InvalidInputError, match="takes 5 inputs"):
        session.call("main", *ARGUMENTS, token=token)


def test_several_functions_of_one_module_each_take_the_bounds_that_they_have(build, start):
    built = build(FUNCTIONS, entries=["double", "negate"], dims={"in0_0": "1:4"})
    session = start(built)
    assert_same(
        [session.call("double", X[:2])["out0"], session.call("negate", X)["out0"]], [2 * X[:2], -X]
    )
    assert_same(hlo2trt.load(built.path, entry="negate", simulate=True)(X), [-X])
    with pytest.raises(InvalidInputError, match=r"Say which entry to run.*double, negate"):
        hlo2trt.load(built.path, simulate=True)


def test_entries_of_one_function_are_profiles_of_one_engine(build, start):
    entries = {
        "few": {"function": "double", "dims": {"in0_0": "1:2"}},
        "many": {"function": "double", "profiles": [{"in0": {"min": [3], "opt": [3], "max": [9]}}]},
    }
    session = start(built := build(FUNCTIONS, entries=entries))
    assert [entry.segments for entry in built.manifest.entries.values()] == [[0], [0]]
    assert (built.kernels("few").sizes, built.kernels("many").sizes) == ({"in0_0": 2}, {"in0_0": 3})
    assert_same([session.call("many", X)["out0"]], [2 * X])
    with pytest.raises(InvalidInputError, match="outside the model's bounds"):
        session.call("few", X)


@pytest.mark.parametrize(
    ("modules", "options", "error", "complaint"),
    [
        (
            FUNCTIONS,
            {"entries": ["negate", "triple"]},
            InvalidOptionsError,
            "no function called triple",
        ),
        (FUNCTIONS, {"entries": ["negate", "double"]}, InvalidBoundsError, "has no bounds"),
        (
            {"a": MIX, "b": MIX},
            {"dims": {"n": 2}},
            InvalidOptionsError,
            "dims names n, which no entry",
        ),
        ({"a": MIX, "b": MIX}, {"entries": ["c"]}, InvalidOptionsError, "needs a `module`.*: a, b"),
        ({"a b": MIX, "a_b": MIX}, {}, InvalidOptionsError, "Two modules are called a_b"),
    ],
)
def test_entries_that_cannot_be(build, modules, options, error, complaint):
    with pytest.raises(error, match=complaint):
        build(modules, **options)


def test_a_none_among_the_results_keeps_its_place(build, start):
    outputs = start(build(exported(lambda x: (None, x.sum(), [x.max()]), X))).call("main", X)
    assert outputs.nested == (None, 6, (3,))
