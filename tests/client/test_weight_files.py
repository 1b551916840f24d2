import codecs
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

from hlo2trt.errors import InvalidWeightsError, LimitExceededError
from hlo2trt.weights import files

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones(4, ml_dtypes.bfloat16)
INDEX = {"metadata": {}, "weight_map": {"a": "model-1.safetensors", "b/c": "model-2.safetensors"}}


@pytest.fixture
def checkpoint(tmp_path):
    save_file({"a": A}, tmp_path / "model-1.safetensors", metadata={"format": "pt"})
    save_file({"b/c": B}, tmp_path / "model-2.safetensors")
    save_file({"a": A}, tmp_path / "consolidated.safetensors")
    text = json.dumps(INDEX, indent=2).replace("\n", "\r\n")
    (tmp_path / "model.safetensors.index.json").write_bytes(codecs.BOM_UTF8 + text.encode())
    return tmp_path


@pytest.mark.parametrize(
    "given",
    [
        ["."],
        ["model.safetensors.index.json"],
        ["model-2.safetensors", "model-1.safetensors"],
        ["model-1.safetensors", "model.safetensors.index.json"],
    ],
)
def test_shards_by_folder_index_or_name(checkpoint, given):
    found = files.read(files.with_shards([checkpoint / name for name in given]))
    assert {key: (x.dtype, x.tolist()) for key, x in found.items()} == {
        "a": (A.dtype, A.tolist()),
        "b.c": (B.dtype, B.tolist()),
    }


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (["model.safetensors.index.json", "model-1.safetensors"], "puts b/c in model-2"),
        (["model-1.safetensors", "consolidated.safetensors"], "a is given twice"),
    ],
)
def test_files_that_do_not_go_together(checkpoint, given, complaint):
    with pytest.raises(InvalidWeightsError, match=complaint):
        files.read([checkpoint / name for name in given])


@pytest.mark.parametrize("shard", ["model-3.safetensors", "../model-1.safetensors"])
def test_an_index_names_only_files_beside_it(checkpoint, shard):
    (inner := checkpoint / "inner").mkdir()
    (inner / "index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(InvalidWeightsError, match="not beside it"):
        files.with_shards(inner / "index.json")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "neither safetensors nor npz"),
        (save({"a": A})[:-1], "cut short"),
        (save({"a": A}).replace(b"[2,3]", b"[2,2]"), "wrong length"),
        (save({"a": A}).replace(b"F32", b"F33"), "unknown type F33"),
        (save({"a": A}).replace(b"shape", b"shade"), "malformed"),
        (b'{"hidden_size": 576}', "no index of shards"),
    ],
)
def test_a_file_that_is_no_weights(tmp_path, content, complaint):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(InvalidWeightsError, match=complaint):
        files.read([tmp_path / "w"])


def test_the_file_that_is_cut_short_is_told_at_any_length(tmp_path):
    save_file({"b": A}, tmp_path / "whole")
    np.savez(tmp_path / "a.npz", a=A)
    for whole in (save({"a": A}), (tmp_path / "a.npz").read_bytes()):
        for length in range(1, len(whole), 7):
            (tmp_path / "cut").write_bytes(whole[:length])
            with pytest.raises(
                InvalidWeightsError, match=r"^File 2 of 2.*cut short.*copy it again"
            ):
                files.read([tmp_path / "whole", tmp_path / "cut"])


def test_the_limit_is_on_all_files_together(tmp_path):
    for name in "ab":
        save_file({name: np.zeros(1000, np.uint8)}, tmp_path / name)
    assert len(files.read([tmp_path / "a"], 1500)) == 1
    with pytest.raises(LimitExceededError):
        files.read([tmp_path / "a", tmp_path / "b"], 1500)


def test_half_precision_widens_but_nothing_narrows_to_f16():
    assert files.fitted("b", B, "b", "float32", [4]).dtype == np.float32
    with pytest.raises(InvalidWeightsError, match="but a is float16"):
        files.fitted("a", A, "a", "float16", [2, 3])


def test_raw_bytes_fit_only_the_types_that_they_can_be():
    values = np.array([1, -2])
    pairs, singles = values.astype("bfloat16").view("V2"), values.astype("int4").view("V1")
    for raw, dtype in (pairs, "bfloat16"), (pairs, "float32"), (singles, "int4"):
        found = files.fitted("w", raw, "x", dtype, [2])
        assert (found.dtype.name, found.tolist()) == (dtype, [1, -2])
    for raw, dtype in (pairs, "float16"), (pairs, "int16"), (singles, "int8"), (singles, "float32"):
        with pytest.raises(InvalidWeightsError, match=f"is (bfloat16|raw fp8).* is {dtype}"):
            files.fitted("w", raw, "x", dtype, [2])
