"""Sizes that depend on data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import UnsupportedError
from hlo2trt_conversions.driver import compiler
from tests.harness import assert_same, build, export, f32, normal, plan_of, read

FIRST_ROWS = """
func.func @first_rows(%x: tensor<?x4xf32>, %mask: tensor<?xi1>) -> tensor<?x4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %ones = stablehlo.convert %mask : (tensor<?xi1>) -> tensor<?xi32>
  %count = stablehlo.reduce(%ones init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
  %y = stablehlo.set_dimension_size %x, %count, dim = 0
    : (tensor<?x4xf32>, tensor<i32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}"""
BOUNDS = {"in0": {"min": [1, 4], "opt": [9, 4], "max": [9, 4]}}
BOUNDS |= {"in1": {"min": [1], "opt": [9], "max": [9]}}


def inner(function, *arrays, shapes):
    """A function's definitions with its `main` as `inner`, and the type that it returns."""
    text = export(function, *arrays, shapes=shapes).mlir_module()
    module = jax.interpreters.mlir.ir.Module.parse(text, jax.interpreters.mlir.make_ir_context())
    functions = [*module.body.operations]
    spelt = "\n".join(x.operation.get_asm(use_local_scope=True) for x in functions)
    return spelt.replace("public @main", "private @inner"), functions[0].type.results[0]


def on_the_first_rows(function):
    """A module that applies it to as many rows as its mask counts."""
    definitions, result = inner(function, normal(3, 4), shapes=["n, 4"])
    return f"""func.func @main(%x: tensor<?x4xf32>, %mask: tensor<?xi1>) -> {result} {{
      %rows = call @first_rows(%x, %mask) : (tensor<?x4xf32>, tensor<?xi1>) -> tensor<?x4xf32>
      %y = call @inner(%rows) : (tensor<?x4xf32>) -> {result}
      return %y : {result}
    }}{FIRST_ROWS}{definitions}"""


def assert_right_at_each_count(function, built):
    for length, count in [(9, 9), (9, 4), (6, 1), (7, 6)]:
        x = normal(length, 4)
        with jax.enable_x64(True):
            want = np.asarray(function(jnp.asarray(x[:count])))
        x[count:] = np.nan
        assert_same(built.model(x, np.arange(length) < count), [want])


def kernel():
    return jnp.asarray(normal(2, 4, 3))


CASES = {
    "elementwise": lambda x: jnp.tanh(x) * 2,
    "mean": lambda x: x.mean(0),
    "argmax": lambda x: x.argmax(0),
    "attention": lambda x: jax.nn.softmax(x @ x.T) @ x,
    "flatten": lambda x: x.ravel(),
    "flatten columns": lambda x: x.T.ravel(),
    "regroup": lambda x: (x @ x.T).reshape(-1)[None] + x.reshape(2, -1).sum(),
    "reverse": lambda x: x[::-1],
    "last row": lambda x: x[-1],
    "every other": lambda x: x[::2],
    "join": lambda x: jnp.concatenate([x[:1], x, -x, jnp.ones((2, 4), x.dtype)]),
    "pad": lambda x: lax.pad(x, f32(7), [(x.shape[0], 2, 1), (0, 0, 0)]),
    "sort": lambda x: jnp.argsort(-x, 0),
    "top-k": lambda x: lax.top_k(x.T, 1)[0],
    "cumulative": lambda x: jnp.cumsum(x, 0) + lax.cummax(x, 0, reverse=True),
    "gather": lambda x: x[x.argmax(0)],
    "scatter from": lambda x: jnp.zeros((4, 4), x.dtype).at[x.argmax(1)].add(x),
    "scatter into": lambda x: x.at[np.array([0, 3, 5, 20])].set(1, mode="drop"),
    "convolution": lambda x: lax.conv(x.T[None], kernel(), (2,), "SAME"),
    "pooling": lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 1), (1, 1), "SAME"),
    "loop": lambda x: lax.scan(lambda h, row: (jnp.tanh(h + row),) * 2, x[0], x)[1],
    "branch": lambda x: lax.cond(x.sum() > 0, lambda: x @ x.T, lambda: -(x @ x.T)),
    "sort rows": lambda x: jnp.sort(x, 1),
    "solve each row": lambda x: lax.linalg.triangular_solve(
        x[:, :, None] * 0 + jnp.eye(4, dtype=x.dtype) * 2, x[:, :, None], left_side=True
    ),
    "transform": lambda x: abs(jnp.fft.rfft(x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_op_ignores_the_padding(name):
    built = build(read(on_the_first_rows(CASES[name]), profiles=[BOUNDS]))
    assert built.backends == ["tensorrt"], built.plan.notes
    assert_right_at_each_count(CASES[name], built)


def test_a_runner_reads_the_size_from_the_output():
    built = build(read(FIRST_ROWS, profiles=[BOUNDS]))
    (output,), size = built.plan.outputs, built.plan.sizes[-1]
    assert (built.backends, output.max_shape) == (["tensorrt"], [9, 4])
    assert (size.name, size.tensor, size.axis) == (output.shape[0], "out0", 0)
    assert built.model(normal(5, 4), np.zeros(5, bool))[0].shape == (0, 4)


def test_the_plan_lists_what_can_no_longer_be_checked():
    plan = plan_of(on_the_first_rows(CASES["last row"]), profiles=[BOUNDS])
    assert any("Nothing checks" in each.message for each in plan.departures)


def test_an_op_that_cannot_ignore_padding_gets_an_engine_of_its_own_and_a_note(tmp_path):
    def function(x):
        return jnp.linalg.qr(x @ x.T + jnp.eye(x.shape[0], dtype=x.dtype))[1]

    built = build(source := read(on_the_first_rows(function), profiles=[BOUNDS]))
    assert built.backends == ["tensorrt", "tensorrt"]
    with pytest.raises(UnsupportedError, match=r"m.mlir:\d+:.*size from data"):
        compiler.compile(source, tmp_path, single_engine=True)
    (note,) = built.plan.notes
    assert "cannot ignore padding" in note.message and note.line
    assert_right_at_each_count(function, built)


def dilated(x):
    """JAX's own function takes no padding that is a formula."""
    call = jax.make_jaxpr(lambda y: lax.conv(y, kernel(), (1,), "VALID"))(normal(1, 4, 3)).eqns[-1]
    changes = {"padding": ((x.shape[0], 2),), "lhs_dilation": (2,)}
    return call.primitive.bind(x.T[None], kernel(), **call.params | changes)


UNPADDED = {
    "a kernel": lambda x: lax.conv(x.T[None], x.T[None], (1,), "VALID"),
    "a matrix": lambda x: lax.linalg.triangular_solve(
        jnp.eye(x.shape[0], dtype=x.dtype) + x @ x.T, x, left_side=True
    ),
    "a window": lambda x: lax.reduce_window(
        jnp.tile(x, (2, 1)), -np.inf, lax.max, (x.shape[0], 1), (1, 1), "VALID"
    ),
    "a kernel's channels": lambda x: lax.conv(x[None], x[None, :, :2], (1,), "VALID"),
    "a dilated input": dilated,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNPADDED)
def test_what_padding_would_change_is_not_padded(name):
    built = build(read(on_the_first_rows(UNPADDED[name]), profiles=[BOUNDS]))
    assert "depends on data" in built.plan.notes[0].message
    assert_right_at_each_count(UNPADDED[name], built)


def test_an_op_that_cannot_be_padded_is_refused_in_a_loop():
    def step(x):
        return jnp.concatenate([x, UNPADDED["a matrix"](x)[:1]])

    with pytest.raises(UnsupportedError, match="cannot start another segment"):
        plan_of(loop_of(step, "LT, %i, %many"))


def test_a_bound_too_large_to_pad_to_gives_a_note():
    rows = {"min": [1, 4], "opt": [9, 4], "max": [50_000, 4]}
    bounds = {"in0": rows, "in1": {key: sizes[:1] for key, sizes in rows.items()}}
    plan = plan_of(on_the_first_rows(lambda x: x @ x.T), profiles=[bounds])
    assert "too large to pad to" in plan.notes[0].message


def test_padding_works_beside_the_fallback():
    def function(x):
        return jnp.sort(x, 0)

    built = build(read(on_the_first_rows(function), profiles=[BOUNDS], force_fallback=["sort"]))
    assert "xla" in built.backends
    assert_right_at_each_count(function, built)


def loop_of(step, test):
    """`test` may compare the trip %i, the input %n and the carry's %length."""
    definitions, _ = inner(step, normal(3, 4), shapes=["n, 4"])
    return f"""func.func @main(%x: tensor<2x4xf32>, %n: tensor<i32>) -> tensor<?x4xf32> {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %five = stablehlo.constant dense<5> : tensor<i32>
      %many = stablehlo.constant dense<300> : tensor<i32>
      %start = tensor.cast %x : tensor<2x4xf32> to tensor<?x4xf32>
      %r:2 = stablehlo.while(%i = %zero, %carry = %start) : tensor<i32>, tensor<?x4xf32> cond {{
        %length = stablehlo.get_dimension_size %carry, dim = 0 : (tensor<?x4xf32>) -> tensor<i32>
        %go = stablehlo.compare {test} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = func.call @inner(%carry) : (tensor<?x4xf32>) -> tensor<?x4xf32>
        %j = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %j, %next : tensor<i32>, tensor<?x4xf32>
      }}
      return %r#1 : tensor<?x4xf32>
    }}{definitions}"""


def attend(cache):
    return jnp.concatenate([cache, jax.nn.softmax(cache[-1:] @ cache.T) @ cache + 1])


def repeated(step, x, trips):
    for _ in range(trips):
        x = step(x)
    return np.asarray(x)


TRIPS = {"in1": {"min": [0], "opt": [3], "max": [6]}}


@pytest.mark.parametrize(
    ("test", "trips", "most"),
    [
        ("LT, %i, %five", lambda n: 5, 7),
        ("LT, %i, %n", lambda n: n, 8),
        ("LT, %length, %n", lambda n: max(n - 2, 0), 6),
        ("NE, %length, %five", lambda n: 3, 5),
    ],
)
def test_a_carry_that_grows(test, trips, most):
    built = build(read(loop_of(attend, test), value_bounds=TRIPS))
    assert (built.backends, built.plan.outputs[0].max_shape) == (["tensorrt"], [most, 4])
    for n in (0, 3, 6):
        x = normal(2, 4)
        assert_same(built.model(x, n), [repeated(attend, x, trips(n))])


def test_a_carry_that_grows_for_many_trips_stays_a_loop():
    def step(x):
        return jnp.concatenate([x, x[-1:] + 1])

    built, x = build(read(loop_of(step, "LT, %i, %many"))), normal(2, 4)
    assert built.backends == ["tensorrt"] and built.layers["TRIP_LIMIT"] == 1
    assert_same(built.model(x, 0), [np.concatenate([x, x[-1] + f32(np.arange(1, 301))[:, None]])])


def test_a_carry_that_shrinks_needs_no_count_of_trips():
    built = build(read(loop_of(lambda x: x[1:] * 2, "LT, %i, %n")))
    assert built.backends == ["tensorrt"]
    assert_same(built.model(normal(2, 4), 1), [normal(2, 4)[1:] * 2])


def doubled(x):
    return jnp.concatenate([x, x + 1])


def test_a_carry_that_doubles_is_followed_trip_by_trip():
    built, x = build(read(loop_of(doubled, "LT, %i, %n"), value_bounds=TRIPS)), normal(2, 4)
    assert (built.backends, built.plan.outputs[0].max_shape) == (["tensorrt"], [128, 4])
    for n in (0, 1, 6):
        assert_same(built.model(x, n), [repeated(doubled, x, n)])


@pytest.mark.parametrize(
    ("step", "options"),
    [(attend, {}), (doubled, {"value_bounds": {"in1": {"min": [0], "opt": [3], "max": [19]}}})],
)
def test_a_carry_with_no_bound_is_refused_with_its_line(step, options):
    with pytest.raises(UnsupportedError, match=r"m.mlir:7:.*nothing keeps its length"):
        plan_of(loop_of(step, "LT, %i, %n"), **options)


def test_a_size_that_a_branch_computes():
    module = f"""func.func @main(%x: T, %mask: tensor<?xi1>, %p: tensor<i1>) -> T {{
      %y = "stablehlo.if"(%p) ({{
        %rows = func.call @first_rows(%x, %mask) : (T, tensor<?xi1>) -> T
        stablehlo.return %rows : T
      }}, {{
        %twice = stablehlo.concatenate %x, %x, dim = 0 : (T, T) -> T
        stablehlo.return %twice : T
      }}) : (tensor<i1>) -> T
      return %y : T
    }}{FIRST_ROWS}""".replace("T", "tensor<?x4xf32>")
    built, x = build(read(module, profiles=[BOUNDS])), normal(5, 4)
    assert built.backends == ["tensorrt"]
    assert_same(built.model(x, np.arange(5) < 2, True), [x[:2]])
    assert_same(built.model(x, np.arange(5) < 2, False), [np.concatenate([x, x])])
