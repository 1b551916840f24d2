"""A cache is updated in place and read once, and gives what JAX does."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlo2trt import Options
from hlo2trt_conversions.driver import kernels
from hlo2trt_conversions.network import backends
from tests import harness
from tests.entries.bundles import exported
from tests.entries.decoder import Decoder
from tests.harness import assert_same, bf16, i32, normal

slow = pytest.mark.slow
LONG = Decoder(length=2048)
DECODERS = {
    "positions first": LONG,
    "JAX's own attention": replace(LONG, attention="jax"),
    "a position for each row": replace(LONG, update="mapped", batch=3),
    "f32": replace(LONG, dtype=np.float32),
    "heads first": replace(LONG, layout="bhsd"),
    "keys transposed": replace(LONG, layout="bhds"),
    "an index": replace(LONG, update="index", batch=2),
    "an index for each row": replace(LONG, update="rows", batch=3, layout="bhsd"),
    "an added mask": replace(LONG, attention="added", filler=np.finfo("f").min),
    "a mask of -1e9": replace(LONG, filler=-1e9),
    "an added mask of -1e9": replace(LONG, attention="added", filler=-1e9),
    "f16": replace(LONG, dtype=np.float16, filler=-1e30),
    "one head of keys": replace(LONG, groups=1),
    "no groups": replace(LONG, groups=4, attention="jax"),
}


def cases(named, quick):
    return [
        pytest.param(x, id=k, marks=[slow] * (at >= quick))
        for at, (k, x) in enumerate(named.items())
    ]


def follow(session, decoder, calls):
    weights, cache = decoder.weights(), decoder.cache()
    loose = {"rtol": 1e-4} if decoder.dtype == np.float32 else {"rtol": 0.08}
    for seed, (entry, count, position) in enumerate(calls):
        arguments = decoder.tokens(count, seed), decoder.position(position)
        logits, cache = jax.jit(decoder.step)(weights, *arguments, cache)
        assert_same([session.call(entry, *arguments).nested[0]], [logits], **loose)
    held = session.get_state(nested=True)["cache"]
    assert_same(jax.tree.leaves(held), jax.tree.leaves(cache), **loose)


@pytest.mark.slow
@pytest.mark.parametrize("decoder", cases(DECODERS, quick=3))
def test_a_step_moves_its_weights_and_its_cache_once(build, start, decoder):
    built = build(decoder.exported(), weights := decoder.weights(), state="donated")
    follow(start(built), decoder, [("main", 1, position) for position in range(3)])
    totals, floor = (
        built.kernels().totals,
        sum(x.nbytes for x in jax.tree.leaves([weights, decoder.cache()])),
    )
    assert built.in_place() == [True] * 4
    assert (totals.fused_attentions, totals.host_copies) == (2, 0)
    assert totals.bytes < 1.1 * floor
    assert totals.kernels <= 12 * decoder.layers + 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "decoder",
    cases(
        {
            "by hand": Decoder(),
            "JAX's own attention": Decoder(attention="jax", layout="bhsd"),
            "f32": Decoder(np.float32),
            "f16, for each row": Decoder(np.float16, update="mapped", batch=2),
        },
        quick=1,
    ),
)
@pytest.mark.parametrize("form", ["two engines", "two profiles"])
def test_prefill_and_decode_go_on_from_one_another(build, start, decoder, form):
    weights, prefill = decoder.weights(), decoder.exported(dynamic=True)
    if form == "two engines":
        modules = {"prefill": prefill, "decode": decoder.exported()}
        built = build(modules, weights, state="donated", dims={"n": "1:8:16"})
    else:
        entries = {"prefill": {"dims": {"n": "1:8:16"}}, "decode": {"dims": {"n": 1}}}
        built = build(prefill, weights, state="donated", entries=entries)
    calls = [("prefill", 5, 0), ("decode", 1, 5), ("prefill", 3, 6), ("decode", 1, 9)]
    follow(start(built), decoder, calls)
    assert len(built.manifest.segments) == (2 if form == "two engines" else 1)
    assert built.stored_bytes == sum(array.nbytes for array in weights.values())
    assert built.in_place("prefill") == built.in_place("decode") == [True] * 4
    if decoder.dtype != np.float32:
        assert [built.kernels(x).totals.fused_attentions for x in ("prefill", "decode")] == [2, 2]
        assert built.kernels("decode").totals.kernels < built.kernels("prefill").totals.kernels


CACHE, NEW = normal(3, 6, 2, 4), normal(3, 2, 2, 4, seed=1)
ROWS = np.arange(3)


def scattered(cache, starts, windows, axes):
    """Whole windows, one for each row of `starts`, which has a column for each of `axes`."""
    kept = tuple(range(starts.ndim - 1, windows.ndim))
    return lax.scatter(cache, starts, windows, lax.ScatterDimensionNumbers(kept, (), axes))


IN_PLACE = {
    "a slice": lambda c, x, p: lax.dynamic_update_slice_in_dim(c, x, p[0], 1),
    "a slice for each row": jax.vmap(lambda c, x, p: lax.dynamic_update_slice_in_dim(c, x, p, 0)),
    "an index, which may be outside": lambda c, x, p: c.at[:, p[0]].set(x[:, 0]),
    "an index for each row": lambda c, x, p: c.at[ROWS, p].set(x[:, 0]),
    "a fixed place": lambda c, x, p: c.at[:, 1:3].set(x),
    "the first axis": lambda c, x, p: c.at[p[0]].set(jnp.tile(x[0], (3, 1, 1))),
    "the last axis": lambda c, x, p: c.at[..., p[0]].set(jnp.tile(x[..., 0], (1, 3, 1))),
}
COPIED = {
    "rows in another order": lambda c, x, p: c.at[ROWS[::-1], p].set(x[:, 0]),
    "rows from the data": lambda c, x, p: c.at[(ROWS + p[0]) % 3, p].set(x[:, 0]),
    "a sum": lambda c, x, p: c.at[:, p[0]].add(x[:, 0]),
    "two axes": lambda c, x, p: c.at[:, p[0], 1].set(x[:, 0, 0]),
    "two places": lambda c, x, p: c.at[:, p[0] + np.arange(2)].set(x),
    "some rows": lambda c, x, p: c.at[ROWS[:2], p[:2]].set(x[:2, 0]),
    "a slice of two axes": lambda c, x, p: lax.dynamic_update_slice(c, x[:2], (p[0], p[1], 0, 0)),
    "some whole rows": lambda c, x, p: c.at[ROWS[:2]].set(jnp.tile(x[:2], (1, 3, 1, 1))),
    "a start on another axis": lambda c, x, p: scattered(c, p[:1], x, (2,)),
    "three places in one row": lambda c, x, p: scattered(
        c, (ROWS + p[0])[:, None], x[:, None, :1], (1,)
    ),
    "two writes": lambda c, x, p: c.at[:, p[0]].set(x[:, 0]).at[:, p[1]].set(x[:, 1]),
    "a write of its own old values": lambda c, x, p: c.at[:, p[0]].set(c[:, 0]),
    "a scaled cache": lambda c, x, p: (c * 2).at[:, p[0]].set(x[:, 0]),
    "a scaled result": lambda c, x, p: c.at[:, p[0]].set(x[:, 0]) * 2,
}


@pytest.mark.parametrize("name", IN_PLACE | COPIED)
def test_an_update_is_in_place_only_where_it_is_one_write(build, start, name):
    update, positions = (IN_PLACE | COPIED)[name], i32([0, 1, 2])

    def step(cache, x, p):
        return (after := update(cache, x, p)), after.sum()

    built = build(exported(step, CACHE, NEW, positions, donate="cache"), state="donated")
    assert built.in_place() == [name in IN_PLACE]
    session, cache = start(built), CACHE
    session.set_state(cache=cache)
    for seed, p in enumerate(i32([[0, 3, 1], [5, 4, 6], [-1, -7, 9], [99, -2, 5], [-9, 2, 2]])):
        cache, total = step(jnp.asarray(cache), x := normal(*NEW.shape, seed=seed), p)
        assert_same([session.call("main", x, p).nested[1]], [total], rtol=1e-4)
        assert_same([session.get_state()["cache"]], [cache])


def written(cache, x, p):
    return lax.dynamic_update_slice_in_dim(cache, x, p[0], 1)


def in_a_grid(cache, x, p):
    return cache.at[np.arange(4).reshape(2, 2), p].set(x)


@pytest.mark.parametrize(
    ("step", "arguments", "shapes", "dims"),
    [
        (written, (i32(CACHE * 9), i32(NEW * 9), i32([3])), None, {}),
        (written, (CACHE, NEW, i32([3])), ("_, s + 2, ...", None, None), {"in0_1": "3:9"}),
        (written, (CACHE, NEW[:, :0], i32([3])), (None, "_, n - 1, ...", None), {"in1_1": "0:2"}),
        (in_a_grid, (normal(4, 6, 8), normal(2, 2, 8), i32([[5, 0], [2, 2]])), None, {}),
    ],
    ids=["integers", "a length that varies", "perhaps nothing", "rows in a grid"],
)
def test_what_the_layer_cannot_write_is_copied(build, start, step, arguments, shapes, dims):
    given = ["n <= 3"] * ("in1_1" in dims)
    module = exported(step, *arguments, donate="cache", shapes=shapes, given=given)
    built = build(module, state="donated", dims=dims)
    assert (built.in_place(), "cache_update" in built.plan.module) == ([False], False)
    (session := start(built)).set_state(cache=arguments[0])
    session.call("main", *arguments[1:])
    assert_same([session.get_state()["cache"]], [step(*map(jnp.asarray, arguments))])


def test_a_scatter_that_widens_a_cache_is_no_update_of_it(build, start):
    module = """
    func.func @main(%cache: tensor<6x4xf16>, %x: tensor<4xf16>, %p: tensor<1xi32>)
        -> (tensor<6x4xf16>, tensor<6x4xf32>) {
      %0 = "stablehlo.scatter"(%cache, %p, %x) ({
      ^bb0(%old: tensor<f32>, %new: tensor<f32>):
        stablehlo.return %new : tensor<f32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0],
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 0>}
        : (tensor<6x4xf16>, tensor<1xi32>, tensor<4xf16>) -> tensor<6x4xf32>
      %1 = stablehlo.convert %0 : (tensor<6x4xf32>) -> tensor<6x4xf16>
      %2 = stablehlo.multiply %0, %0 : tensor<6x4xf32>
      return %1, %2 : tensor<6x4xf16>, tensor<6x4xf32>
    }"""
    session, wanted = start(build(module, state="in0=out0")), np.zeros((6, 4), "f")
    wanted[2] = 1000**2
    assert_same([*session.call("main", np.full(4, 1000, "e"), i32([2])).values()], [wanted])


def test_a_slice_is_always_inside_so_nothing_is_read_back(build):
    built = build(exported(written, CACHE, NEW, i32([0]), donate="cache"), state="donated")
    assert (built.in_place(), "gather" in built.plan.module) == ([True], False)


def test_a_cache_whose_old_value_is_read_is_copied_and_the_plan_says_so(build, start):
    def step(cache, x, p):
        return lax.dynamic_update_slice_in_dim(cache, x, p, 0), cache[:2, 0] + 1

    cache, x = normal(512, 128), normal(2, 128)
    built = build(exported(step, cache, x, i32(0), donate="cache"), state="donated")
    assert (built.in_place(), "its old value is read too" in built.notes) == ([False], True)
    (session := start(built)).set_state(cache=cache)
    assert_same([session.call("main", x, 0).nested[1]], [cache[:2, 0] + 1])


def attend(filler, bias=False):
    def step(k, v, q, new, visible, extra):
        k, v = (lax.dynamic_update_slice_in_dim(x, new, 0, 2) for x in (k, v))
        scores = q @ k.mT * 0.25 + (extra if bias else 0)
        weights = jax.nn.softmax(jnp.where(visible, scores.astype("f4"), filler))
        return {"k": k, "v": v, "mixed": weights.astype(v.dtype) @ v}

    return step


@pytest.mark.parametrize(
    ("rows", "dtype", "filler", "bias"),
    [
        (1, np.float32, -1e30, False),
        (3, bf16, -np.inf, True),
        pytest.param(1, np.float32, -np.inf, True, marks=slow),
        pytest.param(3, bf16, -1e30, False, marks=slow),
        pytest.param(1, np.float16, -1e30, True, marks=slow),
        pytest.param(1, np.float32, -3.0, False, marks=slow),
        (1, bf16, -1e4, False),
        pytest.param(1, bf16, -1e9, False, marks=slow),
    ],
)
def test_any_mask_limits_attention_and_an_empty_row_is_as_in_jax(
    build, start, rows, dtype, filler, bias
):
    k, v = (normal(2, 2, 24, 16, dtype=dtype, seed=seed) for seed in range(2))
    q, extra = normal(2, 2, rows, 16, dtype=dtype), normal(1, 2, rows, 24, dtype=dtype)
    masks = np.random.default_rng(0).random((4, 2, 1, rows, 24)) < 0.5
    masks[1, ..., 7:], masks[2, 0, :, 0], masks[3] = False, False, np.arange(24) == 23
    step = attend(filler, bias)
    built = build(exported(step, k, v, q, q, masks[0], extra, donate=("k", "v")), state="donated")
    is_limited = filler <= -1e9
    assert ("limit" in built.plan.module, "reads its whole cache" in built.notes) == (
        is_limited,
        not is_limited,
    )
    (session := start(built)).set_state(k=k, v=v)
    for visible in masks:
        got = session.call("main", q, q, visible, extra).nested["mixed"]
        assert_same([got], [step(k, v, q, q, visible, extra)["mixed"]], rtol=4e-2)


@slow
def test_a_mask_that_is_added_and_does_not_hide_is_left_as_it_is(build, start):
    decoder = Decoder(attention="added", filler=-2.5, layers=1)
    built = build(decoder.exported(), decoder.weights(), state="donated")
    follow(start(built), decoder, [("main", 1, position) for position in range(3)])
    assert "is not low enough" in built.notes


@pytest.mark.parametrize("rows", [1, pytest.param(3, marks=slow)])
@pytest.mark.parametrize("mask_shape", [(1, 1), pytest.param((2, 3), marks=slow)])
def test_heads_with_no_batch_axis_are_read_in_place(build, start, rows, mask_shape):
    def step(k, v, q, new, at, visible):
        k, v = (x.at[at].set(new[0]) if rows == 1 else x.at[:rows].set(new) for x in (k, v))
        scores = jnp.einsum("kgtd,skd->kgts", q, k, preferred_element_type="f") / 8
        weights = jax.nn.softmax(scores + jnp.where(visible, 0, -1e9)).astype(bf16)
        return {"k": k, "v": v, "mixed": jnp.einsum("kgts,skd->kgtd", weights, v)}

    k, v = (normal(2048, 2, 64, dtype=bf16, seed=seed) for seed in range(2))
    visible = np.random.default_rng(0).random((*mask_shape, rows, 2048)) < 0.002
    visible[-1, -1, -1] = rows == 1
    arguments = normal(2, 3, rows, 64, dtype=bf16), normal(rows, 2, 64, dtype=bf16), i32(3), visible
    built = build(exported(step, k, v, *arguments, donate=("k", "v")), state="donated")
    (session := start(built)).set_state(k=k, v=v)
    wanted = step(jnp.asarray(k), jnp.asarray(v), *arguments)["mixed"]
    assert_same([session.call("main", *arguments).nested["mixed"]], [wanted], rtol=4e-2)
    assert built.kernels().totals.fused_attentions == 1
    assert rows > 1 or built.kernels().totals.bytes < 1.2 * 2 * k.nbytes


def attended(q, k, v):
    scores = jnp.einsum("bthd,bshd->bhts", q, k, preferred_element_type="f") / 4
    weights = jax.nn.softmax(jnp.where(jnp.arange(8) < 6, scores, -1e30)).astype(bf16)
    return jnp.einsum("bhts,bshd->bthd", weights, v)


READS = {
    "as keys and as values": (1, lambda q, cache, other: attended(q, cache, cache)),
    "by two layers": (2, lambda q, cache, other: attended(attended(q, cache, other), cache, cache)),
    "as keys alone": (1, lambda q, cache, other: attended(q, cache, other)),
    "as values alone": (1, lambda q, cache, other: attended(q, other, cache)),
    "as queries": (1, lambda q, cache, other: attended(cache, other, -other)),
}


@pytest.mark.parametrize("read", cases(READS, quick=2))
def test_attention_is_fused_whichever_of_its_operands_are_caches(build, start, read):
    layers, mixed = read

    def step(cache, q, other, p):
        return {"cache": (after := written(cache, q, p)), "mixed": mixed(q, after, other)}

    cache, q, other = (normal(2, n, 2, 16, dtype=bf16, seed=at) for at, n in enumerate([8, 3, 8]))
    built = build(exported(step, cache, q, other, p := i32([2]), donate="cache"), state="donated")
    assert (built.in_place(), built.kernels().totals.fused_attentions) == ([True], layers)
    (session := start(built)).set_state(cache=cache)
    got = session.call("main", q, other, p).nested["mixed"]
    assert_same([got], [step(cache, q, other, p)["mixed"]], rtol=4e-2)


def test_what_lies_past_the_filled_length_is_never_read(build, start):
    decoder = Decoder(layers=1)
    session = start(build(decoder.exported(), decoder.weights(), state="donated"))
    (clean,) = session.call("main", decoder.tokens(1), 0).values()
    session.set_state(cache=jax.tree.map(lambda x: np.full_like(x, np.nan), decoder.cache()))
    assert_same([*session.call("main", decoder.tokens(1), 0).values()], [clean], rtol=0)


@slow
@pytest.mark.parametrize(
    "option",
    [
        {"force_fallback": ["dynamic_update_slice"]},
        {"precision": "bf16"},
        {"precision": "fp16", "activations": "half"},
    ],
)
def test_a_cache_goes_with_other_options(build, start, option):
    decoder = Decoder(np.float32)
    built = build(decoder.exported(), decoder.weights(), state="donated", check=True, **option)
    assert {check.verdict for check in built.checks} == {"passed"}
    arguments = decoder.tokens(1), decoder.position(0)
    wanted = decoder.step(decoder.weights(), *arguments, decoder.cache())[0]
    assert_same([*start(built).call("main", *arguments).values()], [wanted], rtol=0.08)


def test_a_dynamic_batch_sizes_the_state_at_the_first_call(build, start):
    def step(cache, x, p):
        return jax.vmap(lambda *xs: lax.dynamic_update_slice_in_dim(*xs, 0))(cache, x, p), x.sum()

    module = exported(step, CACHE, NEW, i32([0] * 3), donate="cache", shapes=("b, ...",) * 3)
    built = build(module, state="donated", dims={"b": "1:4"})
    session = start(built)
    for rows in (3, 2):
        session.reset()
        session.call("main", NEW[:rows], p := i32([4, 0, 2][:rows]))
        assert_same([session.get_state()["cache"]], [step(CACHE[:rows] * 0, NEW[:rows], p)[0]])
    assert built.in_place() == [True]


@pytest.mark.slow
def test_a_prefill_that_makes_the_cache_gives_it_the_layout_that_decode_holds(build, start):
    decoder = Decoder(layers=1)

    def prefill(params, tokens, position):
        return decoder.step(params, tokens, position, decoder.cache())

    first = exported(prefill, weights := decoder.weights(), decoder.tokens(4), decoder.position(0))
    built = build({"prefill": first, "decode": decoder.exported()}, weights, state="donated")
    follow(start(built), decoder, [("prefill", 4, 0), ("decode", 1, 4)])
    assert (built.in_place("prefill"), built.in_place("decode")) == ([False] * 2, [True] * 2)


@slow
@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("interleaved", [False, True])
def test_the_rotary_layer_would_save_no_kernel(rows, interleaved):
    """If this fails, the builder has learnt a better form, and the pattern is worth raising."""

    def rotated(x, cos, sin):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
        parts = [a * cos - b * sin, b * cos + a * sin]
        return jnp.stack(parts, -1).reshape(x.shape) if interleaved else jnp.concatenate(parts, -1)

    arrays = [normal(*x, dtype=bf16) for x in ((1, 4, rows, 64), (1, rows, 32), (1, rows, 32))]
    ours = harness.build(harness.read(harness.as_text(rotated, *arrays))).kernels
    backend = backends.backend("tensorrt-rtx")
    network = backend.new_network()
    inputs = [
        network.add_input(str(at), backend.trt.bfloat16, x.shape) for at, x in enumerate(arrays)
    ]
    network.mark_output(network.add_rotary_embedding(*inputs, interleaved, 0).get_output(0))
    assert backend.build(network, backend.config(Options(), [], []))
    assert ours.totals.kernels <= kernels.of_network(backend.listing, network).totals.kernels
