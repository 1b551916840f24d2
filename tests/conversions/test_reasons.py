"""Every split has a reason, and a split that is refused says what to change."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import UnsupportedError
from hlo2trt_conversions.driver import compiler
from hlo2trt_service.cli import describe
from tests.conversions.ops.test_data_sizes import BOUNDS, UNPADDED, on_the_first_rows
from tests.harness import as_text, normal, plan_of, read
from tests.plan.test_locations import line_of

W = normal(4, 4)
SOAK = pytest.mark.slow, pytest.mark.soak


def ordered(x):
    return jnp.sort(x @ W, 1)


def wide(x):
    return jnp.sinh(x.astype("float64")).astype(x.dtype)


HOLDERS = {
    "loop": lambda f, x: lax.while_loop(lambda y: y.sum() < 9, f, x),
    "conditional": lambda f, x: lax.cond(x.sum() > 0, f, jnp.negative, x),
    "switch": lambda f, x: lax.switch(x[0, 0].astype("int32"), [jnp.cos, jnp.sin, f], x),
    "scan": lambda f, x: lax.scan(lambda y, _: (f(y), None), x, length=3)[0],
    "call": lambda f, x: jax.jit(f)(x),
}


def held(function, *holders):
    """Outermost first."""
    if not holders:
        return function
    return lambda x: HOLDERS[holders[0]](held(function, *holders[1:]), x)


def reasons_in(plan):
    return [reason for segment in plan.segments for reason in segment.reasons]


@pytest.mark.parametrize(
    "holders", [["loop"], ["conditional", "loop"], ["loop", "switch", "call", "scan"]], ids=" ".join
)
@pytest.mark.parametrize(
    ("function", "options", "why"),
    [(ordered, {"force_fallback": ["sort"]}, "force it"), (wide, {"keep_f64": True}, "f64 has no")],
)
def test_a_split_in_a_loop_or_branch_names_the_op_inside(holders, function, options, why):
    plan = plan_of(held(function, *holders), W, **options)
    (reason,) = (x for x in reasons_in(plan) if "whole" in x.message)
    assert (reason.file, reason.line) == (__file__, line_of(function, "return"))
    assert why in reason.message and f"whole {holders[0]} at test_reasons.py:" in reason.message
    (holder,) = (op for segment in plan.segments for op in segment.ops if op.inner)
    assert f"holds {reason.op}" in holder.fallback_reason
    assert reason.line in [op.line for op in holder.inner]
    assert f"why: {reason}" in describe.plan(plan, verbose=False)


def test_an_op_that_no_emulation_can_hold_is_named_in_a_loop():
    def square(x):
        return x @ x

    big = np.broadcast_to(np.int32(0), (2000, 2000))
    (reason,) = reasons_in(plan_of(held(square, "scan"), big))
    assert (reason.op, reason.line) == ("stablehlo.dot_general", line_of(square, "return"))
    assert "GiB" in reason.message


def test_the_cause_comes_before_the_ops_that_it_drags_along():
    def spectrum(x):
        return abs(jnp.fft.fft(x))

    plan = plan_of(lambda x: spectrum(spectrum(x) * 2), W, force_fallback=["fft"])
    told = [(reason.op, reason.message) for reason in reasons_in(plan)]
    assert told[0][0] == "stablehlo.fft" and "complex<f32> has no" in told[-2][1]
    assert told[-1][0] == "stablehlo.multiply" and "too little work" in told[-1][1]


def test_a_size_from_data_explains_a_second_engine():
    plan = plan_of(on_the_first_rows(UNPADDED["a matrix"]), profiles=[BOUNDS])
    first, second = plan.segments
    assert (first.backend, second.backend, first.reasons) == ("tensorrt", "tensorrt", [])
    taker, obstacle = second.reasons
    assert "stablehlo.set_dimension_size" in taker.source
    assert "which stablehlo.reduce at m.mlir:" in taker.message
    assert obstacle.op == "stablehlo.triangular_solve" and obstacle.line
    assert f"why: {taker}" in describe.plan(plan, verbose=False)


STEPS = [
    *(ordered, wide, jnp.tanh, jnp.flip),
    lambda x: x @ W,
    lambda x: jnp.fft.fft(x, axis=1).real,
    lambda x: x @ jnp.linalg.inv(x.T @ x),
]


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(k, marks=SOAK) for k in range(3, 150))])
def test_no_split_of_a_random_model_lacks_a_reason(seed):
    """`plan_of` holds every plan of the suite to that."""
    choose = random.Random(seed)
    has_data_size = seed % 3 == 0
    steps = [
        held(choose.choice(STEPS), *choose.choices([*HOLDERS], k=choose.randrange(3)))
        for _ in range(choose.randint(1, 3))
    ]
    steps += [UNPADDED["a matrix"]] * (has_data_size and choose.random() < 0.6) + [ordered]
    choose.shuffle(steps)

    def model(x):
        seen = [x]
        for step in steps:
            seen.append(step(seen[-1] + choose.choice(seen)))
        return seen[-1]

    forced = ["sort", *choose.sample(["fft", "custom_call", "reduce", "tanh", "while"], 2)]
    options = {"force_fallback": forced, "keep_f64": choose.random() < 0.5}
    if has_data_size:
        plan = plan_of(on_the_first_rows(model), profiles=[BOUNDS], **options)
    else:
        plan = plan_of(model, W, **options)
    assert reasons_in(plan)
    assert all(reason.op and reason.line for reason in reasons_in(plan))


BUNDLE, FALLBACK = '"Fail unless it fits one engine"', '"Allow XLA segments"'


@pytest.mark.parametrize(
    ("single_engine", "fallback", "steps"),
    [(True, True, [BUNDLE]), (False, False, [FALLBACK]), (True, False, [BUNDLE, FALLBACK])],
)
def test_a_refusal_names_all_that_must_change_and_no_more(tmp_path, single_engine, fallback, steps):
    source = read(as_text(held(wide, "loop"), W), keep_f64=True, fallback=fallback)
    with pytest.raises(UnsupportedError, match="whole loop") as refused:
        compiler.compile(source, tmp_path, single_engine=single_engine)
    assert refused.value.causes[0].line == line_of(wide, "return")
    assert [step for step in (BUNDLE, FALLBACK) if step in str(refused.value)] == steps
    assert "/v1/" not in str(refused.value)


def test_several_engines_need_a_bundle_but_no_fallback(tmp_path):
    source = read(on_the_first_rows(UNPADDED["a matrix"]), profiles=[BOUNDS], fallback=False)
    with pytest.raises(UnsupportedError, match="triangular_solve") as refused:
        compiler.compile(source, tmp_path, single_engine=True)
    assert BUNDLE in str(refused.value) and FALLBACK not in str(refused.value)
