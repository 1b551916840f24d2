import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import export

from hlo2trt.errors import InvalidInputError, InvalidModuleError, UnsupportedError
from hlo2trt.runner import xla
from hlo2trt.runner.xla import XlaProgram

IOTA = b"""
func.func @main(%size: tensor<1xi64>, %x: tensor<?xf32>) -> (tensor<?xi64>, tensor<?xf32>) {
  %0 = stablehlo.dynamic_iota %size, dim = 0 : (tensor<1xi64>) -> tensor<?xi64>
  return %0, %x : tensor<?xi64>, tensor<?xf32>
}"""


def exported(function, shape):
    argument = jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32)
    return export.export(jax.jit(function))(argument)


@pytest.mark.parametrize("form", ["artifact", "text"])
def test_a_dynamic_module_runs_at_each_shape(form):
    module = exported(lambda x: jnp.cumsum(x, 0).reshape(-1), "n, 2")
    source = module.mlir_module_serialized if form == "artifact" else module.mlir_module().encode()
    program = XlaProgram(source)
    for rows in (1, 3):
        x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        np.testing.assert_array_equal(program([x])[0], x.cumsum(0).ravel(), strict=True)


def test_host_arguments_decide_shapes_and_each_case_compiles_once(monkeypatch):
    compiled, compile_ = [], xla._compile
    monkeypatch.setattr(xla, "_compile", lambda *given: compiled.append(1) or compile_(*given))
    program = XlaProgram(IOTA, host=[0])
    for size, value in [(2, 1), (3, 2), (2, 3), (0, 4)]:
        iota, same = program([np.int64([size]), np.float32([value])])
        assert (iota.tolist(), same.tolist()) == (list(range(size)), [value])
    assert len(compiled) == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("i64", np.int64(2**40)),
        ("ui64", np.uint64(2**62 + 1)),
        ("f64", np.float64(1 + 2**-40)),
        ("bf16", ml_dtypes.bfloat16(1.5)),
        ("complex<f64>", np.complex128(1 + 2j)),
    ],
)
def test_types_are_kept_and_jax_s_own_setting_is_left_alone(name, value):
    text = "func.func @main(%x: T) -> T { %0 = stablehlo.add %x, %x : T \n return %0 : T }"
    before = jax.config.jax_enable_x64
    (result,) = XlaProgram(text.replace("T", f"tensor<{name}>").encode())([value])
    assert (result.dtype, result) == (value.dtype, value + value)
    assert jax.config.jax_enable_x64 == before


@pytest.mark.parametrize(
    ("name", "value"), [("i1", np.array(True)), ("ui8", np.uint8(200)), ("i32", np.int32(-1))]
)
def test_a_host_argument_may_be_a_scalar_of_any_integer_type(name, value):
    text = "func.func @main(%x: T) -> T { return %x : T }".replace("T", f"tensor<{name}>")
    assert XlaProgram(text.encode(), host=[0])([value]) == [value]


def test_one_composite_takes_several_shapes():
    text = """
    func.func @main(%x: T, %y: T) -> (T, T) {
      %0 = stablehlo.composite "my.negate" %x {decomposition = @negate} : (T) -> T
      %1 = stablehlo.composite "my.negate" %y {decomposition = @negate} : (T) -> T
      return %0, %1 : T, T
    }
    func.func private @negate(%x: T) -> T { %0 = stablehlo.negate %x : T \n return %0 : T }"""
    program = XlaProgram(text.replace("T", "tensor<?xi32>").encode())
    assert [each.tolist() for each in program([np.int32([1]), np.int32([2, 3])])] == [
        [-1],
        [-2, -3],
    ]


def test_solver_calls_run():
    module = exported(jnp.linalg.cholesky, "n, n").mlir_module_serialized
    assert XlaProgram(module)([np.float32([[4, 0], [0, 9]])])[0].tolist() == [[2, 0], [0, 3]]


def test_the_module_s_shape_assertions_hold():
    program = XlaProgram(exported(jnp.sum, "2*n").mlir_module_serialized)
    with pytest.raises(InvalidInputError, match=r"(?s)does not take shapes \[3\].*remainder 1"):
        program([np.zeros(3, np.float32)])


@pytest.mark.parametrize("arrays", [[], [np.int32([1]), np.float32([1])], [np.int64([1, 2]), 1]])
def test_arrays_of_another_signature_are_refused(arrays):
    with pytest.raises(InvalidInputError, match=r"takes \(tensor<1xi64>, tensor<\?xf32>\), not"):
        XlaProgram(IOTA, host=[0])(arrays)


@pytest.mark.parametrize("source", [b"nonsense", b"module {}", b"ML\xefR\rStableHLO_v1.0.0\0"])
def test_what_is_no_module_is_refused(source):
    with pytest.raises(InvalidModuleError):
        XlaProgram(source)([])


def test_what_xla_cannot_compile_is_reported():
    with pytest.raises(UnsupportedError, match="XLA could not compile"):
        XlaProgram(IOTA)([np.int64([2]), np.float32([1])])
