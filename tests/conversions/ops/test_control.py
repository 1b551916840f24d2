import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt.errors import Error
from tests.harness import assert_matches_xla, build, f32, i32, normal, plan_of, read


def test_a_loop_that_ends_on_data_or_never_starts():
    def function(x):
        return lax.while_loop(lambda s: s[1].sum() < 100, lambda s: (s[0] + 1, s[1] * 2), (0, x))

    built = assert_matches_xla(function, f32([1, 2]), also=[(f32([500, 1]),)])
    assert built.layers["RECURRENCE"] == 3


def test_scan_with_dynamic_length_and_batch():
    weights = normal(3, 3) / 2

    def function(xs):
        return lax.scan(lambda h, x: (h := jnp.tanh(h @ weights + x), h * 2), xs[0] * 0, xs)

    samples = [(normal(t, b, 3),) for t, b in ((4, 2), (1, 1), (9, 3))]
    assert_matches_xla(function, *samples[0], shapes=["t, b, 3"], also=samples[1:])


def test_an_inner_loop_that_reads_nothing_of_the_outer():
    def function(x, n):
        return lax.fori_loop(0, n, lambda _, y: y + lax.fori_loop(0, n, lambda _, z: z * 2, x), x)

    assert_matches_xla(function, f32([1, 2]), i32(3), also=[(f32([1, 2]), i32(0))])


def test_switch_clamps_its_index_and_shares_work_between_branches():
    weights = normal(3, 3)

    def function(index, x):
        y = jnp.sin(x)
        return lax.switch(
            index,
            [lambda: y @ weights, lambda: y, lambda: jnp.ones_like(x), lambda: (y @ weights)[::-1]],
        )

    samples = [
        (i32(index), normal(n, 3)) for index, n in ((0, 2), (1, 1), (2, 4), (3, 4), (-1, 2), (9, 3))
    ]
    assert_matches_xla(function, *samples[0], shapes=["", "n, 3"], also=samples[1:])


def test_a_branch_slices_and_pads_by_another_input_s_size():
    def function(flag, x, y):
        def taken():
            n = y.shape[0]
            return lax.pad(lax.slice_in_dim(x, n, 8), np.float32(7), [(n, 0, 0)])

        return lax.cond(flag, taken, lambda: -x)

    samples = [(np.bool_(flag), normal(8), normal(n)) for flag, n in ((1, 2), (0, 1), (1, 5))]
    shapes = ["", "8", "n"]
    assert_matches_xla(function, *samples[0], shapes=shapes, also=samples[1:], given=["n <= 8"])


def test_branches_and_loops_inside_each_other():
    def collatz(n):
        def step(state):
            return state[0] + 1, lax.cond(
                state[1] % 2 == 0, lambda k: k // 2, lambda k: 3 * k + 1, state[1]
            )

        def goes_on(state):
            return lax.cond(state[0] < 200, lambda: state[1] != 1, lambda: False)

        return lax.cond(n > 0, lambda: lax.while_loop(goes_on, step, (i32(0), n))[0], lambda: n)

    built = assert_matches_xla(collatz, i32(27), also=[(i32(-5),)])
    assert built.model(i32(27))[0] == 111


def test_a_loop_in_the_branch_not_taken_does_not_run():
    def function(x):
        return lax.cond(
            x > 0, lambda: lax.while_loop(lambda y: y < 9, lambda y: y * 2, x), lambda: x
        )

    assert_matches_xla(function, f32(1), also=[(f32(0),)])


def test_branches_of_different_shape():
    module = """func.func @main(%p: tensor<i1>, %x: tensor<3xf32>) -> tensor<?xf32> {
      %0 = "stablehlo.if"(%p) ({
        %1 = stablehlo.concatenate %x, %x, dim = 0 : (tensor<3xf32>, tensor<3xf32>) -> tensor<?xf32>
        stablehlo.return %1 : tensor<?xf32>
      }, { stablehlo.return %x : tensor<3xf32> }) : (tensor<i1>) -> tensor<?xf32>
      return %0 : tensor<?xf32> }"""
    model = build(read(module)).model
    assert model(np.True_, f32([1, 2, 3]))[0].tolist() == [1, 2, 3, 1, 2, 3]
    assert model(np.False_, f32([1, 2, 3]))[0].tolist() == [1, 2, 3]


