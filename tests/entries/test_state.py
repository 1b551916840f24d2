"""Which inputs and outputs are state, and what a session does with it."""

import jax.numpy as jnp
import numpy as np
import pytest

import hlo2trt
from hlo2trt.errors import InvalidInputError, InvalidOptionsError
from tests.entries.bundles import exported
from tests.harness import assert_same, f32, i32, normal

X = f32([1, 2, 3])
TWO = """func.func @main(%a: tensor<3xf32> {}, %x: tensor<3xf32>)
    -> (tensor<3xf32>, tensor<3xf32>) {{
  %twice = stablehlo.add %a, %a : tensor<3xf32>
  %sum = stablehlo.add %a, %x : tensor<3xf32>
  return %twice, %sum : tensor<3xf32>, tensor<3xf32>
}}"""


def accumulate(x, state):
    return x.sum(), {"total": state["total"] + x, "steps": state["steps"] + 1}


ACCUMULATE = exported(accumulate, X, {"total": X, "steps": i32(0)}, donate="state")


def pairs(built, entry=None):
    return {use.state: (use.input, use.output) for use in built.manifest.entry(entry).state}


def test_a_session_keeps_resets_gives_and_takes_its_state(build, start):
    session = start(build(ACCUMULATE, state="donated"))
    for _ in range(3):
        outputs = session.call("main", X)
    assert (outputs, outputs.nested) == ({"out0": 6}, (6, None))
    kept = session.get_state()
    for _ in range(2):  # so that both buffers are written again
        session.call("main", x=X)
    assert_same([*kept.values()], [i32(3), 3 * X])
    session.reset()
    assert_same([*session.get_state().values()], [i32(0), 0 * X])
    session.set_state(kept)
    session.call("main", in0=X)
    assert_same([*session.get_state().values(), *kept.values()], [i32(4), 4 * X, i32(3), 3 * X])
    session.set_state(state={"total": X, "steps": 7})
    assert session.get_state(nested=True)["state"]["steps"] == 7


def test_a_refused_call_or_state_changes_nothing(build, start):
    session = start(build(ACCUMULATE, state="donated"))
    session.call("main", X)
    for complaint, attempt in {
        "no entry 'step'. The bundle has: main": lambda: session.call("step", X),
        r"in0 has shape \[2\]": lambda: session.call("main", X[:2]),
        "takes 1 inputs": lambda: session.call("main", X, X),
        "no state 'total'. There is: state": lambda: session.set_state(total=X),
        "lack state.total": lambda: session.set_state(state={"steps": 5}),
        r"state.total has shape \[2\]": lambda: session.set_state(
            state={"steps": 5, "total": X[:2]}
        ),
    }.items():
        with pytest.raises(InvalidInputError, match=complaint):
            attempt()
    assert_same([*session.get_state().values()], [i32(1), X])


@pytest.mark.filterwarnings("ignore:Simulated")
def test_a_model_takes_and_gives_the_state_and_leaves_the_callers_alone(build):
    def step(cache, x):
        return cache.at[:, 1].set(x)

    cache, x = normal(2, 5, 3, 4), normal(2, 3, 4)
    built = build(exported(step, cache, x, donate="cache"), state="donated")
    assert built.manifest.segments[0].aliases == {"out0": "in0"}
    assert built.manifest.segments[0].inputs[0].shape == [2, 3, 5, 4]
    model = hlo2trt.load(built.path, simulate=True)
    assert_same(model(cache, x), [step(jnp.asarray(cache), x)])
    assert_same([cache], [normal(2, 5, 3, 4)])


@pytest.mark.parametrize(
    ("attribute", "state", "output", "warns"),
    [
        ("{tf.aliasing_output = 1 : i32}", "donated", "out1", True),
        ("{jax.buffer_donor = true}", "donated", "out0", True),
        ("", "in0=out1", "out1", False),
        ("{tf.aliasing_output = 0 : i32}", ["donated", "in0=out1"], "out1", False),
        ("", {"in0": "out1"}, "out1", False),
    ],
)
def test_what_is_paired(build, attribute, state, output, warns):
    built = build(TWO.format(attribute), state=state)
    assert (pairs(built), bool(built.plan.warnings)) == ({"in0": ("in0", output)}, warns)


