"""Files as users really send them, through the service and the command line."""

# ruff: noqa: F811

import bz2
import gzip
import io
import json
import logging
import lzma
import pickle
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from hlo2trt.arrays import read_npz
from hlo2trt.progress import Progress, reporting
from hlo2trt_service import logs
from tests.service.modules import X, npz, tiny
from tests.service.test_cli import hlo2trt, where  # noqa: F401


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(file, name):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, pickle.dumps({}))


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.mlir"))


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n".encode()
MISTAKES = {
    "Git LFS pointer": POINTER,
    "HTML page": b"\n\n<!DOCTYPE html>\n<html></html>",
    "Markdown": f"Here it is:\n\n```mlir\n{tiny()}```\n".encode(),
    "xz": lzma.compress(b"1"),
    "bzip2": bz2.compress(b"1"),
    "tar archive": written(tarred),
    "Python pickle": pickle.dumps({"w": X}),
    "PyTorch checkpoint": written(lambda file: zipped(file, "model/data.pkl")),
    r".npy file": written(lambda file: np.save(file, X)),
    "UTF-16": tiny().encode("utf-16-le"),
    "empty": b"",
}
ONLY = {
    "module": {"safetensors": safetensors.numpy.save({"w": X}), ".npz file": npz(w=X)},
    "weights": {
        "gzip": gzip.compress(npz(in0=X)),
        "not an array": written(lambda x: zipped(x, "a")),
    },
    "samples": {
        "cut short": npz(in0=X)[:-30],
        "gzip": gzip.compress(npz(in0=X)),
        "safetensors": safetensors.numpy.save({"w": X}),
    },
}
CODES = {"module": "invalid_module", "weights": "invalid_weights", "samples": "invalid_input"}


@pytest.mark.parametrize(
    ("field", "said"),
    [
        pytest.param(field, said, marks=[pytest.mark.slow] * (said != "Git LFS pointer"))
        for field in CODES
        for said in MISTAKES | ONLY[field]
    ],
)
def test_a_file_of_another_kind_is_named(embedded, field, said):
    files = {"module": tiny(), field: (MISTAKES | ONLY[field])[said]}
    reply = embedded.http.post("/v1/engines", files={k: (k, v) for k, v in files.items()})
    assert reply.json()["code"] == CODES[field]
    assert said in reply.json()["detail"]


def test_a_bundle_that_is_a_pointer_is_named(hlo2trt):
    ended = hlo2trt("inspect model.mlir", POINTER.decode())
    assert ended.returncode == 3 and "Git LFS pointer" in ended.stderr


def product(dtype):
    type = f"tensor<128x64x{dtype}>"
    return f"""func.func @main(%w: {type} loc("w"), %x: {type}) -> {type} {{
      %y = stablehlo.multiply %x, %w : {type}
      return %y : {type} }}"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f8E4M3FN", ml_dtypes.float8_e4m3fn)]
)
def test_raw_bytes_in_an_npz_serve_to_build_swap_and_run(hlo2trt, where, name, dtype):
    x = (np.arange(128 * 64).reshape(128, 64) % 3).astype(dtype)
    np.savez("w.npz", w=x)
    np.savez("other.npz", w=-x)
    np.savez("io.npz", in0=x, out0=x * x)
    flags = f"--weights w.npz --sample io.npz --simulatable -o a.zip {where}"
    assert "passed" in hlo2trt(f"build model.mlir {flags}", product(name)).stdout
    assert hlo2trt("swap a.zip --weights other.npz -o b.zip").returncode == 0
    assert hlo2trt("run b.zip io.npz --simulate").returncode == 0
    got = read_npz("outputs.npz")["out0"]
    np.testing.assert_array_equal(got if name == "bf16" else got.view(dtype), -x * x)


HOSTILE, SHOWN = r"\1B[31m\C2\9B\0D\08\E2\80\AE\9B", r"\x1b[31m\x9b\r\x08\u202e"
RAW = "\x1b\x9b\r\b\u202e"


def hostile(op):
    return f"""func.func @"f{HOSTILE}"(%x: tensor<4xf32> loc("x{HOSTILE}")) -> tensor<4xf32> {{
      %y = {op} : (tensor<4xf32>) -> tensor<4xf32> loc("{HOSTILE}.py":1:2)
      return %y : tensor<4xf32> }}"""


GOOD, BAD = hostile('"stablehlo.abs"(%x)'), hostile(f'stablehlo.custom_call @"{HOSTILE}"(%x)')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "module"),
    [
        ("build -v", BAD),
        ("build -v --json", BAD),
        ("build -v --kernels --print-after all", GOOD),
        ("build -v --kernels --json", GOOD),
        ("plan -v", GOOD),
        ("plan --json", GOOD),
    ],
    ids=lambda given: given if len(given) < 50 else "",
)
def test_the_command_shows_escape_codes_as_text(hlo2trt, where, command, module):
    ended = hlo2trt(f"{command} model.mlir {where}", module)
    said = ended.stdout + ended.stderr
    assert not {*RAW} & {*said}
    assert SHOWN in (ascii(json.loads(ended.stdout)) if "json" in command else said)


def test_the_builds_log_shows_escape_codes_as_text(embedded):
    log = embedded.fetch(embedded.build(BAD), "log").text
    assert SHOWN in log and not {*RAW} & {*log}


def test_progress_shows_escape_codes_as_text(capsys):
    with reporting(True, show_log=True) as report:
        report(Progress(RAW, log=f"{RAW}\n"))
    assert capsys.readouterr().err == "{0}...\n{0}\n".format(r"\x1b\x9b\r\x08\u202e")


def test_the_services_text_log_shows_escape_codes_as_text():
    error = ValueError(RAW)
    record = logging.makeLogRecord(
        {"msg": f"{RAW}\n", "levelname": "INFO", "exc_info": (ValueError, error, None)}
    )
    line, trace = logs._Formatter(as_json=False).format(record).split("\n")
    assert line.endswith(r"\x1b\x9b\r\x08\u202e\n") and trace.endswith(r"\x1b\x9b\r\x08\u202e")