def test_a_carried_value_may_not_grow_for_ever():
    module = """func.func @main(%x: tensor<?xf32>, %p: tensor<i1>) -> tensor<?xf32> {
      %0 = stablehlo.while(%y = %x) : tensor<?xf32> cond { stablehlo.return %p : tensor<i1> } do {
        %1 = stablehlo.concatenate %y, %y, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
        stablehlo.return %1 : tensor<?xf32> }
      return %0 : tensor<?xf32> }"""
    with pytest.raises(Error, match=r"m.mlir:2:.*nothing keeps its length"):
        plan_of(module, dims={"batch": "1:4"})


def test_equal_branches_do_not_crash_the_builder():
    assert_matches_xla(lambda p, x: lax.cond(p, lambda: -x, lambda: -x), np.True_, normal(2, 3))


def test_heavy_branches_are_conditionals():
    def function(p, x):
        return lax.cond(p, lambda: (x @ normal(3, 3), x.sum()), lambda: (x, np.float32(1)))

    samples = [(np.bool_(p), normal(n, 3)) for p, n in ((True, 2), (False, 4))]
    built = assert_matches_xla(function, *samples[0], shapes=["", "n, 3"], also=samples[1:])
    assert "CONDITION" in built.layers


def test_a_conditional_reads_a_uint8_input_and_clips():
    def function(p, x):
        return lax.cond(p, lambda: jnp.clip(x @ normal(3, 3), 0, 6), lambda: x * np.float32(1))

    assert_matches_xla(function, np.True_, np.uint8([[1, 2, 3]]))


def test_a_conditional_that_the_builder_rejects_is_selected_instead():
    def function(x, y):
        def product():
            return (y @ jnp.full(y.shape * 2, 3, "float32")).astype("int32")

        chosen = lax.cond(y[0] > 0, product, lambda: y.astype("int32"))
        return chosen, jnp.concatenate([x, x[::-1]])

    samples = [(normal(n), f32(range(n)) - first) for n, first in ((3, -1), (1, 0), (6, 2))]
    assert_matches_xla(function, *samples[0], shapes=["b", "b"], also=samples[1:])


STACK, BIASES = normal(5, 8, 8) / 3, normal(5, 8)


def stacked_layer(h, weights):
    return (h := jnp.tanh(h @ weights[0] + weights[1])), h.sum(-1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shapes", [None, ["b, 8"]])
def test_a_scan_over_stacked_layers_costs_what_the_layers_in_a_row_do(shapes, reverse):
    def scanned(x):
        return lax.scan(stacked_layer, x, (STACK, BIASES), reverse=reverse)

    def in_a_row(x):
        order, sums = range(5)[:: -1 if reverse else 1], {}
        for index in order:
            x, sums[index] = stacked_layer(x, (STACK[index], BIASES[index]))
        return x, jnp.stack([sums[index] for index in range(5)])

    first, second = (
        assert_matches_xla(f, normal(3, 8), shapes=shapes) for f in (scanned, in_a_row)
    )
    assert "RECURRENCE" not in first.layers
    assert first.kernels.totals == second.kernels.totals


@pytest.mark.parametrize(
    ("goes_on", "stride"),
    [
        (lambda i, h: i < 5, 2),
        (lambda i, h: (i < 5) & (h.sum() < 1), 1),
        (lambda i, h: i != 4, 2),
        (lambda i, h: i < 200, 1),
    ],
    ids=["every other layer", "an early exit", "an exact end", "many trips"],
)
def test_a_loop_over_layers_runs_as_often_as_its_own_test_says(goes_on, stride):
    def step(state):
        index, h = state
        return index + stride, jnp.tanh(h @ jnp.asarray(STACK)[index % 5] / 2) + 0.02

    def function(x):
        return lax.while_loop(lambda state: goes_on(*state), step, (0, x))

    assert_matches_xla(function, -abs(normal(3, 8)), also=[(abs(normal(3, 8)),)])


def test_a_recurrence_with_one_matrix_stays_a_loop():
    def function(xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ STACK[0] + x @ STACK[1]), h), xs[0], xs)

    assert "RECURRENCE" in assert_matches_xla(function, normal(6, 3, 8)).layers