def test_structure_corrects_the_result_that_jax_gave_a_buffer_to(build, start):
    def step(state):
        return state["at"] * 10, {"at": state["at"] + 1}

    module = exported(step, {"at": i32(0)}, donate="state")
    assert "tf.aliasing_output = 0" in module.mlir_module()
    session = start(built := build(module, state="donated"))
    assert [session.call("main")["out0"] for _ in range(3)] == [0, 10, 20]
    assert not built.plan.warnings


@pytest.mark.parametrize(
    ("state", "complaint"),
    [
        ("donated", "no input is"),
        ("in2=out0", "names the input in2; the inputs are: in0, in1"),
        ("in0=out5", "names the output out5"),
        (["in0=out0", "in0=out1"], "given two outputs"),
    ],
)
def test_state_that_the_module_lacks(build, state, complaint):
    with pytest.raises(InvalidOptionsError, match=complaint):
        build(TWO.format(""), state=state)


def test_a_pair_of_two_types_is_refused(build):
    with pytest.raises(InvalidOptionsError, match="differ in structure or type"):
        build(ACCUMULATE, state="x=result.0")


def test_a_donation_means_nothing_unless_it_is_asked_for(build):
    built = build(ACCUMULATE, simulatable=False)
    assert (built.manifest.format_version, len(built.manifest.inputs)) == (1, 3)
    assert not {"entries", "state", "weights"} & built.manifest.model_dump().keys()
    assert built.manifest.inputs[0].model_dump().keys() == {
        "name",
        "dtype",
        "engine_dtype",
        "shape",
        "max_shape",
    }


STATE = {"k": X, "v": X}


def restart(x):
    return x.sum(), {"k": x, "v": -x}


def advance(cache):
    return {"k": cache["k"] + 1, "v": cache["v"] * 2}


def peek(cache):
    return cache["k"] - cache["v"]


@pytest.mark.parametrize("first", [restart, lambda x, cache: restart(x)], ids=["absent", "unused"])
def test_entries_start_advance_and_read_one_state(build, start, first):
    arguments = (X,) if first is restart else (X, STATE)
    modules = {
        "restart": exported(first, *arguments),
        "advance": exported(advance, STATE, donate="cache"),
        "peek": exported(peek, STATE),
    }
    session = start(built := build(modules, state="donated"))
    assert pairs(built, "peek") == {"cache.k": ("in0", None), "cache.v": ("in1", None)}
    session.call("restart", X)
    assert session.call("advance") == {}
    assert_same([session.call("peek").nested], [3 * X + 1])


def test_one_entrys_result_is_anothers_argument(build, start):
    modules = {
        "encode": exported(lambda x: x * 2, X, shapes=("n",)),
        "decode": exported(lambda seen, scale: seen * scale, X, f32(0), shapes=("n", None)),
    }
    session = start(build(modules, state="seen=encode:result", dims={"n": "1:8"}))
    with pytest.raises(InvalidInputError, match="set_state"):
        session.call("decode", 1)
    for count in (3, 2):
        session.call("encode", X[:count])
        assert_same([session.call("decode", 5).nested], [10 * X[:count]])


def test_entries_that_name_their_state_differently_get_a_warning(build):
    modules = {
        "a": exported(advance, STATE, donate="cache"),
        "b": exported(lambda kv: advance(kv), STATE, donate="kv"),
    }
    assert "a shares no state" in build(modules, state="donated").plan.warnings[0]
    assert len(build(modules, state="donated", input_names={"kv": "cache"}).manifest.state) == 2


def test_state_without_names_is_shared_in_order(build, start):
    donated = TWO.format("{tf.aliasing_output = 1 : i32}")
    session = start(build({"a": donated, "b": donated}, state="donated"))
    session.call("a", X)
    assert_same([session.call("b", X)["out0"], session.get_state()["state0"]], [2 * X, 2 * X])


def test_entries_must_agree_on_a_states_type(build):
    modules = {
        x: exported(lambda cache: cache + 1, y, donate="cache") for x, y in (("a", X), ("b", X[:2]))
    }
    with pytest.raises(InvalidOptionsError, match=r"cache is f32\[3\] in a, but f32\[2\] in b"):
        build(modules, state="donated")


