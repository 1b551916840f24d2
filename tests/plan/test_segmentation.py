import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlo2trt.errors import UnsupportedError
from hlo2trt_conversions.driver import compiler
from tests.harness import as_text, assert_matches_xla, build, f32, normal, plan_of, read

W = normal(8, 8)
SELECTED = """func.func @main(%x: tensor<6xf32>, %keep: tensor<6xi1>) -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %ones = stablehlo.convert %keep : (tensor<6xi1>) -> tensor<6xi32>
  %n = stablehlo.reduce(%ones init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<6xi32>, tensor<i32>) -> tensor<i32>
  %end = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %start = stablehlo.constant dense<0> : tensor<1xi32>
  %step = stablehlo.constant dense<1> : tensor<1xi32>
  %head = stablehlo.real_dynamic_slice %x, %start, %end, %step
    : (tensor<6xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  %y = stablehlo.negate %head : tensor<?xf32>
  return %y : tensor<?xf32>
}"""


def spectrum(x):
    return abs(jnp.fft.fft(x))


def split(function, *arrays, **options):
    options.setdefault("force_fallback", ["fft"])
    return assert_matches_xla(function, *arrays, whole=False, rtol=1e-4, **options)


def test_clusters_follow_data_not_text_order():
    def function(x):
        first = spectrum(x @ W) @ W
        return first + spectrum(x @ W.T) @ W

    assert split(function, normal(2, 8)).backends == ["tensorrt", "xla", "tensorrt"]


def test_a_trivial_island_stays_in_the_fallback():
    assert split(lambda x: spectrum(spectrum(x) * 2 + 1), normal(2, 8)).backends == ["xla"]


def test_boundaries_have_formulas_bounds_and_lifetimes():
    def function(x):
        doubled = jnp.concatenate([x, x]) @ W
        return (spectrum(doubled) + doubled)[::2] @ W + jnp.arange(x.shape[0], dtype="float32")[
            :, None
        ]

    built = split(function, normal(3, 8), shapes=["b, 8"], also=[(normal(1, 8),), (normal(5, 8),)])
    first, middle, last = built.model.manifest.segments
    (crossing,) = first.outputs
    assert (crossing.shape, crossing.max_shape) == (["2*b", 8], [10, 8])
    assert last.profiles[0][crossing.name].opt == [6, 8]
    assert (first.free, middle.free) == (["in0"], [])
    assert set(last.free) == {crossing.name, middle.outputs[0].name}
    assert [spec.size for spec in last.inputs if spec.host] == ["b"]


def test_a_size_from_data_is_bounded_by_what_it_counts():
    built = build(read(SELECTED))
    assert (built.backends, built.plan.outputs[0].max_shape) == (["tensorrt"], [6])
    for count in (0, 2, 6):
        assert built.model(f32(range(6)), np.arange(6) < count)[0].tolist() == [
            -x for x in range(count)
        ]


def test_the_fallback_can_be_forbidden_or_forced():
    with pytest.raises(UnsupportedError, match=r"fft cannot run in .*\n.*complex_as_pairs"):
        plan_of(jnp.fft.rfft, normal(8), fallback=False)
    built = split(lambda x: jnp.sort(x @ W) @ W, normal(2, 8), force_fallback=["stablehlo.sort"])
    assert built.backends == ["tensorrt", "xla", "tensorrt"]
    assert "options force" in built.plan.segments[1].ops[0].fallback_reason


def test_a_forced_op_is_found_inside_a_raised_pattern():
    built = split(lambda x: jax.nn.softmax(x @ W), normal(2, 8), force_fallback=["exponential"])
    assert built.backends == ["tensorrt", "xla"]


def test_an_op_that_only_the_builder_rejects_is_found_and_planned_around(tmp_path):
    """Compute capability 75 has no f32 matrix product."""
    text = as_text(lambda x: jnp.tanh(jnp.sin(x) @ W), normal(2, 8))
    plan = compiler.compile(read(text, compute_capabilities=[75]), tmp_path).plan
    (op,) = plan.segments[1].ops
    assert (op.name, [s.backend for s in plan.segments]) == (
        "stablehlo.dot_general",
        ["tensorrt", "xla", "tensorrt"],
    )
    assert "the builder rejects it" in op.fallback_reason


def test_f64_is_narrowed_inside_but_not_in_the_signature():
    inside = assert_matches_xla(lambda x: (x.astype("float64") / 3).astype("float32"), normal(4))
    assert "narrowed" in inside.plan.departures[0].message
    x = normal(4, dtype=np.float64)
    assert assert_matches_xla(jnp.sin, x, whole=False, rtol=1e-14).backends == ["xla"]
    asked = assert_matches_xla(jnp.sin, x, narrow_f64=True)
    assert (asked.plan.inputs[0].dtype, asked.plan.inputs[0].engine_dtype) == ("float64", "float32")


def test_keep_f64_sends_what_narrowing_would_ruin_to_the_fallback():
    def variance(x):
        wide = jnp.tanh(x).astype("float64") + 1e4
        return jnp.abs(((wide * wide).mean(1) - wide.mean(1) ** 2).astype("float32"))

    kept = assert_matches_xla(variance, normal(3, 16), keep_f64=True, whole=False)
    assert "xla" in kept.backends
    assert not kept.plan.departures
    with pytest.raises(ValueError, match="not both"):
        plan_of(variance, normal(3, 16), keep_f64=True, narrow_f64=True)


def test_unused_returned_and_repeated_arguments_of_types_that_tensorrt_lacks():
    arrays = normal(3), normal(3, dtype=np.complex64), normal(3, dtype=np.float64)
    built = split(lambda x, z, unused: (x * 2, z, z, x), *arrays)
    assert sorted(built.backends) == ["tensorrt", "xla"]
    assert_matches_xla(lambda x, unused: x + 1, arrays[0], arrays[2])


def test_an_emulation_that_would_explode_falls_back():
    big = np.broadcast_to(np.int32(0), (2000, 2000))
    (op,) = plan_of(lambda a, b: a @ b, big, big).segments[0].ops
    assert "GiB" in op.fallback_reason


def test_a_long_chain_meets_no_recursion_limit():
    steps = "".join(f"%{i + 1} = stablehlo.sine %{i} : tensor<f32>\n" for i in range(1500))
    text = (
        f"func.func @main(%0: tensor<f32>) -> tensor<f32> {{\n{steps}return %1500 : tensor<f32> }}"
    )
    assert len(plan_of(text).segments[0].ops) == 1500


@pytest.mark.parametrize("solver", [jnp.linalg.eigvalsh, jnp.linalg.inv, jnp.linalg.svdvals])
def test_solver_libraries_run_in_the_fallback(solver):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 8, 8"), "float32")
    text = jax.export.export(jax.jit(lambda x: solver(x @ x.mT + np.eye(8))))(x).mlir_module()
    built = split(text, normal(2, 8, 8), dims={"b": "1:3"}, force_fallback=["custom_call"])
    assert "xla" in built.backends
