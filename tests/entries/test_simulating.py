"""A bundle's stored networks give what the check's own do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo2trt
from hlo2trt.errors import Error, InvalidBundleError, RuntimeUnavailableError
from hlo2trt_conversions import simulator
from tests import harness
from tests.entries.bundles import exported
from tests.harness import assert_same, bf16, i32, normal

X, KERNEL = normal(2, 4, 8, 8), normal(4, 4, 2, 2)
FUNCTIONS = {
    "windows": lambda x: lax.reduce_window(
        lax.conv(x.astype(bf16), KERNEL.astype(bf16), (1, 1), "SAME"),
        -np.inf,
        lax.max,
        (1, 1, 2, 2),
        (1, 1, 2, 2),
        "VALID",
    ),
    "control": lambda x: lax.cond(
        x.sum() > 0,
        lambda y: y @ y,
        lambda y: y.mT @ y,
        lax.fori_loop(0, 9, lambda i, y: jnp.tanh(y + i), x),
    ),
    "indices": lambda x: lax.top_k(x, 3)[1].cumsum(0) + jnp.arange(len(x[0]))[:, None, None],
    "resize": lambda x: jax.nn.softmax(jax.image.resize(x[:1], (1, 4, 16, 16), "linear")),
    "XLA in between": lambda x: jnp.tanh(abs(jnp.fft.fft(jnp.exp(x)))) @ X[0, 0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_stored_network_is_the_one_that_was_built(build, name):
    module = exported(FUNCTIONS[name], X, shapes=("b, ...",))
    options = {"dims": {"b": "1:4"}, "force_fallback": ["fft"]}
    live = harness.build(harness.read(module.mlir_module(), **options)).model
    with pytest.warns(UserWarning, match="Simulated"):
        stored = hlo2trt.load(build(module, **options).path, simulate=True)
    assert stored.simulated
    for x in (X, -X[:1]):
        assert_same(stored(x), live(x), rtol=0)


def test_a_session_prepares_each_network_once(build, monkeypatch):
    built, restored = build(exported(jnp.tanh, X)), []
    restore = simulator.restored
    monkeypatch.setattr(simulator, "restored", lambda x: restored.append(x) or restore(x))
    with pytest.warns(UserWarning, match="Simulated"):
        session = hlo2trt.Session(built.path, simulate=True)
    assert [session.call("main", X).simulated for _ in range(3)] == [True] * 3
    assert len(restored) == 1


def test_a_bundle_holds_networks_only_if_asked(build):
    built = build(exported(jnp.tanh, X), simulatable=False)
    assert [each.file for each in built.manifest.files] == ["segment-0.engine"]
    with pytest.raises(RuntimeUnavailableError, match="--simulatable"):
        hlo2trt.load(built.path, simulate=True)


@pytest.mark.parametrize("file", ["weights.safetensors", "segment-0.network.json"])
def test_a_damaged_file_is_not_run(build, file):
    built = build(exported(lambda w, x: w * x, X, X), {"w": X})
    (built.path / file).write_bytes((built.path / file).read_bytes()[:-1] + b" ")
    with pytest.raises(InvalidBundleError, match=f"{file} does not match its checksum"):
        hlo2trt.load(built.path, simulate=True)


@pytest.mark.filterwarnings("ignore:Simulated")
def test_a_call_that_fails_half_way_leaves_no_state_to_go_on_from(build):
    module = """func.func @main(%c: tensor<4x2xf32>, %x: tensor<1x2xf32>, %n: tensor<1xi32>)
        -> (tensor<4x2xf32>, tensor<?xi32>) {
      %at = stablehlo.constant dense<1> : tensor<i32>
      %new = stablehlo.dynamic_update_slice %c, %x, %at, %at
        : (tensor<4x2xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<4x2xf32>
      %y = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
      return %new, %y : tensor<4x2xf32>, tensor<?xi32>
    }"""
    bounds = {"in2": {"min": [1], "opt": [2], "max": [4]}}
    session = hlo2trt.Session(
        build(module, state="in0=out0", value_bounds=bounds).path, simulate=True
    )
    arguments = normal(1, 2), i32([3])
    assert session.call("main", *arguments)["out1"].tolist() == [0, 1, 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulator.Machine, "run", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            session.call("main", *arguments)
    with pytest.raises(Error, match="Reset it"):
        session.call("main", *arguments)
    session.reset()
    session.call("main", *arguments)
    assert_same([session.get_state()["in0"][1:2]], [arguments[0]])