def test_a_state_that_grows_starts_empty(build, start):
    grow = """func.func @main(%a: tensor<?xf32>, %x: tensor<3xf32>) -> tensor<?xf32> {
      %b = stablehlo.concatenate %a, %x, dim = 0 : (tensor<?xf32>, tensor<3xf32>) -> tensor<?xf32>
      return %b : tensor<?xf32>
    }"""
    session = start(build(grow, state="in0=out0", dims={"in0_0": "0:3:6"}))
    for scale in (1, 2, 3):
        session.call("main", X * scale)
    assert_same([session.get_state()["in0"]], [np.concatenate([X, 2 * X, 3 * X])])
    with pytest.raises(InvalidInputError, match="is 9, and profile 0 takes 0 to 6"):
        session.call("main", X)


def test_states_that_change_places_and_one_that_engines_carry_in_another_type(build, start):
    def step(a, b, key):
        return {"a": b, "b": a, "key": key * np.uint32(3), "seen": a}

    module = exported(step, X, X, np.uint32(1), donate=("a", "b", "key"))
    session = start(build(module, state="donated"))
    session.set_state(a=X, b=-X, key=2**31 + 1)
    seen = [session.call("main").nested["seen"] for _ in range(4)]
    assert_same([*seen, session.get_state()["key"]], [X, -X, X, -X, np.uint32(2**31 + 81)])


def test_a_sample_may_leave_out_the_state_and_is_checked_with_its_entry(build):
    modules = {"sum": ACCUMULATE, "negate": exported(lambda y: -y, X[:2])}
    samples = [{"in0": X[:2], "out0": -X[:2]}, {"sum/in0": X, "sum/out2": X}]
    built = build(modules, state="donated", samples=samples)
    assert [(x.sample, x.entry, x.verdict) for x in built.checks] == [
        (0, "negate", "passed"),
        (1, "sum", "passed"),
    ]
    with pytest.raises(InvalidInputError, match="Sample 0 fits no entry"):
        build(modules, state="donated", samples=[{"in0": X[:1]}])
    with pytest.raises(hlo2trt.errors.CheckFailedError, match="Sample 0 of negate"):
        build(modules, state="donated", samples=[{"in0": X[:2], "out0": X[:2]}])


@pytest.mark.parametrize(
    ("function", "arguments", "donate"),
    [
        (lambda x, state: (x * state[0], state[0] + x, state[1] - x), (X, (X, X)), "state"),
        (lambda h, c: {"hidden": h + 1, "cell": c * 2}, (X, X), ("h", "c")),
    ],
    ids=["a tuple among other results", "keys that JAX sorts"],
)
def test_a_pairing_that_could_be_another_gets_a_warning(build, function, arguments, donate):
    (warning,) = build(exported(function, *arguments, donate=donate), state="donated").plan.warnings
    assert "Give it as pairs" in warning


@pytest.mark.parametrize(
    ("other", "argument"),
    [
        (lambda state: (state[0].sum(), state[0] * 5), (X, X)),
        (lambda x: (x + 1, x + 2, x + 3), X),
    ],
    ids=["reads a part", "returns more"],
)
def test_results_that_only_resemble_the_state_do_not_replace_it(build, other, argument):
    step = exported(lambda state: ((state[0] + 1, state[1] + 2),), (X, X), donate="state")
    built = build({"step": step, "other": exported(other, argument)}, state="donated")
    assert not any(use.output for use in built.manifest.entry("other").state)


def test_donated_arguments_that_jax_drops_are_state_all_the_same(build, start):
    modules = {
        "advance": exported(
            lambda cache: {"k": cache["k"] + 1, "v": -cache["k"]}, STATE, donate="cache"
        ),
        "restart": exported(lambda x, cache: restart(x), X, STATE, donate="cache"),
    }
    session = start(build(modules, state="donated"))
    session.call("restart", X)
    session.call("advance")
    assert_same([*session.get_state(nested=True)["cache"].values()], [X + 1, -X])


def test_a_complex_state_travels_as_pairs(build, start):
    def turn(phase, angle):
        turned = phase * jnp.exp(1j * angle)
        return turned, turned.imag

    module = exported(turn, np.ones(3, np.complex64), np.ones(3, np.float32))
    built = build(module, state=["in0=out0"], complex_as_pairs=True)
    assert [segment.backend for segment in built.manifest.segments] == ["tensorrt"]
    session, angle = start(built), np.float32([0, 0.5, 1])
    session.set_state(phase=np.ones(3, np.complex64))
    for count in (1, 2):
        (sines,) = session.call("main", angle).values()
        np.testing.assert_allclose(sines, np.sin(count * angle), atol=1e-6)
