"""The walk over a manifest, with plain functions as the executors."""

import weakref

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from hlo2trt.errors import Error, InvalidBundleError, InvalidInputError
from hlo2trt.manifest import Size
from hlo2trt.runner import Model
from tests.client.manifests import manifest, segment, tensor


def zeros(*shape):
    return np.zeros(shape, np.float32)


def adder(**fields):
    x, y, total = tensor("x", "n", 2), tensor("y", "n", 1), tensor("sum", "n", 2)
    described = manifest([x, y], [total], sizes=[("n", "x", 0)], **fields)
    return Model(described, [lambda given, profile: {"sum": given["x"] + given["y"] + profile}])


def echo(dtype, engine_dtype=None, backend="tensorrt"):
    """A model that returns its input, and the list of what its segment was given."""
    x, y = (tensor(name, 2, dtype=dtype, engine_dtype=engine_dtype) for name in "xy")
    seen = []

    def execute(given, profile):
        seen.append(given["x"])
        return {"y": given["x"]}

    return Model(manifest([x], [y], [segment([x], [y], backend=backend)]), [execute]), seen


def test_inputs_go_by_position_or_by_name():
    x, y = np.float32([[1, 2]]), np.float32([[10]])
    for outputs in (adder()(x, y), adder()(x, y=y), adder()(y=y, x=x)):
        assert [output.tolist() for output in outputs] == [[[11, 12]]]


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([zeros(1, 2)], {}, r"takes 2 inputs \(x, y\), but got 1 by position"),
        ([zeros(1, 2)] * 3, {}, "but got 3"),
        ([zeros(1, 2)], {"x": zeros(1, 2)}, "1 by position and x by name"),
        ([np.zeros((1, 2)), zeros(1, 1)], {}, "x must be float32, not float64"),
        ([zeros(2), zeros(1, 1)], {}, r"x has shape \[2\] instead of \[n, 2\]"),
        ([zeros(1, 3), zeros(1, 1)], {}, r"x has shape \[1, 3\] instead of \[1, 2\]"),
        ([zeros(3, 2), zeros(4, 1)], {}, r"y has shape \[4, 1\] .* n = 3 \(axis 0 of x\)"),
        ([[[1], [2, 3]], zeros(2, 1)], {}, "x is not an array"),
        ([None, zeros(2, 1)], {}, "x must be float32, not object"),
    ],
)
def test_inputs_that_do_not_fit_are_named(arrays, named, message):
    with pytest.raises(InvalidInputError, match=message):
        adder()(*arrays, **named)


def test_the_first_profile_that_admits_the_sizes_is_used():
    model = adder(profiles=[{"n": "1:4"}, {"n": "3:8"}])
    assert [model(zeros(n, 2), zeros(n, 1))[0][0, 0] for n in (1, 4, 5, 8)] == [0, 0, 1, 1]
    with pytest.raises(InvalidInputError, match=r"is 9, and profile 0 takes 1 to 4; .* 3 to 8"):
        model(zeros(9, 2), zeros(9, 1))


def test_an_engine_is_never_given_what_its_own_profile_lacks():
    x, y = tensor("x", "n"), tensor("y", "n")
    engine = segment([x], [y], profiles=[{"x": {"min": [1], "opt": [2], "max": [2]}}])
    model = Model(manifest([x], [y], [engine], sizes=[("n", "x", 0)]), [None])
    with pytest.raises(InvalidInputError, match=r"x is \[3\], outside \[1\] to \[2\]"):
        model(zeros(3))


def test_assertions_are_checked():
    model = adder(assertions=[{"formula": "(n - 2*(n // 2) == 0)", "message": "n must be even."}])
    assert model(zeros(4, 2), zeros(4, 1))[0].shape == (4, 2)
    with pytest.raises(InvalidInputError, match=r"n must be even: .* where n = 3"):
        model(zeros(3, 2), zeros(3, 1))


