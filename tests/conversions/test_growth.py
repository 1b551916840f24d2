"""The work of planning a chain of concatenations, counted and not timed."""

import cProfile
import pstats

import jax.numpy as jnp
import pytest

from benchmarks import graphs
from hlo2trt_conversions.driver import planning, programs
from hlo2trt_conversions.network import backends
from tests.harness import assert_matches_xla, normal, plan_of, read

pytestmark = pytest.mark.slow

DIMS = {"a": "1:4", "b": "1:4"}


def appending(times):
    def function(x, y):
        for _ in range(times):
            x = jnp.tanh(jnp.concatenate([x, y]))
        return x

    return function


def longest_sum(text):
    """The most parts that TensorRT adds up to know a size. Its work for a layer grows with them."""
    source = read(text)
    (program,), _ = programs.prepared(source)
    (part,) = planning.plan(program, backends.backend("tensorrt-rtx"), source.options).parts
    network, parts = part.net.definition, {}
    for index, layer in enumerate(map(network.get_layer, range(network.num_layers))):
        if part.net.layer_type(index).name == "CONCATENATION":
            inputs = map(layer.get_input, range(layer.num_inputs))
            parts[layer.get_output(0).name] = sum(parts.get(x.name, 1) for x in inputs)
    return max(parts.values())


def test_tensorrt_is_told_a_size_again_before_its_sum_grows_long():
    assert longest_sum(graphs.concatenations(40)) == longest_sum(graphs.concatenations(160)) == 33


def test_only_a_long_chain_costs_further_layers():
    assert plan_of(graphs.concatenations(20)).segments[0].layers == {"CONCATENATION": 20}
    assert plan_of(graphs.concatenations(70)).segments[0].layers["SHUFFLE"] == 2


def test_a_size_that_is_told_again_is_right():
    samples = [(normal(a, 2), normal(b, 2)) for a, b in [(2, 3), (1, 4), (4, 1)]]
    built = assert_matches_xla(
        appending(70), *samples[0], shapes=["a, 2", "b, 2"], also=samples[1:], dims=DIMS
    )
    assert built.layers["SHUFFLE"] == 2


def of_many_sizes(count):
    """Each part has a size of its own."""
    line, arguments = "tensor<?xf32>", range(count)
    profile = "{tensorrt.shape_profile = #tensorrt.shape_profile<min=[1], opt=[2], max=[4]>}"
    return f"""func.func @main({", ".join(f"%x{k}: {line} {profile}" for k in arguments)})
        -> {line} {{
      %all = stablehlo.concatenate {", ".join(f"%x{k}" for k in arguments)}, dim = 0
        : ({", ".join([line] * count)}) -> {line}
      return %all : {line} }}"""


def test_a_sum_of_many_sizes_is_right():
    def function(*parts):
        return (whole := jnp.concatenate(parts)) + jnp.arange(whole.size, dtype=whole.dtype)

    parts, names = [normal(1 + k % 4) for k in range(40)], [f"n{k}" for k in range(40)]
    assert_matches_xla(function, *parts, shapes=names, dims=dict.fromkeys(names, "1:4"))


@pytest.mark.parametrize("graph", [graphs.concatenations, of_many_sizes])
def test_calls_grow_in_proportion(graph):
    def calls(count):
        with cProfile.Profile() as profile:
            plan_of(graph(count))
        return pstats.Stats(profile).total_calls

    calls(50)  # fills the caches
    assert calls(500) < 15 * calls(50)
