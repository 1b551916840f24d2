import io
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest

from hlo2trt.arrays import read_npz, typed, write_npz
from hlo2trt.errors import InvalidInputError, LimitExceededError


def saved(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file


def test_arrays_come_back_and_numpy_reads_them(tmp_path):
    arrays = {
        "file": np.arange(6, dtype=np.uint64).reshape(2, 3).T,
        "allow_pickle": np.array(True),
        "a.b": np.zeros((0, 2), np.complex64),
    }
    write_npz(tmp_path / "sample", arrays)
    for found in (read_npz(tmp_path / "sample", 10_000), np.load(tmp_path / "sample")):
        assert list(found) == list(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


def test_bf16_travels_as_float32_and_fp8_as_its_bytes():
    file, fp8 = io.BytesIO(), np.array([1.5, -2], ml_dtypes.float8_e5m2)
    write_npz(file, {"x": np.array([1.5], ml_dtypes.bfloat16), "y": fp8})
    found = read_npz(file)
    np.testing.assert_array_equal(found["x"], np.float32([1.5]), strict=True)
    assert found["y"].view(fp8.dtype).tolist() == [1.5, -2]


def test_the_limit_is_on_the_decompressed_size():
    file = saved(np.savez_compressed, x=np.zeros(10**6, np.uint8))
    assert len(file.getvalue()) < 5000
    with pytest.raises(LimitExceededError, match="the limit is 5,000"):
        read_npz(file, 5000)


def test_pickles_are_refused():
    with pytest.raises(InvalidInputError, match=r"x\.npy' holds pickled objects"):
        read_npz(saved(x=np.array([{}])))


def test_a_header_that_claims_more_than_is_there_is_refused():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InvalidInputError, match="wrong length"):
        read_npz(file, 1000)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_is_reported_or_harmless(save, tmp_path):
    rng, original = random.Random(0), saved(save, x=np.arange(4)).getvalue()
    for position in range(len(original)):
        damaged = bytearray(original)
        damaged[position] ^= rng.randrange(1, 256)
        (tmp_path / "x.npz").write_bytes(damaged)
        try:
            found = read_npz(tmp_path / "x.npz", 10_000)
        except (InvalidInputError, LimitExceededError):
            continue
        assert all(array.tolist() == [0, 1, 2, 3] for array in found.values())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_what_numpy_saves_of_small_types_is_read(save, dtype):
    for array in np.array([[1, -2, 3], [4, 6, -8]]).astype(dtype).T, np.array(2).astype(dtype):
        found = typed(read_npz(saved(save, x=array))["x"], dtype)
        assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())