@pytest.mark.parametrize(
    ("dtype", "engine_dtype", "values", "carried"),
    [
        ("uint16", "int32", [0, 65535], [0, 65535]),
        ("uint32", "int64", [0, 2**32 - 1], [0, 2**32 - 1]),
        ("uint64", "int64", [1, 2**64 - 1], [1, -1]),
        ("int4", "int32", [-8, 7], [-8, 7]),
        ("float64", "float32", [0.5, -2], [0.5, -2]),
    ],
)
def test_only_engines_get_the_carrier_type(dtype, engine_dtype, values, carried):
    for backend, expected in (("tensorrt", (engine_dtype, carried)), ("xla", (dtype, values))):
        model, seen = echo(dtype, engine_dtype, backend)
        (output,) = model(np.array(values, dtype))
        assert (seen[0].dtype, seen[0].tolist()) == expected
        assert (output.dtype, output.tolist()) == (dtype, values)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("bfloat16", np.float32([1, 2])),
        ("float8_e5m2", np.array([1, 2], ml_dtypes.float8_e5m2).view("V1")),
        ("float32", np.array([1, 2], ">f4")),
        ("float16", [1, 2.0]),
        ("uint8", (1, 2)),
    ],
)
def test_other_spellings_of_the_declared_type_are_taken(dtype, given):
    (output,) = echo(dtype)[0](given)
    assert (output.dtype, output.tolist()) == (dtype, [1, 2])


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_another_library_s_host_arrays_are_taken(dtype):
    (output,) = echo(dtype)[0](jnp.array([1, 2], dtype))
    assert (type(output), output.tolist()) == (np.ndarray, [1, 2])


@pytest.mark.parametrize("given", [[1, 256], [-1, 0], [0.5, 1], ["a", "b"], [2**70, 0]])
def test_python_numbers_must_fit(given):
    with pytest.raises(InvalidInputError, match="uint8 cannot hold"):
        echo("uint8")[0](given)


def counting_model(**fields):
    """Counts the positive inputs in one segment, and makes that many ones in the next."""
    x, count, y = tensor("x", "n"), tensor("count", dtype="int32"), tensor("y", "k + n")
    sizes = [tensor(f"size_{name}", 1, dtype="int64", host=True, size=name) for name in "kn"]
    segments = [
        segment([x], [count], backend="xla", free=["x"]),
        segment(sizes, [y], free=["count"], profiles=[{}] * len(fields.get("profiles", "1"))),
    ]

    def second(given, profile):
        assert {(size.dtype.name, size.shape) for size in given.values()} == {("int64", (1,))}
        return {"y": np.full(given["size_k"] + given["size_n"], profile, np.float32)}

    sources = [("n", "x", 0), Size(name="k", tensor="count", element=0)]
    return Model(
        manifest([x], [y], segments, sizes=sources, **fields),
        [lambda given, profile: {"count": np.array((given["x"] > 0).sum(), np.int32)}, second],
    )


def test_a_size_that_one_segment_computes_picks_the_profile_of_the_next():
    model = counting_model(profiles=[{"k": "0:1"}, {"k": "0:2"}])
    assert model(np.float32([1, 0, 0]))[0].tolist() == [0] * 4
    assert model(np.float32([1, 1, 0]))[0].tolist() == [1] * 5
    with pytest.raises(InvalidInputError, match=r"k \(element 0 of count\) is 3"):
        model(np.float32([1, 1, 1]))


def test_an_assertion_waits_for_its_sizes():
    model = counting_model(assertions=[{"formula": "(k - 1 >= 0)", "message": "None is positive"}])
    assert model(np.float32([1]))[0].shape == (2,)
    with pytest.raises(InvalidInputError, match="None is positive"):
        model(np.float32([0]))


def test_an_intermediate_is_freed_after_its_last_use():
    a, b, c, d = (tensor(name, 2) for name in "abcd")
    segments = [segment([a], [b]), segment([b], [c], free=["b"]), segment([c], [d], free=["c"])]
    made, alive = {}, []

    def step(output):
        def execute(given, profile):
            alive.append([name for name, reference in made.items() if reference() is not None])
            result = sum(given.values()) + 1
            made[output] = weakref.ref(result)
            return {output: result}

        return execute

    assert Model(manifest([a], [d], segments), list(map(step, "bcd")))(zeros(2))[0][0] == 3
    assert alive == [[], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({}, "gave nothing for y"),
        ({"y": np.zeros(2)}, r"gave float64\[2\] for y, which is float32\[2\]"),
        ({"y": zeros(3)}, r"y has shape \[3\] instead of \[2\]"),
    ],
)
def test_results_are_held_to_the_manifest(result, message):
    model = Model(manifest([tensor("x", 2)], [tensor("y", 2)]), [lambda *_: result])
    with pytest.raises(Error, match=message):
        model(zeros(2))


X, Y = tensor("x", 2), tensor("y", 2)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (segment([tensor("z", 2)], [Y]), "reads 'z'"),
        (segment([X], [Y], free=["z"]), "frees 'z'"),
        (segment([X], [Y], free=["y"]), "returns 'y'"),
        (segment([X], [Y], profiles=[]), "profiles of 0.bin"),
    ],
)
def test_a_manifest_that_is_wired_wrongly_is_refused(wrong, message):
    with pytest.raises(InvalidBundleError, match=message):
        Model(manifest([X], [Y], [wrong]), [None])
